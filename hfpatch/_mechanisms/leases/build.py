"""Producing a folder or file once: under a lease, out of sight, and published whole."""

from __future__ import annotations

import logging
import time
from contextlib import contextmanager
from typing import Callable, Iterator, TypeVar

from hfpatch._mechanisms.leases import files
from hfpatch._mechanisms.leases.claim import Claim, Outcome
from hfpatch._mechanisms.leases.lease import Lease, Timing

log = logging.getLogger("hfpatch")

T = TypeVar("T")


class Displaced(Exception):
    """This process was taken for dead, and another is producing the result."""

    def __init__(self, target: str, seconds: float) -> None:
        super().__init__(f"another process took over {target} while this one was silent")
        self.seconds = seconds


class Build:
    """One attempt at producing `target`. It is written to `staging`, which is this attempt's alone."""

    def __init__(self, lease: Lease, leased: bool) -> None:
        self.lease = lease
        self.staging = lease.scratch + ".incomplete"
        self._leased = leased
        self._began = time.monotonic()

    def check(self) -> None:
        """Raise if the lease is lost. Call it just before publishing."""
        if self._leased and not self.lease.held():
            raise Displaced(self.lease.target, time.monotonic() - self._began)

    def publish(self) -> None:
        self.check()
        files.publish_tree(self.staging, self.lease.target)


@contextmanager
def exclusive(
    target: str, done: Callable[[], bool] | None, timing: Timing, patience: float
) -> Iterator[Build | None]:
    """Wait for as long as a holder lives. Yield None if it has produced `target` by then."""
    lease = Lease(target, timing, patience=patience)
    lease.sweeps_silent = True  # A half-built output can be as large as the dataset.
    claim = Claim(lease, done)
    outcome = claim.wait()
    if outcome is Outcome.DONE:
        yield None
        return
    build = Build(lease, leased=outcome is Outcome.HELD)
    try:
        yield build
    except Exception as error:
        build.check()  # A successor sweeps our files away, which can fail us in any number of ways.
        if claim.error is not None and isinstance(error, OSError) and error.errno == claim.error.errno:
            raise files.unwritable(error, lease.target) from error
        files.raise_if_full(error, lease.target)
        raise
    finally:
        files.remove(build.staging)
        lease.release()


def until_kept(attempt: Callable[[float], T]) -> T:
    """Call ``attempt(patience)`` again whenever it is displaced; it then finds its successor's result."""
    patience = 0.0
    while True:
        try:
            return attempt(patience)
        except Displaced as displaced:
            # What kept us silent may do the same to the successor, and the two must not take turns for ever.
            patience = 2 * displaced.seconds
            log.warning("%s. Waiting for it instead.", displaced)
