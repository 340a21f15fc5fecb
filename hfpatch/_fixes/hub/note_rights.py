"""Who may read and write notes, and whose notes are believed."""

from __future__ import annotations

import functools
import glob
import json
import os
import stat

from hfpatch import _filenames
from hfpatch._faults import suppress
from hfpatch._fixes.hub import entries, unnoted
from hfpatch._host import processes
from hfpatch._paths import Path
from hfpatch._sharing.leases import rights

_READ = 0o044


def make_folder(cache: str, folder: str) -> None:
    """Make the folder for a dataset's notes.

    Every writer of the `cache` may add such a folder, and its mode follows the umask, as the mode of stock's
    folders does.
    """
    os.makedirs(cache, exist_ok=True)
    with suppress(FileExistsError):
        os.mkdir(top := os.path.dirname(folder))
        rights.admit_writers(top)
    with suppress(FileExistsError):
        os.mkdir(folder)
        _settle(folder, _readers(os.stat(folder).st_mode))


def _settle(folder: str, readers: int) -> None:
    """A dataset's folder that not all may read has just the rights of stock's folder for that dataset."""
    if readers == 0o777:
        rights.admit_writers(folder)
    elif (status := os.lstat(folder)).st_mode & 0o007 and stat.S_ISDIR(status.st_mode):
        os.chmod(folder, status.st_mode & (readers | stat.S_ISGID) & ~(processes.umask() & stat.S_IWGRP))


def is_believed(cache: str, dataset: str, note: os.stat_result) -> bool:
    """Whether the writer of a note could have written the `dataset` into the `cache` too."""
    own = os.path.join(cache, unnoted.own_folder(dataset))
    with suppress(OSError):
        if os.lstat(own).st_uid == note.st_uid:  # That user has done so.
            return True
    if not rights.could_write_in(cache, note):
        return False
    status = os.stat(cache)
    if not status.st_mode & stat.S_ISVTX or note.st_uid in (0, os.geteuid(), status.st_uid):
        return True
    # In a sticky folder, nobody can replace what another user has put there.
    return rights.could_write_in(own, note)


@functools.lru_cache(maxsize=None)
def close(cache: str) -> None:
    """Narrow this user's notes. hfpatch 0.3.0 let all users read them, and in a shared cache write them."""
    top = _filenames.all_notes(cache)
    rights.admit_writers(top)
    for folder in glob.glob(os.path.join(glob.escape(top), "*")):
        with suppress(OSError):
            if (status := os.lstat(folder)).st_uid != os.geteuid():
                continue
            notes = Path(folder).glob("*.json") if processes.umask() & _READ else ()
            modes = [_close_note(cache, note) for note in notes]
            readers = functools.reduce(int.__or__, modes, ~processes.umask())
            _settle(folder, _readers(readers & status.st_mode))  # It is never opened further.


def _close_note(cache: str, note: Path) -> int:
    """Narrow a note's mode, and return it.

    Users who may read the data that the note names can still read the note.
    """
    status = note.lstat()
    allowed = ~processes.umask()
    mode = stat.S_IMODE(status.st_mode)
    if status.st_uid != os.geteuid() or not stat.S_ISREG(status.st_mode) or not mode & _READ & ~allowed:
        return mode
    with suppress(OSError, ValueError, LookupError, TypeError):
        allowed = Path(cache, json.loads(note.read_bytes())["folder"], entries.INFO).stat().st_mode
    if (narrow := mode & (allowed | 0o700)) != mode:
        note.chmod(narrow)
    return narrow


def _readers(mode: int) -> int:
    """All the bits of each class of users that `mode` lets read."""
    return 0o700 | (0o070 if mode & stat.S_IRGRP else 0) | (0o007 if mode & stat.S_IROTH else 0)
