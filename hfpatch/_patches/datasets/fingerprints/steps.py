"""The part of stable-fingerprint that names a step, in view of the earlier steps and of the cache.

What steadying leaves out of a hash may be all that tells two steps apart on stock. So other things that
tell them apart are added here.
"""

from __future__ import annotations

import glob
import hashlib
import os

from hfpatch import _decisions
from hfpatch._engine import gates
from hfpatch._engine.patch import Call
from hfpatch._faults import or_stock
from hfpatch._patches.datasets import call as transform
from hfpatch._patches.datasets.fingerprints import lineage
from hfpatch._patches.datasets.fingerprints.hashing import (
    Hashing,
    current,
    running_input,
    steadied_tokenizers,
)

_reached: dict[str, str] = {}  # by hash, what the first step with a tokenizer reached besides


def dumps(call: Call) -> object:
    if current.get() is not None:
        return call()
    hashing = Hashing(call.get("obj"))
    pickled = hashing.run(call)
    # What follows the end of a pickle changes its hash and nothing else.
    if hashing.is_of_generator():
        with or_stock("follow the earlier steps"):
            pickled += hashing.left_out_earlier().encode()
    if hashing.tokenizers and transform.current.get() is None:
        pickled += _change_since_first(hashlib.sha1(pickled).hexdigest(), hashing).encode()
    return pickled


def update_fingerprint(call: Call) -> object:
    """If only stock's fingerprint has a cache, that one is kept."""
    hashing = Hashing(call.get("transform_args"))
    hashing.sources.append(call.get("fingerprint"))
    hashing.sees_stocks_cache = _would_show_stocks_cache()
    fingerprint, inherited, cached = hashing.run(call), "", []
    if hashing.tokenizers:
        fingerprint = _with(fingerprint, _change_since_first(fingerprint, hashing))
    with or_stock("follow the earlier steps"):
        if inherited := hashing.left_out_earlier():
            # A step that could not be steadied itself varies as it does on stock.
            beyond = hashing.beyond_stocks_hash() if hashing.may_sort_sets() else inherited
            fingerprint = _with(fingerprint, beyond)
        elif hashing.differs_from_stock:
            cached = _cached_fingerprints()
        if hashing.has_sorted_a_set or lineage.order_of_sets() in inherited:
            fingerprint = _with(fingerprint, _input_files())
    stocks = Hashing(None, steadies=False).run(call) if cached and fingerprint not in cached else None
    if stocks in cached:
        fingerprint = stocks
    elif hashing.sees_stocks_cache:
        steadied_tokenizers.update(hashing.tokenizers)
    if hashing.differs_from_stock and fingerprint != stocks:
        _decisions.fired("stable-fingerprint", "it steadied a fingerprint")
    _note_lineage(fingerprint, hashing, inherited)
    return fingerprint


def _with(fingerprint: str, more: str | None) -> str:
    return (
        hashlib.sha1(f"{fingerprint}{more}".encode()).hexdigest()[: len(fingerprint)] if more else fingerprint
    )


def _note_lineage(fingerprint: str, hashing: Hashing, inherited: str) -> None:
    if hashing.has_sorted_a_set:
        lineage.left_out[fingerprint] = lineage.order_of_sets()
    elif hashing.is_repeated and hashing.left_out:
        lineage.left_out[fingerprint] = f"{inherited}{hashing.left_out}"
    elif inherited:
        lineage.left_out[fingerprint] = inherited
    # Before 2.10 a map's result joins the fingerprints that its workers made, which this process never saw.
    if (running := transform.current.get()) is not None and gates.loaded("datasets") < (2, 10):
        running.left_out = lineage.left_out.get(fingerprint, running.left_out)
        if running.left_out:
            lineage.left_out[fingerprint] = running.left_out
        hashing.sources.append(getattr(running_input(), "_fingerprint", None))
    if hashing.has_recomputed_input() or _has_no_file_of_its_own():
        lineage.recomputed.add(fingerprint)


def _input_files() -> str:
    """Other rows can have the input's fingerprint, as after another job's save."""
    dataset = running_input()
    paths = [] if dataset is None else [file["filename"] for file in dataset.cache_files]
    blocks = [block for row in getattr(dataset.data, "blocks", ()) for block in row] if paths else []
    if any(type(block).__name__ == "InMemoryTable" for block in blocks):
        return lineage.order_of_sets()  # Old releases hash only the first and last rows of such a block.
    found = ((os.path.basename(path), os.stat(path)) for path in paths)
    try:
        return "".join(f"{name} {status.st_size} {status.st_mtime}" for name, status in found)
    except OSError:  # A file can be deleted while it is mapped.
        return lineage.order_of_sets()


def _has_no_file_of_its_own() -> bool:
    """Whether the running `map` or `filter` goes without a cache that its fingerprint names."""
    running, dataset = transform.current.get(), running_input()
    if running is None or dataset is None:
        return False
    given = running.arguments
    is_elsewhere = given.get("cache_file_name") or given.get("keep_in_memory") or not dataset.cache_files
    return bool(is_elsewhere or given.get("load_from_cache_file") is False)


def _change_since_first(hashed: str, hashing: Hashing) -> str:
    """What a step with a tokenizer reaches, if this process has had `hashed` with another.

    In a sweep over an imported `max_length`, stock tells the steps apart only by what each leaves in the
    tokenizer. That is left out, so this takes its place. It comes back if the snapshot cannot tell.
    """
    hashing.is_repeated = hashed in _reached
    with or_stock("compare a step with the earlier ones"):
        left_out = None if hashing.is_pure() else hashing.left_out
        reached = repr([hashing.snapshot().beyond_stocks_hash(), left_out])
        if _reached.setdefault(hashed, reached) != reached:
            return reached
    return ""


def _would_show_stocks_cache() -> bool:
    """A used tokenizer's hash repeats on stock, and may have named the caches of later steps. We can tell
    only from a file of this step that has the fingerprint in its name.
    """
    running = transform.current.get()
    if running is None or "self" not in running.arguments or running.arguments.get("cache_file_name"):
        return False
    return not (running.arguments.get("keep_in_memory") and running.arguments["self"].cache_files)


def _cached_fingerprints() -> list[str]:
    """Of the files beside the dataset of the `map` or `filter` that is running."""
    running = transform.current.get()
    files = running.arguments["self"].cache_files if running and "self" in running.arguments else []
    folders = [glob.escape(os.path.dirname(file["filename"])) for file in files[:1]]
    paths = [path for folder in folders for path in glob.glob(os.path.join(folder, "cache-*.arrow"))]
    return [os.path.basename(path)[len("cache-") :][:16] for path in paths]
