"""Producing a folder or file once: under a lease, out of sight, and published whole."""

from __future__ import annotations

import os
import time
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Callable, Iterator, TypeVar

from hfpatch import _filenames
from hfpatch._faults import suppress
from hfpatch._host import mounts
from hfpatch._log import log
from hfpatch._sharing.leases import files
from hfpatch._sharing.leases.claim import WHILE_ALIVE, WHILE_RUNNING, Claim, Outcome
from hfpatch._sharing.leases.holder import Timing
from hfpatch._sharing.leases.lease import Lease

T = TypeVar("T")

_DISPLACEMENTS = 3  # After so many, something other than a successor is deleting the lease.


class Displaced(Exception):
    """This process was taken for dead, and another is producing the result."""

    def __init__(self, target: str, seconds: float) -> None:
        super().__init__(f"another process took over {target} while this one was silent")
        self.seconds = seconds


class Produced(Exception):
    """Leaves the producing code, once another process turns out to have produced `target`."""

    def __init__(self, target: str) -> None:
        self.target = target


class Build:
    """The holder's work on a target. It is written to `staging`, which is this holder's alone."""

    def __init__(self, lease: Lease, leased: bool, error: OSError | None) -> None:
        self.lease = lease
        self.staging = _filenames.staging(lease.scratch)
        self._leased = leased
        # Where a lease cannot be kept, renaming may not work either, so the work is done as stock does it.
        self.staged = leased or (error is not None and error.errno in files.FULL)
        self._began = time.monotonic()

    def check(self) -> None:
        """Raise if the lease is lost. Call it just before publishing."""
        if self._leased and not self.lease.held() and not self.lease.was_given_up:
            raise Displaced(self.lease.target, time.monotonic() - self._began)

    def publish(self) -> None:
        files.sync(self.staging)
        self.check()
        files.publish_tree(self.staging, self.lease.target)


@dataclass
class Attempt:
    reuse: bool = True  # a result that is there will do
    patience: float = 0.0  # lengthens the lease time
    displacements: int = 0
    build: Build | None = None

    @contextmanager
    def exclusive(
        self, target: str, done: Callable[[], bool] | None, timing: Timing, lease_is_optional: bool = False
    ) -> Iterator[Build]:
        """Wait for as long as a holder lives. Raise `Produced` if `target` is done by then.

        With `lease_is_optional`, go on without the lease once its holder is found suspended. Such a holder
        also gives its lease up when a signal handler interrupts it.
        """
        lease = Lease(target, timing, patience=self.patience)
        lease.holder.sweeps_silent = True  # A half-built output can be as large as the dataset.
        lease.is_optional = lease_is_optional
        claim = Claim(
            lease, done if self.reuse else None, WHILE_RUNNING if lease_is_optional else WHILE_ALIVE
        )
        outcome = claim.wait() if self.displacements < _DISPLACEMENTS else Outcome.UNLEASED
        if outcome is Outcome.DONE:
            raise Produced(target)
        build = self.build = Build(lease, outcome is Outcome.HELD, claim.error)
        build.staged = build.staged or (lease_is_optional and lease.holder.present)
        try:
            yield build
        except Exception as error:
            build.check()  # A successor sweeps our files away, which can fail us in any number of ways.
            if (
                claim.error
                and isinstance(error, OSError)
                and error.errno == claim.error.errno
                and error.errno in files.UNWRITABLE
            ):
                raise files.unwritable(error, lease.target) from error
            files.raise_if_full(error, lease.target)
            raise
        finally:
            files.remove(build.staging)
            lease.release()


def make_new(folder: str, produce: Callable[[str], None], last: str) -> bool:
    """With no lease, make `folder` and have ``produce(staging)`` make its files. The file `last` comes last.

    False if the folder holds files already, or if this cannot be done here. Nothing has changed then.
    """
    if mounts.object_store(folder):
        return False
    is_new = not os.path.isdir(folder)
    try:
        with suppress(FileExistsError):  # Another rank may be doing the same.
            os.mkdir(folder)
        if not all(name.startswith(_filenames.SCRATCH) for name in os.listdir(folder)):
            return False
    except OSError:
        return False
    # Inside it, since a job that lists the folder above must find nothing there that stock would not leave.
    staging = _filenames.staging(_filenames.scratch(os.path.join(folder, last), os.urandom(8).hex()))
    try:
        produce(staging)
        for name in sorted(os.listdir(staging), key=lambda name: name == last):
            source = os.path.join(staging, name)
            destination = os.path.join(folder, name)
            # No link is made, since another saver would take a file with two names for the user's own.
            if os.path.lexists(destination):
                files.publish_file(source, destination)
            else:
                os.rename(source, destination)
    except BaseException as error:
        files.remove(staging)
        if is_new:
            with suppress(OSError):
                os.rmdir(folder)
        if not isinstance(error, OSError) or error.errno is None:  # such as a signal handler's timeout
            raise
        return False
    with suppress(OSError):
        os.rmdir(staging)
    return True


def until_kept(produce: Callable[[], T], current: ContextVar[Attempt | None], reuse: bool = True) -> T:
    """Call `produce`, which finds its attempt in `current`, and again whenever it is displaced."""
    attempt = Attempt(reuse)
    token = current.set(attempt)
    try:
        while True:
            try:
                return produce()
            except Displaced as displaced:
                # What kept us silent may do the same to the successor. The two must not alternate for ever.
                attempt.patience = 2 * displaced.seconds
                attempt.displacements += 1
                then = (
                    "Waiting for it instead"
                    if attempt.displacements < _DISPLACEMENTS
                    else "Going on without a lease"
                )
                log.warning("%s. %s.", displaced, then)
    finally:
        current.reset(token)
