"""The part of cache-lock that lets several ranks `save_to_disk` to one local folder.

Stock truncates and rewrites the files in place, so a process that has them mapped dies of SIGBUS.
Here the ranks take turns to write into a private folder, and each file is renamed into place. Where
a rename would not leave what writing in place does, or there is no room for it, stock writes in place.
A small save of one dataset to a new folder costs less than a turn, so it takes none.
"""

from __future__ import annotations

import json
import os
import shutil
import stat
import sys
from contextvars import ContextVar
from typing import Any, Iterator

from hfpatch import _decisions
from hfpatch._engine import gates, settings
from hfpatch._engine.call import Call
from hfpatch._faults import or_stock, suppress
from hfpatch._host import mounts
from hfpatch._paths import PurePath
from hfpatch._sharing.leases import build, files
from hfpatch._stock import ARROW, Dataset

_STATE = "state.json"
_SPLITS = "dataset_dict.json"
_INFO = "dataset_info.json"
_WORTH_OVERWRITING = 2**20  # bytes; a disk that has no room for less is simply full
_FEW_ROWS = 1000

_attempt: ContextVar[build.Attempt | None] = ContextVar("attempt", default=None)
_staging: ContextVar[str] = ContextVar("staging", default="")


def save(call: Call) -> object:
    saved = call.get("self")
    parameter = call.positional[1]
    parts = {str(name): part for name, part in saved.items()} if isinstance(saved, dict) else {"": saved}
    given = call.get(parameter)
    folder = None
    if (staging := _staging.get()) and str(given).startswith(staging):  # one split of the folder being saved
        return call()
    with or_stock("look at the folder of the save"):
        folder = _folder_to_stage_for(given, call.get("fs"), parts)
    if folder is None:
        return call()

    last = os.path.join(folder, _SPLITS if isinstance(saved, dict) else _STATE)
    before = _stamp(last)

    def done() -> bool:
        """Whether another rank has saved this same dataset since our call began."""
        return _stamp(last) not in (None, before) and all(
            _fingerprint(os.path.join(folder, name)) == part._fingerprint for name, part in parts.items()
        )

    def save_to(staging: str) -> None:
        reset = _staging.set(staging)
        try:
            call.set(parameter, staging)
            call()
        finally:
            call.set(parameter, given)
            _staging.reset(reset)

    def save_under_lease() -> None:
        attempt: Any = _attempt.get()
        state = os.path.join(folder, _STATE)
        with attempt.exclusive(state, done, settings.current(), lease_is_optional=True) as work:
            if work.staged and _can_replace(folder, parts, work):
                try:
                    save_to(work.staging)
                    _decisions.decide("save", _decisions.SHARED, "this process wrote it, for all that wait")
                    return _publish(work, folder)
                except OSError as error:
                    files.remove(work.staging)
                    if error.errno not in files.FULL or not _fits_in_place(folder, parts):
                        raise
            call()

    is_small = not call.get("num_proc") and not isinstance(saved, dict) and _is_small(saved)
    if is_small and build.make_new(folder, save_to, last=_STATE):
        _decisions.decide("save", _decisions.COMPUTED, "to write so little costs less than a lease")
        return None
    try:
        build.until_kept(save_under_lease, _attempt)
    except build.Produced:
        _decisions.decide("save", _decisions.SHARED, "another process saved the same dataset meanwhile")
        _decisions.fired("cache-lock", "it spared this process a save")
    return None


def _folder_to_stage_for(given: Any, filesystem: object, parts: dict[str, Dataset]) -> str | None:
    """The real path of the folder to save to, or None if the save is left to stock."""
    folder = _local_folder(given, filesystem)
    # Stock is given the real path of the private folder, in which fsspec must find no "::" or wildcard.
    if folder is None or _local_folder(folder, None) != folder or not _is_ordinary(folder, parts):
        return None
    # Stock also makes a missing folder that ".." leaves again.
    if os.pardir in PurePath(given).parts and not os.path.isdir(str(given).rpartition(os.pardir)[0] or "."):
        return None
    # Before 2.15 stock uses the path both as it was given and as fsspec reads it, as with "~" or "file:".
    return None if gates.loaded("datasets") < (2, 15) and folder != os.path.realpath(given) else folder


def _local_folder(path: object, filesystem: object) -> str | None:
    """Where fsspec, which stock writes through, would put the files."""
    if not isinstance(path, (str, PurePath)) or "file" not in getattr(filesystem, "protocol", "file"):
        return None
    core = sys.modules["fsspec.core"]
    if (
        "::" in str(path)
        or core.split_protocol(str(path))[0] not in (None, "file")
        or core.has_magic(str(path))
    ):
        return None
    return os.path.realpath(core.url_to_fs(os.path.join(str(path), _STATE))[1].rpartition("/")[0] or "/")


def _is_ordinary(folder: str, parts: dict[str, Dataset]) -> bool:
    if not all(
        isinstance(part, sys.modules[ARROW].Dataset) and name == os.path.basename(name)
        for name, part in parts.items()
    ):
        return False
    destinations = {os.path.realpath(os.path.join(folder, name)) for name in parts}
    sources = (file["filename"] for part in parts.values() for file in part.cache_files)
    # Stock refuses to let a dataset overwrite itself.
    return not any(os.path.dirname(os.path.realpath(source)) in destinations for source in sources)


def _is_small(part: Dataset) -> bool:
    """Stock copies the files that images and the like name, so those can be of any size."""
    if len(part.data) > _FEW_ROWS or len(part) > _FEW_ROWS or "path: string" in str(part.data.schema):
        return False
    return bool(part.data.nbytes < _WORTH_OVERWRITING)


def _can_replace(folder: str, parts: dict[str, Dataset], work: build.Build) -> bool:
    """Whether renaming new files into place leaves what writing in the old ones would."""
    try:
        paths = {os.path.normpath(os.path.join(folder, name)) for name in ("", *parts)}
        folders = [os.lstat(path) for path in paths if os.path.lexists(path)]
        alike = len({(status.st_dev, status.st_gid, status.st_mode) for status in folders}) <= 1
        # Under `root_squash` our files are not our user's.
        owner = os.stat(work.lease.record).st_uid if work.lease.held() else os.geteuid()
        return alike and all(_is_plain(path, owner) for path in _old_files(folder, parts))
    except (OSError, AttributeError):
        return False


def _old_files(folder: str, parts: dict[str, Dataset]) -> Iterator[str]:
    """The files that a save could overwrite."""
    for parent in {os.path.join(folder, name) for name in ("", *parts)}:
        if not os.path.isdir(parent):
            continue
        for name in os.listdir(parent):
            if name in (_STATE, _SPLITS, _INFO) or (name.startswith("data") and name.endswith(".arrow")):
                yield os.path.join(parent, name)


def _is_plain(path: str, owner: int) -> bool:
    """Whether the file can be replaced without loss by a new one that has the same mode and group."""
    mounts.revalidate(path)  # A client's cached link count can still include the name that we staged it as.
    status = os.lstat(path)
    ours = status.st_uid == owner and os.access(path, os.W_OK)
    attributes: list[str] = []
    with suppress(AttributeError, OSError):
        attributes = [name for name in os.listxattr(path) if name.startswith("user.")]
    return stat.S_ISREG(status.st_mode) and status.st_nlink == 1 and ours and not attributes


def _fits_in_place(folder: str, parts: dict[str, Dataset]) -> bool:
    old = sum(map(os.path.getsize, _old_files(folder, parts)))
    # This estimate must never be too high. Selected rows may be the shortest, so they count as empty.
    new = 0.9 * sum(part.data.nbytes for part in parts.values() if part._indices is None)
    return old >= _WORTH_OVERWRITING and bool(new <= old + shutil.disk_usage(folder).free)


def _publish(work: build.Build, folder: str) -> None:
    staged = [os.path.join(parent, name) for parent, _, names in os.walk(work.staging) for name in names]
    work.check()
    # Readers start from the state and the list of splits, so these come last. They are replaced even if
    # equal, since `done` looks for a new file.
    for source in sorted(staged, key=lambda path: (path.endswith(_SPLITS), path.endswith(_STATE))):
        destination = os.path.join(folder, os.path.relpath(source, work.staging))
        os.makedirs(os.path.dirname(destination), exist_ok=True)
        with suppress(OSError):  # There is no old file.
            written = os.stat(source)
            shutil.copystat(destination, source)  # its mode and access list
            os.utime(source, ns=(written.st_atime_ns, written.st_mtime_ns))
            os.chown(source, -1, os.stat(destination).st_gid)
        if source.endswith((_STATE, _SPLITS)):
            if os.path.lexists(destination):  # A crash must not turn a save that was whole into none.
                files.sync(source)
            shutil.move(source, destination)
        else:
            files.publish_file(source, destination)


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def _fingerprint(folder: str) -> object:
    try:
        with open(os.path.join(folder, _STATE), encoding="utf-8") as file:
            return json.load(file)["_fingerprint"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
