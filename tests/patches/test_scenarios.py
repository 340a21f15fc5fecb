"""The scenarios of `hfpatch verify`: each fault shows on the releases that have it, and is cured."""

import re

import pytest
from jobs import needs, observe, release, scenario

from hfpatch._commands import runner

# What stock shows, and the release that fixed it, if one has.
STOCK = {
    "map-hang": ("hang", (3, 3, 2)),
    "builder-hang": ("hang", None),
    "too-many-workers": ("1[23] processes", None),
    "killed-worker": ("hang" if release() < (2, 14) else "no cause given", None),
    "odd-exception": ("hang", None),
    "orphans": ("workers live on", None),
    "repeated-map": ("6x the work", None),
    "cut-cache-file": ("60 of 240 rows", None),
    "save-over-reader": ("reader dies of SIGBUS", None),
    "blind-flock": ("[1-4] of 4 ranks fail|4x the work", None),
    "failing-flock": ("hang" if release() < (2, 16) else "hang|4 of 4 ranks fail", None),
    "partial-extraction": ("3 of 4 see part of it", None),
    "set-order": ("2x the work", None),
    "rank-in-arguments": ("2x the work", None),
    "seeded-collision": ("another map's rows", (2, 17)),
    "used-tokenizer": ("2x the work", (4, 7)),
    "killed-map": ("1.70x the work", None),
    "duplicate-file": ("[46] rows", (2,) if release() < (2, 4) else None),
    "late-values": ("TypeError|ArrowNotImplementedError", None),
    "fork-after-openmp": ("hang", None),
    "map-in-a-daemon": ("AssertionError", None),
    "sizeless-mount": ("OSError", None),
    "read-only-folder": ("PermissionError", None),
    "rate-limit": (r"\w+Error", None),
    "other-num-proc": ("2x the work", (4,)),
    "two-revisions": ("ConnectionError" if release() < (2, 16) else "another revision's rows", None),
    "local-file": ("asks the network", None),
    "resumed-stream": (r"\d+ rows lost", (4, 8, 5)),
    "resumed-shuffle": (r"\d+ rows (lost|twice)", None),
    "split-then-skip": ("1998 rows twice", (5, 1)),
    "batch-with-no-columns": ("ValueError", None),
    "mixed-json": (r"\w+Error|ArrowInvalid", (4, 7)),
    "replaced-archive": ("old rows", None),
    "exported-ids": ("digits lost", (5, 0, 1)),
    "downloaded-tar": ("(writes|links) outside", None),
    "local-tar": ("writes outside", (5, 1)),
    "planted-link": ("writes outside", (5, 0, 1)),
    **dict.fromkeys(
        ("downloaded-metadata", "local-metadata"),
        ("reads outside", (2,) if release() < (3, 4) else (5, 0, 1)),
    ),
    "pickled-type": ("runs its code", (2, 14, 7) if release("pyarrow") < (14, 0, 1) else (2,)),
    "hub-script": ("runs it unasked", (2, 20)),
    "newer-features": (r"\w+Error", (4, 7)),
}


@pytest.mark.brief
@pytest.mark.parametrize("name", STOCK)
def test_the_fault_shows_on_stock_and_not_with_hfpatch(name):
    [(_, stock, patched)] = runner.compare([scenario(name)])
    assert patched.ok, patched
    seen, fixed_in = STOCK[name]
    if fixed_in and release() >= fixed_in:
        assert stock.ok, stock
    else:
        assert re.fullmatch(seen, stock.seen), stock


@needs("datasets", 2, 10)  # Before that, stock does not join the batch.
def test_a_batch_over_2_gb_overflows_on_stock_alone():
    [(_, stock, patched)] = runner.compare([scenario("large-batch")])
    assert (stock.seen, patched.seen) == ("ArrowInvalid", "ok"), patched.output


@pytest.mark.parametrize(
    ("name", "seen"),
    [
        ("too-many-workers", "12 processes"),
        ("killed-worker", "no cause given"),
        ("orphans", "workers live on"),
        ("repeated-map", "6x the work"),
        ("partial-extraction", "3 of 4 see part of it"),
        ("set-order", "2x the work"),
    ],
)
def test_disabling_one_patch_brings_its_fault_back(name, seen):
    assert observe(name, HFPATCH_DISABLE=scenario(name).patch).seen == seen
