"""Waiting for a result that one process should produce: who does it, and when to stop waiting."""

from __future__ import annotations

import enum
import errno
import os
from typing import Callable

from hfpatch import _journal
from hfpatch._log import log, warn_once
from hfpatch._mechanisms.host import mounts, processes
from hfpatch._mechanisms.host.backoff import Backoff
from hfpatch._mechanisms.leases.lease import Lease
from hfpatch._mechanisms.leases.lease import backoff as lease_backoff

_FULL_LOOKS = 10  # Every so many looks ask for the result too, which a process with no lease may have made.
_REFUSALS = 50  # in a row, each of which looked like a race that another process had just won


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
        insists: bool = False,
        result: str | None = None,
    ) -> None:
        """Without `done` this is only a turn. An `impatient` waiter leaves a holder that has stalled,
        or whose key is not its own. One that `insists` takes a lease even where it excludes only this host.
        """
        self.lease = lease
        self.error: OSError | None = None  # why no lease could be kept
        self.found = False  # the result is there
        self._looks = self._refusals = 0
        self._insists = insists
        self._done = done
        self._result = result or lease.target  # the path that `done` looks for
        self._impatient = impatient
        # Claims that share one report their waits as one.
        self._backoff = backoff or lease_backoff(lease.timing)

    def wait(
        self, meanwhile: Callable[[], bool] | None = None, worth_it: Callable[[], bool] = lambda: True
    ) -> Outcome:
        """`meanwhile` returns whether it found something to do, in place of a pause."""
        waited = 0.0
        while (outcome := self.poll()) is None and worth_it():
            if meanwhile is None or not meanwhile():
                waited += self._backoff.sleep()
        if waited:
            _journal.record("wait", seconds=waited, file=self.lease.target)
        return outcome or Outcome.UNLEASED

    def poll(self) -> Outcome | None:
        """Look once, without blocking. None means that someone else is at work."""
        try:
            return self._poll(self.lease)
        except OSError as error:
            self.error = error
            if self.lease.held():
                return Outcome.HELD
            self.lease.warn("keep", error)
            return Outcome.UNLEASED

    def _poll(self, lease: Lease) -> Outcome | None:
        self._looks += 1
        if self._looks == 1 and (store := mounts.object_store(lease.target)):
            error = OSError(errno.ENOTSUP, f"{store} does not rename atomically")
            if not self._insists:
                if self._is_done():
                    return Outcome.DONE
                raise error
            warn_once(f"{error.strerror}, so other hosts are not excluded from {lease.target}.", store)
        # While the same holder is there, one read of its record is all that a look takes.
        if not (
            lease.holder.present
            and self._looks % _FULL_LOOKS
            and lease.holder.look(replace_dead=True, again=True)
        ):
            if self._is_done():
                return Outcome.DONE
            if lease.attempt():
                if self._is_done():  # The last holder finished between our two looks.
                    lease.release()
                    return Outcome.DONE
                return Outcome.HELD
        self._refusals = 0 if lease.holder.present else self._refusals + 1
        if self._refusals > _REFUSALS:
            raise OSError(errno.EIO, "it cannot be taken, yet nobody holds it")
        if self._impatient and lease.holder.record.get("key", lease.key) != lease.key:
            return Outcome.UNLEASED
        if self._impatient and lease.holder.stalled:
            log.warning(
                "%s has made no progress on %s for HFPATCH_STALL_SECONDS, so this process goes on by itself.",
                processes.describe(lease.holder.record),
                lease.target,
            )
            return Outcome.UNLEASED
        # Two holders have left nothing behind. A function that returns nothing never will, and
        # queueing for it would run the ranks one after another.
        if self._impatient and self._done is not None and len(lease.holder.tokens) > 2:
            return Outcome.UNLEASED
        if self._backoff.report_due():
            report_wait(lease, self._backoff)
        return None

    def _is_done(self) -> bool:
        if self._done is None:
            return False
        mounts.revalidate(os.path.dirname(self._result))
        mounts.look_up_again(self._result)
        self.found = self._done()
        return self.found


def report_wait(lease: Lease, backoff: Backoff) -> None:
    holder = processes.describe(lease.holder.record)
    log.warning("waiting for %s to finish %s (%.0f s so far)", holder, lease.target, backoff.waited())
