"""The ``flock`` that stock code takes, still taken for the sake of unpatched neighbours."""

from __future__ import annotations

import errno
import os
from contextlib import contextmanager, suppress
from typing import Iterator

from hfpatch._mechanisms.host.backoff import Backoff
from hfpatch._mechanisms.leases.claim import report_wait
from hfpatch._mechanisms.leases.lease import Lease


@contextmanager
def where_it_works(path: str, lease: Lease) -> Iterator[None]:
    """Hold the lock on `path`, or go on without where there can be none. `lease` names the holder."""
    backoff = Backoff()
    while True:
        try:
            descriptor = _try(path)
            break
        except BlockingIOError:
            with suppress(OSError):
                lease.look()
            report_wait(lease, backoff)
            backoff.sleep()
    try:
        yield
    finally:
        if descriptor is not None:
            import fcntl

            with suppress(OSError):  # Closing is not enough while a forked child has the descriptor.
                fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)


def _try(path: str) -> int | None:
    try:
        import fcntl

        descriptor, created = _open(path)
    except (ImportError, OSError):
        return None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.fstat(descriptor).st_nlink == 0:
            raise BlockingIOError(errno.EAGAIN, "its last holder deleted it", path)
    except OSError as error:
        os.close(descriptor)
        if error.errno in (errno.EAGAIN, errno.EACCES):
            raise BlockingIOError(errno.EAGAIN, "locked", path) from None
        if created:  # Here `filelock` falls back to taking the file's existence for the lock.
            with suppress(OSError):
                os.unlink(path)
        return None
    return descriptor


def _open(path: str) -> tuple[int, bool]:
    with suppress(FileExistsError, PermissionError):
        return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666), True
    try:
        return os.open(path, os.O_RDWR), False
    except PermissionError:  # another user's file
        return os.open(path, os.O_RDONLY), False
