"""duplicate-files: a file that two of the default patterns match is loaded once.

A folder's splits are found with several patterns, whose matches are joined. So `train/train.jsonl` can
be loaded twice, silently. Patterns and files that the user gave are left as they are.
See https://github.com/huggingface/datasets/issues/6272
"""

from __future__ import annotations

import hashlib
from contextvars import ContextVar
from typing import Any

from datasets import data_files

from hfpatch._engine import gates
from hfpatch._engine.patch import Call, Change, Hook, Release, Shared
from hfpatch._log import warn_once

_dropped: ContextVar[list[Any] | None] = ContextVar("dropped", default=None)


def _resolve(call: Call) -> object:
    files, first = call(), {}  # type: Any, dict[str, int]
    defaults = [patterns for by_split in data_files.ALL_DEFAULT_PATTERNS for patterns in by_split.values()]
    if call.get("patterns") not in [*defaults, getattr(data_files, "METADATA_PATTERNS", None)]:
        return files
    repeated = [file for index, file in enumerate(files) if first.setdefault(str(file), index) != index]
    if not repeated:
        return files
    if call.get("patterns") in defaults:
        others = f", as do {len(repeated) - 1} more files" if len(repeated) > 1 else ""
        warn_once(
            f"{repeated[0]} matches two default patterns{others}. Stock loads it twice; this job, once."
        )
    (_dropped.get() or []).append(repeated)
    kept = list(first.values())
    return type(files)([files[index] for index in kept], [files.origin_metadata[index] for index in kept])


def find_dataset(call: Call) -> object:
    """From 2.16 the cache of a Hub dataset is named by its commit alone, and may hold the duplicates."""
    if gates.loaded("datasets") < (2, 16):
        return call()
    dropped = [None]
    reset = _dropped.set(dropped)
    try:
        module = call()
    finally:
        _dropped.reset(reset)
    if len(dropped) > 1:
        module.hash = hashlib.sha1(f"{module.hash} without duplicates".encode()).hexdigest()
        module.builder_kwargs.update({"hash": module.hash} if "hash" in module.builder_kwargs else {})
    return module


def _changes(release: Release) -> list[Change]:
    methods = ["from_patterns"] if release >= (2, 14) else ["from_local_or_remote", "from_hf_repo"]
    hooks = [Hook(data_files.__name__, f"DataFilesList.{name}", _resolve, ("patterns",)) for name in methods]
    if release < (2, 16):
        return [*hooks]
    return [*hooks, Shared("hfpatch._patches.datasets.owners", "loading_hooks")]


CHANGES = {"datasets": _changes}
