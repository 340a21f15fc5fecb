"""duplicate-files: a file that two of the default patterns match is loaded once.

A folder's splits are found with several patterns, whose matches are joined. So `train/train.jsonl` can
be loaded twice, silently. Patterns and files that the user gave are left as they are.
See https://github.com/huggingface/datasets/issues/6272
"""

from __future__ import annotations

import collections
import hashlib
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Iterator

from datasets import data_files

from hfpatch import _decisions
from hfpatch._engine import gates
from hfpatch._engine.call import Call, setting
from hfpatch._paths import Path
from hfpatch._stock import Builder, DatasetModule

_WHAT = "it loaded a file once that matches twice"

_dropped: ContextVar[list[Any] | None] = ContextVar("dropped", default=None)
_repeated: set[str] = set()  # every file that has matched twice
_renamed: set[str] = set()  # the hashes that name a cache without duplicates


def _defaults() -> list[object]:
    return [each for by_split in data_files.ALL_DEFAULT_PATTERNS for each in by_split.values()]


def _patterns(call: Call) -> object:
    return call.get("patterns", call.args[0])  # A card's patterns are the method's `self`.


def _repeats(call: Call, files: list[object]) -> list[int]:
    """The index of each file that one of stock's own patterns has matched before."""
    if _patterns(call) not in [*_defaults(), getattr(data_files, "METADATA_PATTERNS", None)]:
        return []
    first: dict[str, int] = {}  # by a file's name, the index at which it first appears
    again = [index for index, file in enumerate(files) if first.setdefault(str(file), index) != index]
    return [] if again and _may_be_links(call, files[again[0]]) else again


def resolve(call: Call) -> object:
    files = call()
    if not (again := _repeats(call, files)):
        return files
    repeated = [files[index] for index in again]
    if _patterns(call) in _defaults():
        others = f", as do {len(repeated) - 1} more files" if len(repeated) > 1 else ""
        change = f"it matches two default patterns{others}. Stock loads it twice; this job, once"
        _decisions.corrected("duplicate-files", _WHAT, "load", change, _decisions.NEW_NAME, str(repeated[0]))
    _decisions.fired("duplicate-files", _WHAT)
    _repeated.update(map(str, repeated))
    if (dropped := _dropped.get()) is not None:
        dropped.extend(repeated)
    kept = sorted(set(range(len(files))).difference(again))
    return type(files)([files[index] for index in kept], [files.origin_metadata[index] for index in kept])


def look_at_files(call: Call) -> None:
    _repeated.update(str(call.result[index]) for index in _repeats(call, call.result))


def look_at_builder(call: Call) -> None:
    for files in _by_split(call.result):
        if twice := [
            file for file, count in collections.Counter(files).items() if count > 1 and file in _repeated
        ]:
            change = "it is read once, where stock reads it twice as it matches two default patterns"
            _decisions.mark(
                call.result._cache_dir, _decisions.foresee("duplicate-files", "load", change, min(twice))
            )


def mark_builder(call: Call) -> None:
    for files in _by_split(call.result):
        if once := _repeated.intersection(files):
            _decisions.mark(call.result._cache_dir, _decisions.cause_of("duplicate-files", "load", min(once)))


def _by_split(builder: Builder) -> list[list[str]]:
    """The names of each split's files. A script's config may hold its files in any other form."""
    splits = builder.config.data_files if _repeated else None
    return [list(map(str, files)) for files in splits.values()] if isinstance(splits, dict) else []


def _may_be_links(call: Call, file: object) -> bool:
    """Before 2.7 a local file is listed by its real path, so several links to one look like duplicates."""
    if gates.loaded("datasets") >= (2, 7) or not isinstance(file, Path):
        return False
    return any(path.is_symlink() for path in Path(call.get("base_path") or ".").rglob("*"))


def _rename(named: DatasetModule) -> None:
    """Give a module or builder another hash.

    Stock's may leave out the files, and so name a cache with duplicates.
    """
    if named.hash not in _renamed:
        named.hash = hashlib.sha1(f"{named.hash} without duplicates".encode()).hexdigest()
        _renamed.add(named.hash)


def find_dataset(call: Call) -> object:
    dropped: list[object] = []
    with setting(_dropped, dropped):
        module = call()
    # Before 2.16 only a card's configs are named without their files.
    if dropped and (
        gates.loaded("datasets") >= (2, 16) or module.builder_configs_parameters.metadata_configs
    ):
        _rename(module)
        if "hash" in module.builder_kwargs:
            module.builder_kwargs["hash"] = module.hash
    return module


def configure(call: Call) -> object:
    dropped: list[object] = []
    with setting(_dropped, dropped):
        config = call()
    if dropped:
        _rename(call.args[0])
    return config


@contextmanager
def build(call: Call) -> Iterator[None]:
    """The row counts in a dataset's card may have been taken with the duplicates, so they prove nothing."""
    builder = call.args[0]
    if any(map(_repeated.intersection, _by_split(builder))):
        builder.info.splits = None
    yield
