"""Fingerprints that miss the cache of the same work, or find that of other work."""

from __future__ import annotations

import argparse
import json
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

from hfpatch._commands.scenarios import harness
from hfpatch._commands.scenarios.harness import Result, Scenario


def _filter_with_a_set(folder: Path) -> int:
    import datasets

    def keep(row: dict[str, int]) -> bool:
        return "abcz"[row["x"] % 4] in {"a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"}

    data = datasets.load_from_disk(str(folder / "numbers"))
    return len(data.filter(harness.watched("set", lambda _: harness.tally(folder / "rows"), keep)))


def set_order(folder: Path) -> Result:
    """Each process has another hash seed."""
    harness.numbers(folder)
    subprocess.run(
        [sys.executable, *harness.command(_filter_with_a_set, folder, folder / "other")], check=True
    )
    if [_filter_with_a_set(folder), json.loads((folder / "other").read_text())] != [180, 180]:
        return False, "wrong rows"
    return harness.times_done(harness.tally(folder / "rows", 0), once=240)


def rank_in_arguments(folder: Path) -> Result:
    data = harness.numbers(folder)

    def run(rank: int) -> object:
        args = argparse.Namespace(cut=7, local_rank=rank)
        work = harness.watched(
            "args", lambda _: harness.tally(folder / "rows"), lambda row: {"y": row["x"] % args.cut}
        )
        return list(data.map(work)["y"])

    if [run(0), run(1)] != [[x % 7 for x in range(240)]] * 2:
        return False, "wrong rows"
    return harness.times_done(harness.tally(folder / "rows", 0), once=240)


class Unhashable:
    def __init__(self, value: int) -> None:
        self.value = value

    def __call__(self, row: object) -> dict[str, int]:
        return {"y": self.value}

    def __reduce__(self) -> Any:
        raise TypeError("cannot be pickled")


def seeded_collision(folder: Path) -> Result:
    data = harness.numbers(folder)
    results = []
    for value in (1, 2):
        random.seed(0)
        results.append(data.map(Unhashable(value))[0]["y"])
    return results == [1, 2], "its own rows" if results == [1, 2] else "another map's rows"


def tokenizer(truncate: int | None = None) -> Any:
    """A real fast tokenizer that needs no download."""
    import tokenizers
    import transformers

    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "a": 1, "b": 2}, unk_token="?"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    if truncate:
        backend.enable_truncation(truncate)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="?", model_max_length=4)


def used_tokenizer(folder: Path) -> Result:
    data, encode = harness.numbers(folder), tokenizer()
    work = harness.watched(
        "tokenizer",
        lambda _: harness.tally(folder / "rows"),
        lambda _: encode("a b a b a b", truncation=True),
    )
    # The first map leaves its truncation in the tokenizer, where the second fingerprint finds it.
    if [data.map(work)[0]["input_ids"] for _ in range(2)] != [[1, 2, 1, 2]] * 2:
        return False, "wrong rows"
    return harness.times_done(harness.tally(folder / "rows", 0), once=240)


SCENARIOS = (
    Scenario("stable-fingerprint", "a rerun with a set in the function", set_order),
    Scenario("stable-fingerprint", "args also holds the rank", rank_in_arguments),
    Scenario("stable-fingerprint", "unhashable, after random.seed", seeded_collision),
    Scenario("stable-fingerprint", "a tokenizer that was used", used_tokenizer, ("datasets", "transformers")),
)
