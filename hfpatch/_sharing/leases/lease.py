"""The lease on one path: taking it, keeping its record alive, and releasing it.

A lease is a folder that holds one file, named by its owner's random token. It is taken by
renaming a prepared folder into place, which succeeds only where there is none or an empty one.
It is freed, by its owner or by a waiter, by deleting that file *by name*. So of any number of
waiters one wins, and nobody can free a successor's lease by mistake.
docs/formats.md describes the format, which other hfpatch releases also read.
"""

from __future__ import annotations

import errno
import json
import math
import os
import stat
import threading
import time
from typing import Any, Callable

from hfpatch import _filenames
from hfpatch._faults import raise_if_from_signal_handler, suppress
from hfpatch._host import mounts, processes
from hfpatch._host.activity import Activity
from hfpatch._host.backoff import Backoff
from hfpatch._host.interruption import Interruption
from hfpatch._log import warn_once
from hfpatch._sharing.leases import files, heartbeat, pulse, rights
from hfpatch._sharing.leases.holder import FORMAT, Holder, Timing

_RECORD_BYTES = 1024  # Fixed, since a client may cache a file's size for longer than its content.
_LABEL_CHARACTERS = 100
_LONGEST_PAUSE = 10.0
_OCCUPIED = (errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR)
_RACED = (errno.ENOENT, errno.ESTALE)

_stuck: set[Lease] = set()  # released, but their records could not be deleted yet
_made: set[str] = set()  # folders that were made for leases, and go with the last one if they stay empty


def backoff(timing: Timing) -> Backoff:
    """A waiter's pauses, which are short enough for it to time a holder's silence."""
    return Backoff(min(_LONGEST_PAUSE, timing.lease_seconds / 6))


class Lease:
    def __init__(self, target: str, timing: Timing, token: str | None = None, patience: float = 0.0) -> None:
        """`token` names a lease that our parent holds for us. `patience` lengthens the lease time."""
        self.target = files.locate(target)
        self.path = _filenames.lease(self.target)
        self.token = token or os.urandom(8).hex()
        self.record = os.path.join(self.path, self.token)
        self.scratch = _filenames.scratch(self.target, self.token)  # the prefix of our temporary files
        self.timing = timing
        self.progress = self._counted = self._effort = 0
        self._moved = time.monotonic()
        self._activity: Activity | None = None
        self.key: str | None = None  # what the holder is making, where one path can stand for several things
        self.outline = ""  # short digests of the parts of that work
        self.label = os.path.basename(self.target)  # the file that people know the work by
        self.watch: Callable[[], object] | None = None  # called in another thread, often, while it is held
        self._seconds = max(timing.lease_seconds, patience)
        self.holder = Holder(self.target, timing, self._seconds)
        self._owner = os.getpid() if token else None
        self._identity: dict[str, Any] = {}
        self._thread: int | None = None  # the thread that took the lease
        self.is_optional = False  # Its work is safe without it, so it is given up to a signal handler.
        self.was_given_up = False
        self._interruption: Interruption | None = None
        self._pulse: pulse.Pulse | None = None
        self._interval = min(self._seconds / 5, timing.stall_seconds / 5, 5.0)
        self._beats = 0
        self._next_beat = 0.0
        self._due: float | None = None  # when the heartbeat is to take it

    def attempt(self) -> bool:
        """Try once, replacing a dead holder. Raises OSError if a lease cannot be kept here."""
        return not self.holder.look(replace_dead=True) and self._create()

    def take_when_due(self, seconds: float) -> None:
        """The heartbeat tries once to take the lease after `seconds`, unless it is released first."""
        self._owner = None
        self._due = time.monotonic() + seconds
        if seconds:
            heartbeat.held[self.token] = self
            heartbeat.start(self._interval)
        else:
            self._take_if_due()

    def _take_if_due(self) -> None:
        if self._due is not None and time.monotonic() >= self._due:
            self._due = math.inf
            with suppress(OSError):
                if not mounts.object_store(self.target):
                    self.attempt()
            if self._due is None:  # Its own thread has released it meanwhile.
                self.release()

    def start_pulse(self) -> None:
        """Show life even while native code keeps the GIL. For work that must not be repeated."""
        try:
            self._pulse = pulse.Pulse(_filenames.pulse(self.scratch), self._interval)
        except OSError as error:
            warn_once(
                f"cannot start the pulse of a lease ({error}). Another host may take over while this "
                "process keeps the GIL for HFPATCH_LEASE_SECONDS.",
                "pulse",
            )

    def is_taken(self) -> bool:
        """Whether this process has taken the lease and not released it. `held` also asks the disk."""
        return self._owner == os.getpid()

    def has_interrupted_its_holder(self) -> bool:
        """Whether this very thread holds it in an outer call, as when a signal handler interrupts one."""
        others = (heartbeat.held.get(os.path.basename(record)) for record in self.holder.tokens)
        threads = [other._thread for other in others if isinstance(other, Lease) and other not in _stuck]
        return threading.get_ident() in threads

    def held(self) -> bool:
        """Whether we hold it still. Only a record that is known to be gone has been taken from us."""
        try:
            # Twice, since a stale handle of an NFS client also reads as "gone".
            return self.is_taken() and any(files.read(self.record) is not None for _ in range(2))
        except OSError as error:
            raise_if_from_signal_handler(error)
            self.warn("read", error)
            return True

    def release(self) -> None:
        if self._due is not None and not self.is_taken():
            heartbeat.held.pop(self.token, None)
        self._due = None
        if self.is_taken():  # A forked child has a copy of this object, not of the lease.
            self._owner = self.watch = None
            if self._pulse is not None:
                self._pulse.stop()
            self._remove()

    def _remove(self) -> None:
        try:
            with files.unless_gone():
                os.unlink(self.record)
        except OSError as error:
            # Waiters on this host would trust a record that names a live process for ever.
            self.warn("release", error)
            _stuck.add(self)
            with suppress(OSError):
                self._write(b"".ljust(_RECORD_BYTES))
            return
        _stuck.discard(self)
        heartbeat.held.pop(self.token, None)
        with suppress(OSError):
            os.rmdir(self.path)  # Fails, as it should, if a successor is in it.
        if heartbeat.held:
            return
        for folder in sorted(_made, reverse=True):
            _made.discard(folder)
            with suppress(OSError):
                os.rmdir(folder)

    def tick(self) -> None:
        self._take_if_due()
        if (watch := self.watch) is not None:
            watch()
        # The handler may do the same work, or wait for a process that waits for this lease.
        if self._interruption is not None and self.is_taken() and self._interruption.lasts():
            self.was_given_up = True
            self.release()
        if time.monotonic() >= self._next_beat - heartbeat.TICK_SECONDS / 2:
            self._next_beat = time.monotonic() + self._interval
            if self in _stuck:
                self._remove()
            elif self._owner is not None:
                self._note_effort()
                self.beat()

    def _note_effort(self) -> None:
        """One batch can take longer than waiters would wait. Computing it counts as progress."""
        if self.progress != self._counted:
            self._counted = self.progress
            self._activity = None
            self._moved = time.monotonic()
        elif self.key is not None and time.monotonic() - self._moved > self.timing.stall_seconds / 6:
            if self._activity is None:
                self._activity = Activity()
            elif self._activity.advanced(unknown=False):
                self._effort += 1

    def beat(self) -> None:
        self._beats += 1
        try:
            self._write(self._encode())
        except OSError as error:
            if error.errno not in files.MISSING:
                self.warn("renew", error)

    def _write(self, content: bytes) -> None:
        with open(self.record, "r+b", buffering=0) as file:  # never creates it
            file.write(content)

    def warn(self, verb: str, error: OSError) -> None:
        """Warn that a lease cannot be used, once for each filesystem."""
        folder = os.path.dirname(self.path)
        mount = mounts.of(self.path)
        message = f"cannot {verb} a lease in {folder} ({error.strerror}), so ranks are not excluded there."
        warn_once(message, f"leases on {mount.point if mount else folder}")

    def _create(self) -> bool:
        self._identity = {**processes.identity(), **processes.owner(), "since": int(time.time())}
        self._thread = threading.get_ident()
        self._interruption = Interruption() if self.is_optional else None
        draft = _filenames.draft_lease(self.scratch)
        with suppress(FileExistsError):  # Only we use this name. It can outlast a race that we have lost.
            _made.update(files.make_folder(draft))
        try:
            with open(os.path.join(draft, self.token), "wb", buffering=0) as file:
                file.write(self._encode())
            rights.admit_writers(draft, sticky=False)  # They must be able to delete a dead record.
            self._next_beat = time.monotonic() + self._interval
            heartbeat.held[self.token] = self
            self._put_in_place(draft)
        except BaseException as error:
            files.remove(draft)
            # NFS reports a failure when it repeats a rename whose first reply was lost.
            if not isinstance(error, OSError) or not os.path.exists(self.record):
                self._remove()
                self.holder.outdated = True
                # CIFS reports a lost race as EACCES.
                if isinstance(error, OSError) and (error.errno in _OCCUPIED + _RACED or self.holder.look()):
                    return False
                raise
        self._owner = os.getpid()
        heartbeat.start(self._interval)
        return True

    def _put_in_place(self, draft: str) -> None:
        try:
            os.rename(draft, self.path)
        except PermissionError as error:
            if error.errno != errno.EPERM or not os.stat(os.path.dirname(self.path)).st_mode & stat.S_ISVTX:
                raise
            # In a sticky folder, another user's lease cannot be replaced even when it is empty. So our record
            # goes into it. Two who do that at once cannot both find themselves alone.
            if not os.listdir(self.path):
                os.rename(os.path.join(draft, self.token), self.record)
                mounts.revalidate(self.path)
            if os.listdir(self.path) != [self.token]:
                files.remove(self.record)
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), self.path) from None
            files.remove(draft)

    def _encode(self) -> bytes:
        state = {
            "lease_seconds": self._seconds,
            "beat": self._beats,
            "progress": self.progress + self._effort,
        }
        key = {} if self.key is None else {"key": self.key, "outline": self.outline}
        if self.label != os.path.basename(self.target):
            key["file"] = self.label[:_LABEL_CHARACTERS].encode("ascii", "replace").decode()
        return json.dumps({"version": FORMAT, **self._identity, **state, **key}).encode().ljust(_RECORD_BYTES)
