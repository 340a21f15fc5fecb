"""File operations that are safe on a filesystem which other hosts are using too."""

from __future__ import annotations

import errno
import glob
import itertools
import json
import os
import shutil
import stat
import time
from contextlib import contextmanager
from typing import Callable, Iterator

from hfpatch import _filenames
from hfpatch._faults import raise_if_from_signal_handler, suppress
from hfpatch._host import libc, mounts
from hfpatch._paths import Path

MISSING = (errno.ENOENT, errno.ESTALE, errno.ENOTDIR)
FULL = (errno.ENOSPC, errno.EDQUOT)
UNWRITABLE = (*FULL, errno.EACCES, errno.EROFS)
PRIVATE = "private"  # the key in a stamp
_MANY_FILES = 100
_SMALL_BYTES = 2**20
_DAY = 86400


def locate(path: str) -> str:
    """The absolute path that the kernel takes `path` for. `abspath` is wrong about ".." after a link."""
    folder, name = os.path.split(os.fspath(path).rstrip(os.sep))
    return os.path.join(os.path.realpath(folder), name)


@contextmanager
def unless_gone() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (*MISSING, errno.EISDIR):
            raise
        error.__traceback__ = None  # as in `suppress`


def read(path: str) -> bytes | None:
    """The start of a file as its server has it, or None if there is none."""
    try:
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        try:
            # Under `nocto`, opening it leaves the cached pages in use.
            with suppress(AttributeError, OSError):
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            return os.read(descriptor, 65536)
        finally:
            os.close(descriptor)
    except IsADirectoryError:
        return b""
    except OSError as error:
        if error.errno in MISSING:
            return None
        raise


def read_or_stamp(path: str) -> bytes | None:
    """As `read`. For a file that its owner keeps private, a JSON object that changes when the file does."""
    try:
        return read(path)
    except PermissionError:
        mounts.revalidate(path)
        with unless_gone():
            return json.dumps({PRIVATE: os.stat(path).st_mtime_ns}).encode()
    return None


def make_folder(path: str) -> list[str]:
    """Make `path`. Return the folders above it that had to be made too, the innermost first."""
    try:
        os.mkdir(path)
        return []
    except FileNotFoundError:
        missing = [str(folder) for folder in Path(path).parents if not folder.exists()]
        os.makedirs(path)
        return missing


def remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path, onerror=lambda _, __, failure: raise_if_from_signal_handler(failure[1]))
    else:
        with suppress(OSError):
            os.unlink(path)


def write_whole(path: str, text: str) -> None:
    """Put a small file in place by a rename, so that nobody reads half of it."""
    draft = _filenames.scratch(path, os.urandom(8).hex())
    try:
        Path(draft).write_text(text, encoding="ascii")
        os.replace(draft, path)
    finally:
        remove(draft)


def sweep(prefix: str) -> None:
    """Delete every path that starts with `prefix`.

    Each is renamed first, so that its owner cannot publish half of it.
    """
    for path in glob.glob(glob.escape(prefix) + "*"):
        with suppress(OSError):
            os.rename(path, _filenames.discarded(path))
            remove(_filenames.discarded(path))


def sync(path: str) -> None:
    """Flush a file, or all of a folder, so that a crash cannot leave it published but empty."""
    inside = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    paths = list(itertools.islice(inside, _MANY_FILES)) if os.path.isdir(path) else [path]
    if len(paths) == _MANY_FILES:  # An archive can have millions, and each fsync waits for the disk.
        _flush(path, lambda descriptor: libc.call("syncfs", descriptor))
    else:
        for file in filter(os.path.isfile, paths):
            _flush(file, os.fsync)


def _flush(path: str, flush: Callable[[int], object]) -> None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            flush(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise_if_from_signal_handler(error)
        if error.errno in (*FULL, errno.EIO):  # The rest mean "not supported".
            raise OSError(error.errno, error.strerror, path) from None


def publish_file(source: str, destination: str, replaces: Callable[[], bool] = lambda: True) -> bool:
    """Move a finished file into place, unless one is there that is identical or that `replaces` spares.

    Replacing a file kills a process on another NFS client that has it mapped. Return whether an identical
    file was there from the start.
    """
    if not (is_there := _same_bytes(source, destination)):
        # A small new file is left to the kernel, as on stock. If a crash cuts it, that is noticed.
        if os.path.getsize(source) > _SMALL_BYTES or os.path.lexists(destination):
            sync(source)
        try:
            os.link(source, destination)  # Only the server knows for sure that there is none.
        except OSError as error:
            raise_if_from_signal_handler(error)
            mounts.refresh(destination)
            if not _same_bytes(source, destination) and replaces():
                shutil.move(source, destination)  # As stock does, this copies where it cannot rename.
    remove(source)
    return is_there


def publish_version(
    source: str, destination: str, replaces: Callable[[], bool] = lambda: True
) -> list[int] | None:
    """As `publish_file`. Return the version of the file that is there now, if it surely has our bytes."""
    ours = version(source)
    before = version(destination)
    is_kept = publish_file(source, destination, replaces)
    after = version(destination)
    return after if after == (before if is_kept else ours) else None


def version(path: str) -> list[int] | None:
    with suppress(OSError):
        return version_of(os.lstat(path))
    return None


def version_of(status: os.stat_result) -> list[int] | None:
    """What all the names of one file have in common. None unless it is a regular file."""
    return [status.st_ino, status.st_size, status.st_mtime_ns] if stat.S_ISREG(status.st_mode) else None


def publish_tree(source: str, destination: str) -> None:
    """Move a finished folder or file into place, instead of whatever is there."""
    old = _filenames.discarded(source)
    os.lstat(source)  # If it has been swept, fail before the destination is touched.
    if os.path.lexists(destination) and (os.path.isdir(destination) or os.path.isdir(source)):
        try:
            os.rename(destination, old)
        except OSError:  # as in overlayfs's lower layer
            if os.path.isdir(destination):
                shutil.rmtree(destination)
            else:
                os.unlink(destination)
    try:
        os.replace(source, destination)
    except OSError:
        if os.path.isdir(destination):  # Or it would be moved inside.
            raise
        shutil.move(source, destination)
    remove(old)


def _same_bytes(first: str, second: str) -> bool:
    with suppress(OSError):
        if os.path.getsize(first) != os.path.getsize(second):
            return False
        with open(first, "rb") as one, open(second, "rb") as other:
            while chunk := one.read(1 << 20):
                if chunk != other.read(1 << 20):
                    return False
        return True
    return False


def unwritable(error: OSError, path: str) -> OSError:
    """`error`, of the same class, saying what could not be written and what to do."""
    advice = "Free some space or get write access, or point the cache elsewhere."
    explained = OSError(error.errno, f"Cannot write {path}: {error.strerror}. {advice}")
    explained.unwritable = path  # type: ignore[attr-defined]  # A subclass would change the error's type.
    return explained


def raise_if_full(error: BaseException | None, path: str) -> None:
    """Raise a clear error if a full disk led to `error`.

    A failed write names no file, and stock's clean-up then fails too and hides it.
    """
    cause = error
    for _ in range(10):
        if not isinstance(cause, Exception):
            return
        if isinstance(cause, OSError) and cause.errno in FULL:
            ours = locate(str(cause.filename or path)).startswith(os.path.dirname(path))
            if ours and not hasattr(cause, "unwritable"):
                raise unwritable(cause, path) from error
            return
        cause = cause.__context__


def note_use(path: str) -> None:
    """Set a file's time of access once a day, as `relatime` does, also on a mount that keeps none."""
    with suppress(OSError):  # Only its owner may.
        if time.time() - os.stat(path).st_atime > _DAY:
            with open(path, "rb") as file:  # It is this very file whose time of change is kept.
                os.utime(file.fileno(), ns=(time.time_ns(), os.fstat(file.fileno()).st_mtime_ns))
