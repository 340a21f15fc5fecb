"""The entry that says which cache file holds the result of a key. It holds no data itself.

An entry describes one version of a file. So one that has outlived its file, or whose file has been replaced,
leads nowhere. docs/formats.md describes the format, which other hfpatch releases also read.
"""

from __future__ import annotations

import functools
import glob
import json
import os
import re
import stat
from typing import Any, Iterator, NamedTuple

from hfpatch import _filenames
from hfpatch._faults import suppress
from hfpatch._host import mounts
from hfpatch._sharing.leases import arrow_stream, files, holder

FORMAT = 1

_RESULT = re.compile(r"cache-[^/\0]*\.arrow")


class Entry(NamedTuple):
    path: str  # of the cache file
    version: list[int]
    notes: Any  # as they were given to `write`


def write(target: str, entry: Entry) -> None:
    """`target` is what is leased for the key. A reader passes over an entry that is not whole yet."""
    record = {"version": FORMAT, "key": os.path.basename(target), "file": os.path.basename(entry.path)}
    remove(target)
    with open(_filenames.entry(target), "xb", buffering=0) as file:
        file.write(json.dumps({**record, "file_version": entry.version, "notes": entry.notes}).encode())


def remove(target: str) -> None:
    with suppress(OSError):
        os.unlink(_filenames.entry(target))


def read(target: str) -> Entry | None:
    """The entry of `target`.

    None if it is missing, torn, stale or foreign, or if this user may not read it or its file.
    """
    path = _filenames.entry(target)
    folder = os.path.dirname(target)
    with suppress(OSError):
        if not stat.S_ISREG((status := os.lstat(path)).st_mode):
            return None
        record = holder.parse(files.read(path))
        if (record.get("version"), record.get("key")) != (FORMAT, os.path.basename(target)):
            return None
        # In a sticky folder, a user who may add an entry still may not replace our files.
        if os.stat(folder).st_mode & stat.S_ISVTX and status.st_uid != os.geteuid():
            return None
        for file in _candidates(folder, str(record.get("file")), record.get("file_version")):
            is_usable = os.lstat(file).st_uid == status.st_uid and os.access(file, os.R_OK)
            if is_usable and not arrow_stream.is_cut(file):
                return Entry(file, record["file_version"], record.get("notes"))
    return None


def _candidates(folder: str, name: str, wanted: Any) -> Iterator[str]:
    """The paths of the entry's file.

    It may live on under another name, once the name in the entry has been deleted.
    """
    if not _RESULT.fullmatch(name) or not isinstance(wanted, list) or not wanted:
        return
    mounts.refresh(named := os.path.join(folder, name))
    if files.version(named) == wanted:
        yield named
        return
    others = _by_inode(folder, os.stat(folder).st_mtime_ns).get(str(wanted[0]), [])
    yield from (path for path in others if files.version(path) == wanted)


@functools.lru_cache(maxsize=1)  # One folder can have thousands of stale entries.
def _by_inode(folder: str, changed: int) -> dict[str, list[str]]:
    paths: dict[str, list[str]] = {}
    with os.scandir(folder) as found:
        for each in filter(lambda each: _RESULT.fullmatch(each.name), found):
            paths.setdefault(str(each.inode()), []).append(each.path)
    return paths


def is_stale(path: str) -> bool:
    """Whether the entry at `path` is known to lead nowhere. One of a later format is left alone."""
    with suppress(OSError):
        record = holder.parse(files.read(path))
        found = _candidates(os.path.dirname(path), str(record.get("file")), record.get("file_version"))
        return record.get("version", FORMAT) == FORMAT and not any(found)
    return False


def remove_stale(folder: str) -> None:
    paths = glob.glob(_filenames.entry(_filenames.keyed(glob.escape(folder), "*")))
    for path in list(filter(is_stale, paths)):
        files.remove(path)


def link(entry: Entry, path: str) -> bool:
    """Give the entry's file the name `path` too. Return whether `path` now leads to it."""
    with suppress(OSError):  # There are no hard links, or the name is taken.
        os.link(entry.path, path)
        if files.version(entry.path) != entry.version:  # It has been replaced since the entry was read.
            os.unlink(path)
    return files.version(path) == entry.version
