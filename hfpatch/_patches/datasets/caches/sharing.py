"""Decides whether a call may load a result that another process is computing, or hand its own on.

Two processes share only if `work.py` gives them the same complete name for the work. A function that
runs in the rank's own process must also leave that name, the global random generators and the count of
collectives as they were. Otherwise each computes, as on stock, and `reason` says why.
"""

from __future__ import annotations

import functools
import os
import sys
import time
from typing import Any, Callable, ContextManager

from hfpatch import _decisions, _faults
from hfpatch._engine import gates
from hfpatch._engine.settings import Settings
from hfpatch._mechanisms.host import processes
from hfpatch._mechanisms.leases import pieces
from hfpatch._mechanisms.leases.cache_file import CacheFile, Work, is_reusable
from hfpatch._mechanisms.leases.claim import Claim, Outcome
from hfpatch._mechanisms.leases.lease import Lease
from hfpatch._mechanisms.leases.waiting_room import WaitingRoom
from hfpatch._mechanisms.ranks import process_group
from hfpatch._mechanisms.snapshots import libraries
from hfpatch._mechanisms.snapshots.libraries import Unknown
from hfpatch._mechanisms.workers import child
from hfpatch._patches.datasets import ARROW
from hfpatch._patches.datasets.caches import work
from hfpatch._patches.datasets.caches.stock_hashes import StockHashes

_INDEX_FILES = ("indices_cache_file_name", "train_indices_cache_file_name", "test_indices_cache_file_name")
_RETURNS_NOTHING = "the function returns nothing"
_LOOK_SECONDS = 0.5  # between a holder's looks for a first waiter
_CHECKS_APART = 20  # times the length of a check; they also come at doubling intervals


class Sharing:
    """Of one call. A worker gets a copy, with its rank's decision in it."""

    def __init__(self, arguments: dict[str, Any], settings: Settings, hashes: StockHashes) -> None:
        self.settings, self.hashes = settings, hashes
        # Why it is not shared.
        self.reason = _refusal_to_write(arguments) or _refusal_by_arguments(arguments, settings)
        hashes.keeps_memos = self.reason is None
        self.work: Work | None = None  # set once it has been found fit to share
        self.missed: list[str] = []  # the files that were not in the cache
        self.is_trivial = False  # computing it costs less than a lease would
        self._arguments = arguments
        self._room: WaitingRoom | None = None
        self._has_peers = False  # it has a ticket, or has handed its result to processes that have
        self._has_workers = False
        self._is_room_open = False  # with a live process in it, when stock first looked in the cache
        self._own_key = os.urandom(16).hex()  # of rows that no other process may take for its own
        self._folder = ""  # of the cache files
        self._input: work.Parts = {}
        self._parts: work.Parts = {}
        self._generators: dict[str, object] | None = None  # set while the function runs in this process
        self._began = time.monotonic()
        self._next_look = self._began + _LOOK_SECONDS
        self._held_up = 0.0  # the seconds for which peers have waited in vain

    def __getstate__(self) -> dict[str, object]:
        return {
            **vars(self),
            "_arguments": {},
            "hashes": StockHashes(),
            "_input": {},
            "_parts": {},
            "missed": [],
        }

    @property
    def key(self) -> str:
        return self.work.key if self.work is not None else self._own_key

    @property
    def shared(self) -> Work | None:
        return self.work if self.reason is None else None

    @property
    def reads_cache(self) -> bool:
        reuse = self._arguments.get("load_from_cache_file")
        return bool(sys.modules[ARROW].is_caching_enabled() if reuse is None else reuse)

    def or_stock(self, step: str, *passes: type[Exception]) -> ContextManager[None]:
        return _faults.or_stock(step, self.refuse, passes)

    def refuse(self, reason: str) -> None:
        self.reason = self.reason or reason

    def room(self, path: str) -> WaitingRoom:
        """It is named after the first file that stock looks for, which is the same in every process."""
        if self._room is None:
            self._room = WaitingRoom(path, self.settings)
            self._is_room_open = bool(self._arguments.get("num_proc")) and self._room.is_occupied()
        return self._room

    def file(self, path: str, token: str | None = None) -> CacheFile:
        """`token` names a lease that this worker's rank holds for it."""
        return CacheFile(Lease(path, self.settings, token), self.room(path), child.report_scratch)

    # Before computing

    def is_cached(self, path: str) -> bool:
        """Our workers finish a map's shards one after another, where stock's finish them at about one time.

        So a shard of a map that is still running, with other work than ours, is no cache yet.
        """
        room = self.room(path)
        if not is_reusable(path):
            return False
        if self._is_room_open and (receipt := room.receipt(path)) is not None:
            self.decide(path)
            return receipt == self.key
        return True

    def was_there_at_first(self, path: str) -> bool:
        """Whether a file that this call has not missed is older than the call."""
        age = time.monotonic() - self._began
        return path not in self.missed and os.path.exists(path) and os.path.getctime(path) < time.time() - age

    def decide(self, path: str) -> None:
        """Take the snapshot, unless that is done or there is no need. `path` is one of the files."""
        if self.reason is None and self.work is None:
            with self.or_stock("take the snapshot of the function"):
                try:
                    self._folder = os.path.dirname(os.path.abspath(path))
                    self._input = work.of_input(self._arguments, self._folder)
                    self._parts = self._snapshot()
                    self.work = work.named(self._parts)
                except Unknown as reason:
                    self.refuse(str(reason))
        self.hashes.memos.clear()

    def note_missing(self, paths: list[str]) -> None:
        self.missed += paths
        if not self.reads_cache:  # Pieces that a killed job has left are a cache too.
            for path in paths:
                pieces.discard(path)

    def _snapshot(self) -> work.Parts:
        return {**self._input, **work.of_function(self._arguments, self.hashes, self._folder)}

    def enter_room_for_workers(self, path: str) -> None:
        """With workers, a rank is there from the start, so that all its shards get a receipt."""
        if not self._has_workers and _refusal_to_write(self._arguments) is None:
            self._has_workers = True
            self._enter_room(path)

    def _enter_room(self, path: str) -> None:
        try:
            self.room(path).enter(self.key)
            self._has_peers = True
        except OSError as error:
            self.refuse(f"it cannot wait beside {path} ({error.strerror})")

    def find(self, file: CacheFile, in_worker: bool, meanwhile: Callable[[], bool] | None = None) -> bool:
        """True once another process has computed `file` for us, and False if it is ours to compute.

        A wait is spent in `meanwhile`, for as long as that finds something to do.
        """
        claim, path = None, file.lease.target
        if self.shared is not None:
            with self.or_stock("claim the cache file"):
                if not in_worker and "function" in self._arguments:
                    self._generators = _global_state()
                claim = file.claim(self.shared)
        while claim is not None and not file.lease.is_taken() and self.reason is None:
            with self.or_stock("wait for another process"):
                self.note_look(claim, outcome := claim.poll())
                # Even a process that goes on alone leaves a ticket, so that the holder locks to publish.
                if claim.lease.holder.present and not self._has_peers:
                    self._enter_room(path)
                if outcome is Outcome.DONE:
                    _decisions.fired("cache-lock", "it loaded a file that another process was computing")
                    return True
            if claim.outcome is None and self.reason is None and not (meanwhile and meanwhile()):
                claim.pause()
        if self._generators is not None and file.lease.is_taken():
            # A collective in the function would wait for our waiters, so the heartbeat's thread checks too.
            file.lease.watch = functools.partial(self.check, file, thoroughly=False)
        return False

    def watch_without_lease(self) -> None:
        """So that `check` can tell afterwards what a function that runs in this process has changed."""
        with self.or_stock("note the state of the process"):
            self._generators = self._generators or _global_state()

    def note_look(self, claim: Claim, outcome: Outcome | None) -> None:
        holder = claim.lease.holder
        self.show_life()
        has_lost_holder = outcome is not Outcome.DONE and len(holder.tokens) > (1 if outcome is None else 0)
        if has_lost_holder and self.room(claim.lease.target).is_declined(self.key):
            self.refuse("another process has run the function, and found that it cannot be shared")
            claim.lease.release()
        elif outcome is Outcome.UNLEASED and holder.has_other_key(self.key):
            other = processes.describe(holder.record)
            if isinstance(outline := holder.record.get("outline"), str):
                self.refuse(f"{other} differs from this process in {work.difference(self._parts, outline)}")
            self.refuse(f"{other} runs an older hfpatch, which takes no snapshot")
        elif outcome is Outcome.UNLEASED:
            self.refuse(claim.reason)

    def show_life(self) -> None:
        if self._room is not None:
            self._room.show_life()

    # While computing

    def note_progress(self, file: CacheFile, has_written: bool) -> None:
        file.lease.progress += 1
        if has_written:
            file.guard()  # It may have given up its lease.
        if not has_written:
            self._stop_sharing(file, _RETURNS_NOTHING)
        elif self._generators is not None and time.monotonic() > self._next_look:
            self._next_look = time.monotonic() + _LOOK_SECONDS
            with self.or_stock("look for waiters"):
                if self._has_waiters(file):  # They should not wait to the end, only to be refused then.
                    began = time.monotonic()
                    self.check(file)
                    now = time.monotonic()
                    self._next_look = now + max(now - self._began, _CHECKS_APART * (now - began))

    def check(self, file: CacheFile | None, thoroughly: bool = True) -> bool:
        """Whether the function has left this process as it was, so that its rows can still be shared."""
        with self.or_stock("check what the function has changed"):
            self._watch_generators(file)
            if thoroughly and self._generators is not None and self.reason is None:
                self._compare_snapshots(file)
        return self.reason is None

    def _watch_generators(self, file: CacheFile | None) -> None:
        if self._generators is not None and self.reason is None:
            for what, state in _global_state().items():
                if state != self._generators[what]:
                    self._stop_sharing(file, f"the function has {what}")

    def _compare_snapshots(self, file: CacheFile | None) -> None:
        try:
            self.hashes.repeat()
        except Exception as error:  # Hashing runs the job's own pickling.
            _faults.raise_if_from_signal_handler(error)
            return self._stop_sharing(file, f"the function can no longer be hashed ({error!r})")
        try:
            after = self._snapshot()
        except Unknown as reason:
            return self._stop_sharing(file, f"once the function has run, {reason}")
        if changed := [name for name in {**self._parts, **after} if after.get(name) != self._parts.get(name)]:
            self._stop_sharing(file, f"the function has changed {work.listed(changed)}")

    def _stop_sharing(self, file: CacheFile | None, reason: str) -> None:
        if self.reason is None:
            self._held_up = time.monotonic() - self._began
            self.refuse(reason)
            if self._room is not None:
                self._room.decline(self.key)
        if file is not None:
            file.lease.release()

    def _has_waiters(self, file: CacheFile) -> bool:
        return self.shared is not None and self.room(file.lease.target).has_waiters(self.key)

    def publish(self, file: CacheFile, source: str, path: str) -> None:
        self.check(file, thoroughly=False)
        if path not in self.missed:
            self.missed.append(path)
        file.publish(source, path, self._own_key, locks=not (self.is_trivial and self.reason is None))
        if file.replaced_other_rows:
            self.refuse(f"another process has written other rows to {path}")

    def hand_over(self, file: CacheFile) -> None:
        """Once `file` is published, and before its lease is released."""
        with self.or_stock("hand the result to the waiters"):
            if self.work is not None and file.temporary and self._has_waiters(file) and self.check(file):
                self._has_peers = True
                file.vouch(self.work)

    # Afterwards

    def end(self, succeeded: bool) -> None:
        room = self._room
        if room is None or not (self._has_peers or self._held_up):
            return
        try:
            for path in self.missed if self._has_workers and succeeded else ():
                if self.reason is None and room.receipt(path) != self.key:
                    written = f"a worker or another process has computed {path} for itself"
                    self.refuse(written if os.path.exists(path) else _RETURNS_NOTHING)
            if succeeded and (self._held_up or self.reason is None):
                room.wait_for_peers(self.key, extra_seconds=1.5 * self._held_up)
        finally:
            room.leave(self.key, self._own_key)


def _refusal_to_write(arguments: dict[str, Any]) -> str | None:
    named, files = arguments.get("cache_file_name"), arguments["self"].cache_files
    if arguments.get("keep_in_memory") or not (named or files):
        return "its result is kept in memory"
    # Before 3.0 stock raises if the folder is missing. A lease would create it and hide that.
    beside = named or files[0]["filename"]
    if gates.loaded("datasets") < (3,) and not os.path.isdir(os.path.dirname(beside) or "."):
        return f"the folder of {beside} is missing"
    return None


def _refusal_by_arguments(arguments: dict[str, Any], settings: Settings) -> str | None:
    reuse = arguments.get("load_from_cache_file")
    if not settings.share:
        return "HFPATCH_SHARE is off"
    if reuse is None and not sys.modules[ARROW].is_caching_enabled():
        return "caching is disabled"
    if reuse is not None and not reuse:
        return "load_from_cache_file is False"
    if arguments.get("generator") is not None:
        return "it draws from the caller's generator"
    for name in filter(arguments.get, _INDEX_FILES):
        return f"{name} says nothing of what is in that file"
    return None


def _global_state() -> dict[str, object]:
    """By what a function has done if the value changes."""
    generators = {"torch": None, **libraries.global_generators()}
    return {
        "drawn from the global generator of random": generators["random"],
        "drawn from the global generator of numpy": generators["numpy"],
        "imported torch or drawn from its global generator": generators["torch"],
        "begun a collective": process_group.collectives(),
    }
