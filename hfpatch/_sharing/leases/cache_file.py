"""One cache file of a transform: wait for it, or lease, write and publish it."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass
from typing import IO, Callable

from hfpatch import _decisions, _filenames
from hfpatch._faults import suppress
from hfpatch._host import processes
from hfpatch._host.backoff import Backoff
from hfpatch._log import log
from hfpatch._sharing.leases import arrow_stream, files
from hfpatch._sharing.leases.claim import WHILE_USEFUL, Claim
from hfpatch._sharing.leases.lease import Lease
from hfpatch._sharing.leases.waiting_room import WaitingRoom

_QUICK_SECONDS = 0.1


@dataclass(frozen=True)
class Work:
    """What is to be computed. Processes share a file only if their keys are equal."""

    key: str
    outline: str = ""  # shows a process with another key which part of the work differs


def is_whole(path: str) -> bool:
    """Another user's file that we may not read is of no use either."""
    return os.access(path, os.R_OK) and not arrow_stream.is_cut(path)


def is_reusable(path: str) -> bool:
    """Like `is_whole`, and says so if the file has to be made again."""
    if not arrow_stream.is_cut(path):
        return os.path.exists(path)
    with suppress(OSError):
        _report_cut(path, os.stat(path).st_mtime_ns, os.path.getsize(path))
    return False


@functools.lru_cache(maxsize=None)  # Stock may ask about one file several times.
def _report_cut(path: str, *version: int) -> None:
    _decisions.fired("cache-lock", "it found a cache file cut short")
    log.warning("the cache file %s was cut short. Computing it again.", path)


class CacheFile:
    """A cache file and its leases, which are kept until `close` so that each process reads back its own
    result.

    A transform that writes two files does both under the leases of the first, and so cannot deadlock.
    """

    def __init__(
        self,
        lease: Lease,
        room: WaitingRoom,
        trace: Callable[[str], None] = lambda path: None,
        path: str | None = None,
        fetch: Callable[[], bool] | None = None,
    ) -> None:
        """`trace` is told the paths that a sudden end of this process would leave behind.

        If `lease` is on a key, `path` names the file, and `fetch` says whether that key's result is there.
        """
        self.path = files.locate(path) if path else lease.target
        self.lease = lease
        self.version: list[int] | None = None  # of the file at `path`, once it is known to hold our rows
        self._fetch = fetch
        lease.label = os.path.basename(self.path)
        self.temporary: list[str] = []
        self.replaced_other_rows = False
        self._room, self._trace = room, trace
        self._publish_lock: Lease | None = None
        self._guard: Lease | None = None
        if not lease.is_taken():
            self._report(lease)

    def claim(self, work: Work, backoff: Backoff | None = None) -> Claim:
        self.lease.key = work.key
        self.lease.outline = work.outline
        self.lease.is_optional = True
        done = functools.partial(self.is_done, work)
        return Claim(self.lease, done, WHILE_USEFUL, backoff)

    def is_done(self, work: Work) -> bool:
        """Under its own name, the file counts only with a receipt for this very `work`."""
        if self._fetch is not None:
            return self._fetch()
        return is_whole(self.path) and self._room.receipt(self.path) == work.key

    def create(self, make: Callable[[str], IO[bytes]], folder: str) -> IO[bytes]:
        """Call ``make(prefix)`` for a temporary file that a successor will clear away if we die."""
        try:
            file = make(os.path.basename(self.lease.scratch))
        except OSError as error:
            if error.errno in files.UNWRITABLE:
                raise files.unwritable(error, f"a cache file in {folder}") from error
            raise
        # `tempfile` may give a wrong name for the file that it has made, if ".." follows a link.
        self.temporary += [file.name, os.path.join(folder or "", os.path.basename(file.name))]
        return file

    def guard(self, at_once: bool) -> None:
        """Take a second lease that shows this work to others. The heartbeat takes it, unless it is wanted
        `at_once`.

        If we hold no lease, the guard is on a name of our own, which `clean` and `prune` see. If we hold a
        lease on a key, the guard is on the file's name, where earlier releases and other work would look.
        """
        is_leased = self.lease.is_taken()
        if self._guard is not None or (is_leased and self._fetch is None):
            return
        if is_leased:
            self._guard = Lease(self.path, self.lease.timing)
            self._guard.key = f"{self.lease.key} by key"
            self._guard.outline = self.lease.outline
            self._guard.holder.reports_takeover = False  # The lease on the key has done so.
        else:
            private = _filenames.guard(self.path, self.lease.token)
            self._guard = Lease(private, self.lease.timing, self.lease.token)
            self._guard.label = os.path.basename(self.path)
        self._report(self._guard)
        self._guard.take_when_due(0.0 if at_once else _QUICK_SECONDS)

    def publish(self, source: str, path: str, own_key: str, locks: bool = True) -> None:
        """Until `vouch` is called, the receipt has `own_key`, which no other process has."""
        is_leased = self.lease.is_taken()
        has_company = locks and self._room.is_open()
        if self._publish_lock is None and locks and (has_company or not is_leased):
            self._publish_lock = Lease(_filenames.publish_lock(self.path), self.lease.timing)
            self._report(self._publish_lock)
            Claim(self._publish_lock, None, WHILE_USEFUL).wait()

        def replaces() -> bool:
            if not is_whole(path):
                return True
            # We were taken for dead, by a process with our work and our name for it.
            if is_leased and self._fetch is None and not self.lease.held():
                return False
            self.replaced_other_rows = True
            return True

        if has_company:
            self._room.leave_receipt(path, own_key)
            with suppress(OSError):  # Stock does this later, but waiters open it the moment that it appears.
                os.chmod(source, 0o666 & ~processes.umask())
        self.version = files.publish_version(source, path, replaces)

    def is_contested(self) -> bool:
        """Whether another process may be waiting to publish its own rows under this name."""
        return self._publish_lock is not None

    def vouch(self, work: Work) -> None:
        """Let those who wait for `work` load the file."""
        self._room.leave_receipt(self.path, work.key)

    def close(self, error: BaseException | None = None) -> None:
        for path in set(self.temporary):
            with suppress(OSError):
                os.unlink(path)
        for lease in filter(None, (self._publish_lock, self._guard, self.lease)):
            lease.release()
        if self.temporary:
            files.raise_if_full(error, self.path)

    def _report(self, lease: Lease) -> None:
        self._trace(lease.record)
        self._trace(lease.path)
