"""The file lock that stock code takes, still taken for the sake of unpatched neighbours."""

from __future__ import annotations

import errno
import os
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Iterator

from hfpatch import _decisions
from hfpatch._sharing.leases.claim import report_wait
from hfpatch._sharing.leases.lease import Lease, backoff


@contextmanager
def where_it_works(lock: Any, lease: Lease) -> Iterator[None]:
    """Hold a lock of the `filelock` kind, or go on without where there can be none.

    `lease` names the holder.
    """
    uses_flock = any(kind.__name__ == "UnixFileLock" for kind in type(lock).__mro__)
    pauses = backoff(lease.timing)
    with ExitStack() as held:
        while True:
            try:
                lock.acquire(timeout=0)
                held.callback(lock.release)
                break
            except (OSError, NotImplementedError) as error:
                # Some releases take any error for "locked", so ask the kernel.
                busy = isinstance(error, TimeoutError)
                may_go_on = _try_flock(lock.lock_file, held, busy) if uses_flock else not busy
                if may_go_on:
                    break
            if pauses.report_due():
                with suppress(OSError):
                    lease.holder.look()
                report_wait(lease, pauses)
            pauses.sleep()
        yield


def _try_flock(path: str, held: ExitStack, was_busy: bool) -> bool:
    """False if another process has the lock. Otherwise we have it, or nobody can."""
    import fcntl

    def unlock() -> None:
        with suppress(OSError):  # Closing is not enough while a forked child has the descriptor.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)

    try:
        # Another user's file can only be read.
        descriptor = os.open(path, os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY)
    except OSError as error:
        # Its holder may have just deleted it.
        return not (error.errno == errno.ENOENT and was_busy)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.fstat(descriptor).st_nlink == 0:
            raise BlockingIOError(errno.EAGAIN, "its last holder deleted it", path)
    except OSError as error:
        os.close(descriptor)
        if error.errno not in (errno.EAGAIN, errno.EACCES):
            _decisions.fired("build-lock", "it went on where flock fails")
        return error.errno not in (errno.EAGAIN, errno.EACCES)
    held.callback(unlock)
    return True
