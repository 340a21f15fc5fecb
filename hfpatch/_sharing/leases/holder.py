"""A lease as its waiters see it: who holds it, whether they are alive and moving, and evicting the dead."""

from __future__ import annotations

import errno
import json
import os
import re
import socket
import time
from typing import Any, Protocol

from hfpatch import _filenames, _journal
from hfpatch._host import mounts, processes
from hfpatch._log import warn_once
from hfpatch._sharing.leases import files, heartbeat, pulse

FORMAT = 1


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
        self._value = value
        self._looked = now
        return self._seconds


class Holder:
    """Whoever else holds the lease on `target`. They are dead after `seconds` of silence."""

    def __init__(self, target: str, timing: Timing, seconds: float) -> None:
        self.record: dict[str, Any] = {}  # as last seen
        self.tokens: set[str] = set()  # of all the holders that were seen
        self.present = self.stalled = False
        self.suspect = False  # it has missed heartbeats, or is on its way to being stalled
        self.outdated = False  # the lease has turned out to be held, when it was listed as free
        # A silent holder may yet wake, so its scratch files are deleted only if it can start over.
        self.sweeps_silent = False
        self.reports_takeover = True
        self._target = target
        self._path = _filenames.lease(target)
        self._timing, self._seconds = timing, seconds
        self._seen: list[str] = []  # the records that were there at the last look
        self._sign: object = None  # of its pulse
        self._silence, self._stillness = _Unchanged(), _Unchanged()

    def look(self, replace_dead: bool = False, again: bool = False) -> bool:
        """Whether someone else holds the lease. With `again`, whether the holder last seen still does."""
        began = time.monotonic()
        entries = self._seen if again else self._entries()
        raw = {entry: data for entry in entries if (data := files.read_or_stamp(entry)) is not None}
        records = {entry: parse(data) for entry, data in raw.items()}
        self._seen = list(raw)
        self.present = False
        if records:
            self.record = next((record for record in records.values() if record), {})
            self.tokens.add(min(records))
            declared = self.record.get("lease_seconds")
            limit = max(self._seconds, declared if isinstance(declared, (int, float)) else 0)
            # A slow answer means that the server was away, and the holder could not write either.
            quiet = self._silence.observe(raw if time.monotonic() - began < limit / 4 else object(), limit)
            moved = (min(records), self.record.get("progress"))
            still = self._stillness.observe(moved, self._timing.stall_seconds) / self._timing.stall_seconds
            self.stalled = still >= 1
            self.suspect = max(quiet / limit, still) > 1 / 3
            for entry, record in records.items():
                alive = is_alive(os.path.basename(entry), record)
                if alive is None and quiet > limit / 3 and self._has_pulse(entry):
                    quiet = self._silence.observe(object(), limit)
                if replace_dead and (alive is False or (alive is None and quiet >= limit)):
                    self._evict(entry, certain=alive is False)
                else:
                    self.present = True
        return self.present

    def is_on_this_host(self) -> bool:
        return self.record.get("host") == socket.gethostname()

    def is_suspended(self) -> bool:
        """Whether the holder is stopped. This can be known only on the holder's own host."""
        is_here = self.present and processes.is_alive(self.record)
        return bool(is_here and processes.is_suspended(self.record["pid"]))

    def has_other_key(self, key: str | None) -> bool:
        """A garbled record names no work, so it is waited out like a dead holder's.

        A holder whose record we may not read will write a result that we may not read either.
        """
        return files.PRIVATE in self.record or ("pid" in self.record and self.record.get("key") != key)

    def _entries(self) -> list[str]:
        if self.tokens or self.outdated:  # Or a client may go on listing a record that has gone.
            mounts.look_up_again(self._path)
            mounts.revalidate(self._path)
        try:
            return sorted(os.path.join(self._path, name) for name in os.listdir(self._path))
        except OSError as error:
            if error.errno not in files.MISSING:
                raise
            return [self._path] if error.errno == errno.ENOTDIR and os.path.isfile(self._path) else []

    def _has_pulse(self, entry: str) -> bool:
        sign = pulse.sign(_filenames.pulse(_filenames.scratch(self._target, os.path.basename(entry))))
        before = self._sign
        self._sign = sign or self._sign
        return sign is not None and sign != before

    def _evict(self, entry: str, certain: bool) -> None:
        if os.path.isdir(entry) and entry != self._path:  # not a record at all
            files.remove(entry)
            if os.path.lexists(entry):
                raise PermissionError(errno.EACCES, "cannot clear the lease", entry)
        else:
            with files.unless_gone():  # Another was first.
                os.unlink(entry)
                who = processes.describe(self.record)
                fate = "has died" if certain else "has been silent for HFPATCH_LEASE_SECONDS"
                if self.reports_takeover:
                    warn_once(f"{who} {fate}. Taking over {self._target}.", who)
                    _journal.record("takeover", file=self._target, holder=who, dead=certain)
        token = os.path.basename(entry)
        if re.fullmatch("[0-9a-f]{16}", token):
            scratch = _filenames.scratch(self._target, token)
            files.sweep(scratch if certain or self.sweeps_silent else _filenames.pulse(scratch))


def parse(data: bytes | None) -> dict[str, Any]:
    try:
        record = json.loads(data or b"")
    except (ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) else {}


def is_alive(token: str, record: dict[str, Any]) -> bool | None:
    alive = processes.is_alive(record) if record.get("version") == FORMAT else None
    # A lease in our own name that we do not know was lost to an interrupt, or is from before an exec.
    return token in heartbeat.held if alive and record["pid"] == os.getpid() else alive
