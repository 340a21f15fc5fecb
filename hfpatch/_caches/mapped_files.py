"""Notes which version of each file stock has mapped into memory. The name may lead to another later."""

from __future__ import annotations

import os

from hfpatch._engine.call import Call
from hfpatch._faults import suppress

last: dict[str, os.stat_result] = {}  # by path, each file as it was when it was last mapped
replaced: set[str] = set()  # This process has mapped several versions of these.
# For a result that was copied to another name: the version of the original, by the version of the copy.
originals: dict[tuple[int, ...], tuple[int, ...]] = {}


def note(call: Call) -> object:
    with suppress(OSError):
        status = os.stat(call.get("filename"))
        given = os.fspath(call.get("filename"))
        # Old releases keep a table's path as it was given, and later ones make it absolute.
        for path in (given, os.path.abspath(given)):
            if version(last.get(path, status), path) != version(status, path):
                replaced.add(path)
            last[path] = status
    return call()


def version(status: os.stat_result, path: str) -> tuple[int, ...]:
    """A copy may be given the size, time and inode of a deleted file, but not its time of change.

    That time is left out for the result of a transform, since it moves when the file gets another name.
    """
    changed = 0 if os.path.basename(path).startswith("cache-") else status.st_ctime_ns
    return status.st_ino, status.st_size, status.st_mtime_ns, changed
