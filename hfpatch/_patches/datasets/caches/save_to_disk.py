"""The part of cache-lock that lets several ranks `save_to_disk` to one local folder.

Stock truncates and rewrites the files in place, so a process that has them mapped dies of SIGBUS.
Here the ranks take turns to write into a private folder, and each file is renamed into place.
"""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from contextvars import ContextVar
from pathlib import PurePath
from typing import Any

from hfpatch._engine import settings
from hfpatch._engine.patch import Call, Hook
from hfpatch._mechanisms.leases import build, files
from hfpatch._patches.datasets import ARROW

_STATE, _SPLITS = "state.json", "dataset_dict.json"

_attempt: ContextVar[build.Attempt | None] = ContextVar("attempt", default=None)


def _save(call: Call) -> Any:
    saved = call.get("self")
    parts = {str(name): part for name, part in saved.items()} if isinstance(saved, dict) else {"": saved}
    parameter = call.positional[1]
    folder = _local_folder(call.get(parameter), call.get("fs"))
    if folder is None or _attempt.get() or not all(hasattr(part, "cache_files") for part in parts.values()):
        return call()
    destinations = {os.path.realpath(os.path.join(folder, name)) for name in parts}
    sources = (file["filename"] for part in parts.values() for file in part.cache_files)
    if any(os.path.dirname(os.path.realpath(source)) in destinations for source in sources):
        return call()  # which refuses to let a dataset overwrite itself

    last = os.path.join(folder, _SPLITS if isinstance(saved, dict) else _STATE)
    before = _stamp(last)

    def done() -> bool:
        """Whether another rank has saved this same dataset since our call began."""
        return _stamp(last) not in (None, before) and all(
            _fingerprint(os.path.join(folder, name)) == part._fingerprint for name, part in parts.items()
        )

    def staged() -> None:
        attempt: Any = _attempt.get()
        with attempt.exclusive(os.path.join(folder, _STATE), done, settings.current()) as work:
            call.set(parameter, work.staging)
            call()
            _publish(work, folder)

    existed = os.path.isdir(folder)
    try:
        with suppress(build.Produced):
            build.until_kept(staged, _attempt)
    except BaseException:
        if not existed:
            with suppress(OSError):
                os.rmdir(folder)
        raise
    return None


HOOKS = (
    Hook(ARROW, "Dataset.save_to_disk", _save, ("dataset_path",)),
    Hook("datasets.dataset_dict", "DatasetDict.save_to_disk", _save, ("dataset_dict_path",)),
)


def _publish(work: build.Build, folder: str) -> None:
    staged = [os.path.join(parent, name) for parent, _, names in os.walk(work.staging) for name in names]
    work.check()
    # Readers start from these two, so they come last. They are replaced even if equal, for `done` to see.
    for source in sorted(staged, key=lambda path: (path.endswith(_SPLITS), path.endswith(_STATE))):
        destination = os.path.join(folder, os.path.relpath(source, work.staging))
        os.makedirs(os.path.dirname(destination), exist_ok=True)
        if source.endswith((_STATE, _SPLITS)):
            files.sync(source)
            os.replace(source, destination)
        else:
            files.publish_file(source, destination)


def _local_folder(path: Any, filesystem: Any) -> str | None:
    if not isinstance(path, (str, PurePath)) or "file" not in getattr(filesystem, "protocol", "file"):
        return None
    text = re.sub("^file://", "", str(path))
    return None if "://" in text or "::" in text else os.path.abspath(os.path.expanduser(text))


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def _fingerprint(folder: str) -> Any:
    try:
        with open(os.path.join(folder, _STATE), encoding="utf-8") as file:
            return json.load(file)["_fingerprint"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
