"""The folder in which the processes of one transform meet. It is there only while they are.

Each of them leaves a *ticket*. Whoever publishes a file leaves a *receipt* that says what work the file
holds, and a waiter loads only a file whose receipt names its own work. In the end they leave together.
Otherwise the first to leave could finish its next transform while the others still sleep, and they
would take that result for an old cache. docs/formats.md describes the format.

hfpatch 0.2.0 leaves empty tickets. 0.1.0 neither makes nor reads waiting rooms, guards or turns, and its
waiters load any holder's file. Its leases and ours still exclude each other.
"""

from __future__ import annotations

import json
import os
import time
from typing import Iterator

from hfpatch import _filenames
from hfpatch._faults import suppress
from hfpatch._host import mounts, processes
from hfpatch._host.backoff import Backoff
from hfpatch._sharing.leases import files, holder, lease, rights
from hfpatch._sharing.leases.holder import Timing

_TRIES = 5  # to enter; the last process to leave takes the folder along, perhaps just then
_LEAVING_PAUSE = 0.1  # seconds
_WAKING_SECONDS = 2.5  # for a waiter to load the result once its pause is over, also on a busy node


class WaitingRoom:
    def __init__(self, target: str, timing: Timing) -> None:
        """`target` is the first file of the transform."""
        self.folder = _filenames.waiting_room(files.locate(target))
        self._timing = timing
        self._ticket: str | None = None
        self._made: list[str] = []  # the folders above ours that were missing
        self._began = self._shown = time.monotonic()

    def is_open(self) -> bool:
        mounts.refresh(self.folder)
        return os.path.isdir(self.folder)

    def is_occupied(self) -> bool:
        """Whether a live process has a ticket.

        A killed job leaves its tickets, and for another host only their age tells.
        """
        oldest = time.time() - self._timing.lease_seconds
        if not self.is_open():
            return False
        for ticket in self._tickets():
            with suppress(OSError):
                alive = processes.is_alive(holder.parse(files.read_or_stamp(ticket)))
                if alive or (alive is None and os.stat(ticket).st_mtime > oldest):
                    return True
        return False

    def enter(self, key: str) -> None:
        """`key` names our work. Raises OSError if no ticket can be left."""
        ticket = _filenames.ticket(self.folder, os.urandom(8).hex(), key)
        tries = 0
        while self._ticket is None:
            try:
                with suppress(FileExistsError):
                    self._made += files.make_folder(self.folder)
                rights.admit_writers(self.folder)
                _write(ticket, json.dumps({"version": holder.FORMAT, **processes.identity()}))
                self._ticket = ticket
            except OSError as error:
                tries += 1
                files.remove(ticket)  # A full disk leaves it empty.
                if error.errno not in files.MISSING or tries == _TRIES:
                    raise
                mounts.refresh(self.folder)

    def show_life(self) -> None:
        if self._ticket is not None and time.monotonic() - self._shown > self._timing.lease_seconds / 5:
            self._shown = time.monotonic()
            with suppress(OSError):
                os.utime(self._ticket)

    def has_waiters(self, key: str) -> bool:
        return self.is_open() and any(ticket.endswith(key) for ticket in self._tickets())

    def leave_receipt(self, path: str, key: str) -> None:
        """Does nothing if the room is not open, since then nobody is waiting."""
        receipt = _filenames.receipt(self.folder, path)
        with suppress(OSError):  # It may be another user's, which can be deleted but not written.
            os.unlink(receipt)
        with suppress(OSError):
            _write(receipt, key)

    def receipt(self, path: str) -> str | None:
        """The key of the work that the file at `path` holds, if its publisher has said."""
        receipt = _filenames.receipt(self.folder, path)
        mounts.refresh(receipt)
        return (files.read_or_stamp(receipt) or b"").decode(errors="replace") or None

    def decline(self, key: str) -> None:
        """Tell all who wait for the work `key` to compute it, or each would wait for the next in turn."""
        self.leave_receipt(f"declined {key}", key)

    def is_declined(self, key: str) -> bool:
        return self.receipt(f"declined {key}") == key

    def wait_for_peers(self, key: str, extra_seconds: float) -> None:
        """Give up our ticket, and wait until those with the same `key` have given up theirs.

        That takes no longer than a waiter's pause. A waiter that has to compute after all needs
        `extra_seconds` more.
        """
        self._give_up_ticket()
        pause = min((time.monotonic() - self._began) / 10, lease.backoff(self._timing).longest)
        backoff = Backoff(_LEAVING_PAUSE)
        limit = 1.25 * pause + _WAKING_SECONDS + extra_seconds
        while backoff.waited() < limit and self._has_live_ticket(key):
            backoff.sleep()

    def leave(self, *keys: str) -> None:
        """Take along the receipts with our `keys` that nobody can need. The last to leave takes them all."""
        self._give_up_ticket()
        if not self.is_open():
            return
        for ticket in filter(self._is_dead, list(self._tickets())):
            files.remove(ticket)
        tickets = list(self._tickets())
        unneeded = [key.encode() for key in keys if not any(ticket.endswith(key) for ticket in tickets)]
        for receipt in (path for path in list(self._entries()) if path.endswith(_filenames.RECEIPT)):
            if not tickets or (unneeded and files.read_or_stamp(receipt) in unneeded):
                files.remove(receipt)
        for folder in (self.folder, *self._made):
            with suppress(OSError):
                os.rmdir(folder)

    def _give_up_ticket(self) -> None:
        if self._ticket is not None:
            files.remove(self._ticket)
            self._ticket = None

    def _has_live_ticket(self, key: str) -> bool:
        mounts.revalidate(self.folder)
        return any(ticket.endswith(key) and not self._is_dead(ticket) for ticket in self._tickets())

    def _entries(self) -> Iterator[str]:
        with files.unless_gone(), os.scandir(self.folder) as entries:
            yield from (entry.path for entry in entries)

    def _tickets(self) -> Iterator[str]:
        return (path for path in self._entries() if not path.endswith(_filenames.RECEIPT))

    def _is_dead(self, ticket: str) -> bool:
        """Whether a ticket's process has gone.

        For another host, the ticket's time is compared with the folder's, which is that of the latest arrival
        or departure. Both are the file server's times.
        """
        try:
            alive = processes.is_alive(holder.parse(files.read_or_stamp(ticket)))
            if alive is not None:
                return not alive
            mounts.revalidate(ticket)
            return os.stat(self.folder).st_mtime - os.stat(ticket).st_mtime > self._timing.lease_seconds
        except OSError:
            return True


def _write(path: str, text: str) -> None:
    with open(path, "x", encoding="ascii") as file:
        file.write(text)
