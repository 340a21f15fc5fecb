"""Waiting for a result that one process should produce: who does it, and when to stop waiting."""

from __future__ import annotations

import enum
import errno
import os
from dataclasses import dataclass
from typing import Callable

from hfpatch import _journal
from hfpatch._faults import raise_if_from_signal_handler
from hfpatch._host import mounts, processes
from hfpatch._host.backoff import Backoff
from hfpatch._log import log, warn_once
from hfpatch._sharing.leases.lease import Lease
from hfpatch._sharing.leases.lease import backoff as lease_backoff

_FULL_LOOKS = 10  # Every so many looks ask for the result too, which a process with no lease may have made.
_NEAR_PAUSE = 0.25  # seconds
_REFUSALS = 50  # in a row, each of which looked like a race that another process had just won


class Outcome(enum.Enum):
    DONE = enum.auto()  # the result is there
    HELD = enum.auto()  # we hold the lease and must produce it
    UNLEASED = enum.auto()  # we must produce it without the lease


@dataclass(frozen=True)
class WaitPolicy:
    """When a waiter may stop waiting, and do the work without the lease."""

    # The holder has stalled, or its key is not ours, or two holders before it have left no result.
    leaves_unhelpful_holder: bool = False
    # The holder is on this host, and is suspended.
    leaves_suspended_holder: bool = False
    # The work must not run without the lease, so one is taken even where it excludes only this host.
    requires_lease: bool = False


WHILE_ALIVE = WaitPolicy()
WHILE_RUNNING = WaitPolicy(leaves_suspended_holder=True)
WHILE_USEFUL = WaitPolicy(leaves_unhelpful_holder=True, leaves_suspended_holder=True)
UNTIL_FREE = WaitPolicy(requires_lease=True)


class Claim:
    def __init__(
        self,
        lease: Lease,
        done: Callable[[], bool] | None,
        policy: WaitPolicy = WHILE_ALIVE,
        backoff: Backoff | None = None,
        result: str | None = None,
    ) -> None:
        """`done` says whether the result is there. Without it, a claim is a plain lock."""
        self.lease = lease
        self.error: OSError | None = None  # why no lease could be kept
        self.outcome: Outcome | None = None  # of the last look
        self.reason = ""  # why the outcome is UNLEASED
        self._waited = 0.0
        self._looks = self._refusals = 0
        self._policy = policy
        self._done = done
        self._result = result or lease.target  # the path that `done` looks for
        # Claims that share a backoff report their waits as one.
        self._backoff = backoff or lease_backoff(lease.timing)

    def wait(self) -> Outcome:
        while (outcome := self.poll()) is None:
            self.pause()
        return outcome

    def pause(self) -> None:
        self._waited += self._backoff.sleep(self.longest_pause())

    def longest_pause(self) -> float:
        """The holder of a transform waits for its waiters to wake, so the few on its host look often."""
        is_near = self.lease.key is not None and self.lease.holder.is_on_this_host()
        return min(_NEAR_PAUSE, self._backoff.longest) if is_near else self._backoff.longest

    def poll(self) -> Outcome | None:
        """Look once, without blocking. None means that someone else is at work."""
        try:
            self.outcome = self._poll(self.lease)
        except OSError as error:
            raise_if_from_signal_handler(error)  # A `TimeoutError` is an `OSError`.
            self.error = error
            self.outcome = Outcome.HELD if self.lease.held() else Outcome.UNLEASED
            if self.outcome is Outcome.UNLEASED:
                self.lease.warn("keep", error)
                self.reason = f"no lease can be kept beside {self.lease.target} ({error.strerror})"
        if self.outcome is not None and self._waited:
            _journal.record("wait", seconds=self._waited, file=self.lease.target)
            self._waited = 0.0
        return self.outcome

    def _poll(self, lease: Lease) -> Outcome | None:
        self._looks += 1
        if self._looks == 1 and (store := mounts.object_store(lease.target)):
            error = OSError(errno.ENOTSUP, f"{store} does not rename atomically")
            if not self._policy.requires_lease:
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
        if lease.has_interrupted_its_holder() and not self._policy.requires_lease:
            self.reason = "it has interrupted the call that holds the lease"
            return Outcome.UNLEASED
        if processes.is_starting_worker() and not self._policy.requires_lease:
            self.reason = "it is a worker that is starting, and the holder may be waiting for it"
            return Outcome.UNLEASED
        if self._policy.leaves_suspended_holder and lease.holder.is_suspended():
            self.reason = f"{processes.describe(lease.holder.record)} is suspended"
            log.warning("%s, so this process goes on.", self.reason)
            return Outcome.UNLEASED
        if self._policy.leaves_unhelpful_holder and (reason := self._reason_to_leave(lease)):
            self.reason = reason
            return Outcome.UNLEASED
        if self._backoff.report_due():
            report_wait(lease, self._backoff)
        return None

    def _reason_to_leave(self, lease: Lease) -> str | None:
        holder = processes.describe(lease.holder.record)
        if lease.holder.present and lease.holder.has_other_key(lease.key):
            return f"{holder} is computing something else under this name"
        if lease.holder.stalled:
            reason = f"{holder} has made no progress on {lease.target} for HFPATCH_STALL_SECONDS"
            log.warning("%s, so this process goes on by itself.", reason)
            return reason
        # Queueing for a function that every holder gives up on would run the ranks one after another.
        if self._done is not None and len(lease.holder.tokens) > 2:
            return "two other processes have computed it and left no result that this one can load"
        return None

    def _is_done(self) -> bool:
        if self._done is None:
            return False
        mounts.revalidate(os.path.dirname(self._result))
        mounts.look_up_again(self._result)
        return self._done()


def report_wait(lease: Lease, backoff: Backoff) -> None:
    holder = processes.describe(lease.holder.record)
    file = os.path.join(os.path.dirname(lease.target), lease.label)
    log.warning("waiting for %s to finish %s (%.0f s so far)", holder, file, backoff.waited())
