"""Faults of the fingerprints that name cache files."""

from __future__ import annotations

import json
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

from hfpatch._commands.scenarios import harness
from hfpatch._commands.scenarios.harness import Result, Scenario


def _agreement(first: object, second: object) -> Result:
    return first == second, "one fingerprint" if first == second else "ranks disagree"


def _with_sets(folder: Path) -> list[str]:
    import datasets

    data = datasets.Dataset.from_dict({"word": ["a", "z"]})
    plain = set("abcdefghijklmnop")
    functions = (
        lambda row: row["word"] in {"a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"},
        lambda row: row["word"] in plain,
    )
    return [data.filter(function)._fingerprint for function in functions]


def set_order(folder: Path) -> Result:
    with subprocess.Popen([sys.executable, *harness.command(_with_sets, folder, folder / "other")]):
        ours = _with_sets(folder)
    return _agreement(ours, json.loads((folder / "other").read_text()))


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
    import datasets

    data = datasets.Dataset.from_dict({"text": ["a b a b a b"]})
    encode = tokenizer()
    # The first map leaves its truncation in the tokenizer, as on the one rank that ran it.
    return _agreement(
        *(data.map(lambda row: encode(row["text"], truncation=True))._fingerprint for _ in range(2))
    )


SCENARIOS = (
    Scenario("stable-fingerprint", "a set in the function", set_order),
    Scenario("stable-fingerprint", "unhashable, after random.seed", seeded_collision),
    Scenario("stable-fingerprint", "a tokenizer that was used", used_tokenizer, ("datasets", "transformers")),
)
