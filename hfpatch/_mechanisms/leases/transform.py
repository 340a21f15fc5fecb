"""One transform's dealings with its cache files: find them, or lease, write and publish them."""

from __future__ import annotations

import functools
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Callable, Mapping

from hfpatch import _filenames
from hfpatch._log import log
from hfpatch._mechanisms.host import processes
from hfpatch._mechanisms.leases import arrow_stream, files, tickets
from hfpatch._mechanisms.leases.claim import Claim, Outcome
from hfpatch._mechanisms.leases.claims import Claims
from hfpatch._mechanisms.leases.holder import Timing
from hfpatch._mechanisms.leases.lease import Lease, backoff

_PENDING_SECONDS = 5.0  # that a holder waits, before it publishes, for a waiter to hash its state
_TICKET_SECONDS = 1.0  # between a holder's looks at the tickets


@dataclass(frozen=True)
class Terms:
    """When another process's result will do for ours."""

    key: str | None = None  # what the work is; a holder with another key is not waited for
    accepts: Callable[[str], bool] = lambda path: True  # whether the file at `path` is of this work
    # Where computing can change this process: a digest of what it could change, or None if there can
    # be none; and a quick test of whether it has changed what the digest does not cover.
    state: Callable[[], str | None] | None = None
    disturbed: Callable[[], bool] = lambda: False


def is_whole(path: str) -> bool:
    return os.path.exists(path) and not arrow_stream.is_cut(path)


def is_reusable(path: str) -> bool:
    """Like `is_whole`, and says so if the file has to be made again."""
    if not arrow_stream.is_cut(path):
        return os.path.exists(path)
    with suppress(OSError):
        _report_cut(path, os.stat(path).st_mtime_ns, os.path.getsize(path))
    return False


@functools.lru_cache(maxsize=None)  # Stock may ask about one file several times.
def _report_cut(path: str, *version: int) -> None:
    log.warning("the cache file %s was cut short. Computing it again.", path)


def publish_unleased(source: str, path: str) -> None:
    """For a result that is the same whoever computes it. The first whole one stays."""
    files.publish_file(source, path, lambda: not is_whole(path))


class Transform:
    """Takes its leases for the first file that it touches, and keeps them until closed.

    So a transform with two files cannot deadlock, and each process reads back its own result.
    """

    def __init__(
        self,
        timing: Timing,
        outer: Transform | None = None,
        token: str | None = None,
        trace: Callable[[str], None] = lambda path: None,
    ) -> None:
        """We never wait for the file of the `outer` transform, inside which this one runs.

        With `token`, our parent has claimed the file for us. `trace` is told what a sudden end would leave.
        """
        self._timing, self._outer, self._token, self._trace = timing, outer, token, trace
        self.backoff = backoff(timing)
        self.parted = False  # another process has turned out to need a result of its own
        self._reset()

    def _reset(self) -> None:
        self.temporary: list[str] = []
        self.lease: Lease | None = None
        self._turn: Lease | None = None
        self._nested = False
        self._looked = False  # it is known that we are to compute
        self._terms: Terms | None = None  # set while we compute for others too
        self._judged: set[str] = set()  # the tickets that have been compared with our state
        self._judged_at = 0.0  # or when we began to compute

    def __enter__(self) -> Transform:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """After this it can serve another file."""
        lease, turn, written = self.lease, self._turn, self.temporary
        self._reset()
        for path in set(written):
            with suppress(OSError):
                os.unlink(path)
        if turn is not None:
            turn.release()
        if lease is not None:
            lease.release()
        if written and error is not None:
            files.raise_if_full(error, lease.target if lease else files.locate(written[0]))

    def claim(self, path: str, terms: Terms, lease: Lease | None = None) -> Claim:
        lease = lease or Lease(path, self._timing)
        lease.key = terms.key
        return Claim(lease, lambda: is_whole(path) and terms.accepts(path), True, self.backoff)

    def claims(self, wanted: Mapping[str, Terms]) -> Claims:
        return Claims({path: self.claim(path, terms) for path, terms in wanted.items()})

    def about(self, path: str) -> Lease:
        """Name the first file."""
        if self.lease is None:
            lease = Lease(path, self._timing, self._token)
            self._nested, self.lease = self._writes(lease.target), lease
            if self._token is None:
                self._traced(lease)
        return self.lease

    def _traced(self, lease: Lease) -> Lease:
        self._trace(lease.record)
        self._trace(lease.path)
        return lease

    def _writes(self, target: str) -> bool:
        ours = self.lease is not None and self.lease.target == target
        return ours or (self._outer is not None and self._outer._writes(target))

    def find(self, path: str, terms: Terms, meanwhile: Callable[[], bool] | None = None) -> bool:
        """True once `path` is there, and False if it is for us to compute.

        A wait is spent in `meanwhile`, for as long as that returns True. Our parent may then have
        started us for it alone, without the lease.
        """
        lease = self.about(path)
        if meanwhile is not None and self._token and not lease.held():
            self._token = self.lease = None
            lease = self.about(path)
        if self._looked or self._nested:
            return False
        outcome = (
            Outcome.HELD if self._token else self._wait(self.claim(path, terms, lease), terms, meanwhile)
        )
        self._looked = outcome is not Outcome.DONE
        self.parted = self.parted or outcome is Outcome.UNLEASED
        if outcome is Outcome.HELD:
            self._terms, self._judged_at, lease.watch = terms, time.monotonic(), self._watch
        return not self._looked

    def _wait(self, claim: Claim, terms: Terms, meanwhile: Callable[[], bool] | None) -> Outcome:
        outcome = claim.poll()
        if outcome is not None or terms.state is None:
            return outcome or claim.wait(meanwhile)
        try:
            with tickets.ticket(claim.lease.target, claim.lease.token, terms.state) as stands:
                outcome = claim.wait(meanwhile, stands)
                if outcome is Outcome.HELD or stands():
                    return outcome
        except OSError as error:
            claim.lease.warn("keep", error)
        return Outcome.UNLEASED

    def _watch(self) -> None:
        """Stop computing for others once it has changed this process.

        The heartbeat's thread calls this too.
        """
        terms, lease = self._terms, self.lease
        if terms is not None and lease is not None and terms.disturbed():
            self._terms = None
            lease.release()  # First, so that whoever has seen it held has a ticket that we then see.
            self._judge(lease)

    def _judge(self, lease: Lease, again: bool = True) -> None:
        """Send off each waiter for whom loading our result would not equal computing it."""
        try:
            terms, deadline = self._terms, time.monotonic() + _PENDING_SECONDS
            waiting = tickets.states(lease.target)
            while again and terms and tickets.PENDING in waiting.values() and time.monotonic() < deadline:
                time.sleep(0.005)
                waiting = tickets.states(lease.target)
            if not again:
                waiting = {p: s for p, s in waiting.items() if p not in self._judged and s != tickets.PENDING}
            ours = terms.state() if waiting and terms and terms.state else None
            for path in (path for path, state in waiting.items() if state != ours):
                tickets.revoke(path)
                self.parted = True
            self._judged.update(waiting)
        except OSError as error:
            lease.warn("keep", error)

    def advance(self, writes: bool = False) -> None:
        """Some rows are done. With `writes`, they go elsewhere than to a temporary file of ours."""
        if self.lease is not None:
            self.lease.progress += 1
            if not (self.temporary or writes):  # The function returns nothing, so nobody need wait.
                self.lease.release()
            elif self._terms and self._terms.state and time.monotonic() - self._judged_at > _TICKET_SECONDS:
                self._judge(self.lease, again=False)
                self._judged_at = time.monotonic()

    def create(self, make: Callable[..., Any], folder: str) -> Any:
        """Call ``make(prefix)`` for a temporary file that a successor will clear away if we die."""
        try:
            file = make(os.path.basename(self.lease.scratch) if self.lease else "tmp")
        except OSError as error:
            if error.errno in files.UNWRITABLE:
                raise files.unwritable(error, f"a cache file in {folder}") from error
            raise
        # `tempfile` may give a wrong name for the file that it has made, if ".." follows a link.
        self.temporary += [file.name, os.path.join(folder or "", os.path.basename(file.name))]
        return file

    def publish(self, source: str, path: str) -> None:
        lease = self.about(path)
        self._watch()
        terms = self._terms
        if (
            terms is None and not self._nested and not lease.held()
        ):  # Take turns with the others that publish.
            self._turn = self._turn or self._traced(Lease(_filenames.turn(lease.target), self._timing))
            if not self._turn.held():
                Claim(self._turn, None, impatient=True).wait()
        with suppress(OSError):  # Now, since others may open it the moment that it appears.
            os.chmod(source, 0o666 & ~processes.umask())
        self._judge(lease)

        def replaces() -> bool:
            """Whoever has lost the lease yields to a successor's result."""
            return terms is None or lease.held() or not (is_whole(path) and terms.accepts(path))

        files.publish_file(source, path, replaces)
