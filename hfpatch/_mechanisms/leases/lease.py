"""The lease on one path: atomic creation, an owner record, a heartbeat, and takeover.

A lease is a folder that holds one file, named by its owner's random token. It is taken by
renaming a prepared folder into place, which succeeds only where there is none or an empty one.
It is freed, by its owner or by a waiter, by deleting that file *by name*. So of any number of
waiters one wins, and nobody can free a successor's lease by mistake.
docs/shared-filesystems.md describes the format, which other hfpatch releases also read.
"""

from __future__ import annotations

import errno
import json
import os
import re
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Callable, Iterator, Protocol

from hfpatch import _filenames
from hfpatch._log import warn_once
from hfpatch._mechanisms.host import mounts, processes
from hfpatch._mechanisms.host.backoff import Backoff
from hfpatch._mechanisms.leases import files, heartbeat, pulse

FORMAT = 1
_RECORD_BYTES = 1024  # Fixed, since a client may cache a file's size for longer than its content.
_LONGEST_PAUSE = 10.0
_OCCUPIED = (errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR)
_RACED = (errno.ENOENT, errno.ESTALE)

_stuck: set[Lease] = set()  # released, but their records could not be deleted yet
_made: set[str] = set()  # folders that were made for leases, and go with the last one if they stay empty


class Timing(Protocol):
    @property
    def lease_seconds(self) -> float: ...

    @property
    def stall_seconds(self) -> float: ...


class _Unchanged:
    """For how long a value has been seen not to change, by this host's monotonic clock alone."""

    def __init__(self) -> None:
        self._value: object = None
        self._looked = self._seconds = 0.0

    def observe(self, value: object, limit: float) -> float:
        now = time.monotonic()
        # One gap never suffices: if the whole job was suspended, the holder could not write either.
        self._seconds = self._seconds + min(now - self._looked, limit / 2) if value == self._value else 0.0
        self._value, self._looked = value, now
        return self._seconds


def backoff(timing: Timing) -> Backoff:
    """A waiter's pauses, which are short enough for it to time a holder's silence."""
    return Backoff(min(_LONGEST_PAUSE, timing.lease_seconds / 6))


class Lease:
    def __init__(self, target: str, timing: Timing, token: str | None = None, patience: float = 0.0) -> None:
        """`token` names a lease that our parent holds for us. `patience` lengthens the lease time."""
        self.target = files.locate(target)
        self.path = _filenames.lease(self.target)
        self.token = token or os.urandom(8).hex()
        self.scratch = _filenames.scratch(
            self.target, self.token
        )  # Paths that start with this go with the lease.
        self.progress = 0
        self.key: str | None = None  # what the holder is making, where one path can stand for several things
        self.watch: Callable[[], None] | None = None  # called in another thread, often, while it is held
        self.holder: dict[str, Any] = {}  # the record last seen in another's lease
        self.holders: set[str] = set()  # the tokens of all that were seen
        self.occupied = self.stalled = False
        self.suspect = False  # its holder has missed heartbeats, or is on its way to being stalled
        self._seen: list[str] = []  # the records that were there at the last look
        self._pulse: pulse.Pulse | None = None
        self._sign: object = None  # of the holder's pulse
        # A silent holder may yet wake, so its scratch files are deleted only if it can start over.
        self.sweeps_silent = False
        self.timing = timing
        self._seconds = max(timing.lease_seconds, patience)
        self.record = os.path.join(self.path, self.token)
        self._owner = os.getpid() if token else None
        self._identity: dict[str, Any] = {}
        self._beats = 0
        self._refused = False
        self._interval = min(self._seconds / 5, timing.stall_seconds / 5, 5.0)
        self._next_beat = 0.0
        self._silence, self._stillness = _Unchanged(), _Unchanged()

    def attempt(self) -> bool:
        """Try once, replacing a dead holder. Raises OSError if a lease cannot be kept here."""
        return not self.look(replace_dead=True) and self._create()

    def look(self, replace_dead: bool = False, again: bool = False) -> bool:
        """Whether someone else holds the lease. With `again`, whether the holder last seen still does."""
        began = time.monotonic()
        entries = self._seen if again else self._entries()
        raw = {entry: data for entry in entries if (data := files.read(entry)) is not None}
        records = {entry: _parse(data) for entry, data in raw.items()}
        self._seen, self.occupied = list(raw), False
        if records:
            self.holder = next((record for record in records.values() if record), {})
            self.holders.add(min(records))
            declared = self.holder.get("lease_seconds")
            limit = max(self._seconds, declared if isinstance(declared, (int, float)) else 0)
            # A slow answer means that the server was away, and the holder could not write either.
            quiet = self._silence.observe(raw if time.monotonic() - began < limit / 4 else object(), limit)
            moved = (min(records), self.holder.get("progress"))
            still = self._stillness.observe(moved, self.timing.stall_seconds) / self.timing.stall_seconds
            self.stalled, self.suspect = still >= 1, max(quiet / limit, still) > 1 / 3
            for entry, record in records.items():
                alive = _is_alive(os.path.basename(entry), record)
                if alive is None and quiet > limit / 3 and self._has_pulse(entry):
                    quiet = self._silence.observe(object(), limit)
                if replace_dead and (alive is False or (alive is None and quiet >= limit)):
                    self._evict(entry, certain=alive is False)
                else:
                    self.occupied = True
        return self.occupied

    def _entries(self) -> list[str]:
        if self.holders or self._refused:  # Or a client may go on listing a record that has gone.
            mounts.look_up_again(self.path)
            mounts.revalidate(self.path)
        try:
            return sorted(os.path.join(self.path, name) for name in os.listdir(self.path))
        except OSError as error:
            if error.errno not in files.MISSING:
                raise
            return [self.path] if error.errno == errno.ENOTDIR and os.path.isfile(self.path) else []

    def _has_pulse(self, entry: str) -> bool:
        sign = pulse.sign(_filenames.pulse(_filenames.scratch(self.target, os.path.basename(entry))))
        before, self._sign = self._sign, sign or self._sign
        return sign is not None and sign != before

    def held(self) -> bool:
        """Whether we hold it still. Only a record that is known to be gone has been taken from us."""
        try:
            # Twice, since a stale handle of an NFS client also reads as "gone".
            return self._owner == os.getpid() and any(files.read(self.record) is not None for _ in range(2))
        except OSError as error:
            self.warn("read", error)
            return True

    def release(self) -> None:
        if self._owner == os.getpid():  # A forked child has a copy of this object, not of the lease.
            self._owner = self.watch = None
            if self._pulse is not None:
                self._pulse.stop()
            self._remove()

    def _remove(self) -> None:
        try:
            with _unless_gone():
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
        for folder in sorted(_made, reverse=True) if not heartbeat.held else ():
            _made.discard(folder)
            with suppress(OSError):
                os.rmdir(folder)

    def tick(self) -> None:
        if (watch := self.watch) is not None:
            watch()
        if time.monotonic() >= self._next_beat - heartbeat.TICK_SECONDS / 2:
            self._next_beat = time.monotonic() + self._interval
            if self in _stuck:
                self._remove()
            elif self._owner is not None:
                self.beat()
                if self._pulse is not None:
                    self._pulse.wind()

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
        """Once for a whole filesystem."""
        folder, mount = os.path.dirname(self.path), mounts.of(self.path)
        message = f"cannot {verb} a lease in {folder} ({error.strerror}), so ranks are not excluded there."
        warn_once(message, f"leases on {mount.point if mount else folder}")

    def _create(self) -> bool:
        self._identity = processes.identity()
        draft = _filenames.draft_lease(self.scratch)
        try:
            os.mkdir(draft)
        except FileNotFoundError:
            _made.update(str(folder) for folder in Path(draft).parents if not folder.exists())
            os.makedirs(draft)
        try:
            with open(os.path.join(draft, self.token), "wb", buffering=0) as file:
                file.write(self._encode())
            with suppress(OSError):
                os.chmod(file.name, 0o644)
            files.open_to_neighbours(draft)
            self._next_beat = time.monotonic() + self._interval
            heartbeat.held[self.token] = self
            os.rename(draft, self.path)
        except BaseException as error:
            files.remove(draft)
            # NFS reports a failure when it repeats a rename whose first reply was lost.
            if not isinstance(error, OSError) or not os.path.exists(self.record):
                self._remove()
                self._refused = True
                # CIFS reports a lost race as EACCES.
                if isinstance(error, OSError) and (error.errno in _OCCUPIED + _RACED or self.look()):
                    return False
                raise
        self._owner = os.getpid()
        self._pulse = pulse.Pulse(_filenames.pulse(self.scratch), self._interval)
        heartbeat.start(self._interval)
        return True

    def _evict(self, entry: str, certain: bool) -> None:
        if os.path.isdir(entry) and entry != self.path:  # not a record at all
            files.remove(entry)
            if os.path.lexists(entry):
                raise PermissionError(errno.EACCES, "cannot clear the lease", entry)
        else:
            with _unless_gone():  # Another was first.
                os.unlink(entry)
                if not certain:
                    who = processes.describe(self.holder)
                    warn_once(
                        f"{who} has been silent for HFPATCH_LEASE_SECONDS. Taking over {self.target}.", who
                    )
        token = os.path.basename(entry)
        if re.fullmatch("[0-9a-f]{16}", token):
            scratch = _filenames.scratch(self.target, token)
            files.sweep(scratch if certain or self.sweeps_silent else _filenames.pulse(scratch))

    def _encode(self) -> bytes:
        state = {"lease_seconds": self._seconds, "beat": self._beats, "progress": self.progress}
        key = {} if self.key is None else {"key": self.key}
        return json.dumps({"version": FORMAT, **self._identity, **state, **key}).encode().ljust(_RECORD_BYTES)


@contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (*files.MISSING, errno.EISDIR):
            raise


def _parse(data: bytes | None) -> dict[str, Any]:
    try:
        record = json.loads(data or b"")
    except (ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) else {}


def _is_alive(token: str, record: dict[str, Any]) -> bool | None:
    alive = processes.is_alive(record) if record.get("version") == FORMAT else None
    # A lease in our own name that we do not know was lost to an interrupt, or is from before an exec.
    return token in heartbeat.held if alive and record["pid"] == os.getpid() else alive
