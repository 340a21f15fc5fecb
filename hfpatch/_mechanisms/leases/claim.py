"""Waiting for a result that one process should produce: who does it, and when to stop waiting."""

from __future__ import annotations

import enum
from typing import Callable

from hfpatch._log import log
from hfpatch._mechanisms.host import processes
from hfpatch._mechanisms.host.backoff import Backoff
from hfpatch._mechanisms.leases import files
from hfpatch._mechanisms.leases.lease import Lease


class Outcome(enum.Enum):
    DONE = enum.auto()  # the result is there
    HELD = enum.auto()  # we hold the lease and must produce it
    UNLEASED = enum.auto()  # we must produce it without the lease


class Claim:
    def __init__(
        self,
        lease: Lease,
        done: Callable[[], bool] | None,
        impatient: bool = False,
        backoff: Backoff | None = None,
    ) -> None:
        """Without `done` this is only a turn. An `impatient` waiter leaves a holder that has stalled."""
        self.lease = lease
        self.error: OSError | None = None  # why no lease could be kept
        self.found = False  # the result is there
        self._done = done
        self._impatient = impatient
        self._backoff = backoff or Backoff()  # Claims that share one report their waits as one.

    def wait(self) -> Outcome:
        while (outcome := self.poll()) is None:
            self._backoff.sleep()
        return outcome

    def poll(self) -> Outcome | None:
        """Look once, without blocking. None means that someone else is at work."""
        lease = self.lease
        if self._is_done():
            return Outcome.DONE
        try:
            taken = lease.attempt()
        except OSError as error:
            log.info("cannot keep a lease for %s (%s)", lease.target, error)
            self.error = error
            return Outcome.UNLEASED
        if taken and self._is_done():  # The last holder finished between our two looks.
            lease.release()
            return Outcome.DONE
        if taken:
            return Outcome.HELD
        if self._impatient and lease.stalled:
            log.warning(
                "%s has made no progress on %s for HFPATCH_STALL_SECONDS, so this process goes on by itself.",
                processes.describe(lease.holder),
                lease.target,
            )
            return Outcome.UNLEASED
        # Two holders have left nothing behind. A function that returns nothing never will, and
        # queueing for it would run the ranks one after another.
        if self._impatient and self._done is not None and len(lease.holders) > 2:
            return Outcome.UNLEASED
        report_wait(lease, self._backoff)
        return None

    def _is_done(self) -> bool:
        if self._done is None:
            return False
        files.refresh(self.lease.target)
        self.found = self._done()
        return self.found


def report_wait(lease: Lease, backoff: Backoff) -> None:
    if backoff.report_due():
        holder = processes.describe(lease.holder)
        log.warning("waiting for %s to finish %s (%.0f s so far)", holder, lease.target, backoff.waited())
