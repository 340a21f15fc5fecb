"""Decides whether a call may load a result that another process is computing, or hand its own on.

Two processes share only if their function is proven pure, or trusted, and `work.py` gives them one key.
The run must also leave that key as it was. Otherwise each computes, as on stock, and `reason` says why.
A proven `map` whose file stock names is leased and filed under its key, so its ranks need not agree on a
fingerprint. All else is leased under the file's name.

If a function first changes its state late in the run, a waiter has waited in vain and must still compute,
which can take it twice the time.
"""

from __future__ import annotations

import functools
import os
import sys
import time
from typing import TYPE_CHECKING, Any, Callable, ContextManager, Mapping

from hfpatch import _decisions, _faults, _filenames
from hfpatch._caches import process_state, tables, work
from hfpatch._caches.stock_hashes import StockHashes
from hfpatch._engine import gates
from hfpatch._engine.loading import find, is_applied
from hfpatch._engine.settings import Settings
from hfpatch._host import processes
from hfpatch._pools.workers import child
from hfpatch._sharing.leases import entries, pieces
from hfpatch._sharing.leases.cache_file import CacheFile, Work, is_reusable
from hfpatch._sharing.leases.claim import Claim, Outcome
from hfpatch._sharing.leases.lease import Lease
from hfpatch._sharing.leases.waiting_room import WaitingRoom
from hfpatch._sharing.proofs import proof
from hfpatch._sharing.proofs.evidence import Unproven
from hfpatch._stock import ARROW

if TYPE_CHECKING:
    from hfpatch._caches.reuse import Reuse

Shard = Mapping[str, Any]  # the arguments of stock's `_map_single`

_INDEX_FILES = ("indices_cache_file_name", "train_indices_cache_file_name", "test_indices_cache_file_name")
_RETURNS_NOTHING = "the function returns nothing"
_LOOK_SECONDS = 0.5  # between a holder's looks for a first waiter
_CHECKS_APART = 20  # times the length of a check; they also come at doubling intervals
_BUDGET_PER_ROW = 2  # microseconds more for the proof


class Sharing:
    """The decision on sharing for one call. A worker gets a copy, with its rank's decision in it."""

    def __init__(
        self, arguments: dict[str, Any], settings: Settings, hashes: StockHashes, is_map: bool
    ) -> None:
        self.settings, self.hashes = settings, hashes
        # Why the call is not shared, or None while it may be.
        self.reason = _refusal_to_write(arguments) or _refusal_by_arguments(arguments, settings)
        self.takes_leases = is_applied("cache-lock")  # Without it, results are only filed and reused.
        self.lacks_proof = False
        self.work: Work | None = None  # set once the call has been found fit to share
        self.reuse: Reuse | None = None  # set if the result is leased and filed under its key
        self.missed: list[str] = []  # the files that were not in the cache under stock's names
        self.reused: set[str] = set()  # the missed files that were found under the key
        self.is_trivial = False  # computing it costs less than a lease would
        self._arguments, self._is_map = arguments, is_map
        self._room: WaitingRoom | None = None  # of all who write files of these names
        self._meeting: WaitingRoom | None = None  # of all who have this work; without `reuse`, the same
        self._has_peers = False  # it has a ticket, or has handed its result to processes that have
        self._has_workers = False
        self._is_room_open = False  # A live process was in the room when stock first looked in the cache.
        self._own_key = os.urandom(16).hex()  # of rows that no other process may take for its own
        self._prove: Callable[[], proof.Proof] | None = None
        self._proof: proof.Proof | None = None
        self._others: work.Parts = {}  # the parts of the key that are not the function's
        self._input_versions: dict[str, tuple[int, ...]] = {}  # of the files that workers open
        self._targets: dict[int, str] = {}  # by number, of the shards that workers are to file
        self._runs_here = False  # The function runs in this very process.
        self._is_spoiled = False  # The function has changed something, so its rows are ours alone.
        self._state: dict[str, object] | None = None  # of this process, before a trusted function ran
        self._began = time.monotonic()
        self._next_look = self._began + _LOOK_SECONDS
        self._held_up = 0.0  # the seconds for which peers have waited in vain

    def __getstate__(self) -> dict[str, object]:
        of_rank: dict[str, object] = {
            "_arguments": {},
            "_prove": None,
            "_proof": None,
            "_others": {},
            "_targets": {},
            "missed": [],
        }
        return {**vars(self), **of_rank, "hashes": StockHashes()}

    @property
    def key(self) -> str:
        return self.work.key if self.work is not None else self._own_key

    @property
    def shared(self) -> Work | None:
        return self.work if self.reason is None else None

    @property
    def reads_cache(self) -> bool:
        reuse = self._arguments.get("load_from_cache_file")
        return _is_caching() if reuse is None else bool(reuse)

    def or_stock(self, step: str, *passes: type[Exception]) -> ContextManager[None]:
        return _faults.or_stock(step, self._fail, passes)

    def _fail(self, problem: str) -> None:
        self._is_spoiled = True
        self.refuse(problem)

    def refuse(self, reason: str) -> None:
        self.reason = self.reason or reason

    def room(self, path: str) -> WaitingRoom:
        """The call's waiting room.

        It is named after the first file that stock looks for, which is the same in every process.
        """
        if self._room is None:
            self._room = WaitingRoom(path, self.settings)
            self._is_room_open = bool(self._arguments.get("num_proc")) and self._room.is_occupied()
        return self._room

    def target(self, path: str, shard: Shard | None) -> str:
        """The path that is leased for the file `path`."""
        return path if self.reuse is None else self.reuse.target(shard)

    def file(self, path: str, shard: Shard | None = None, token: str | None = None) -> CacheFile:
        """`token` names a lease that this worker's rank holds for it."""
        target = self.target(path, shard)
        fetch = None if self.reuse is None else functools.partial(self._fetch, target, path)
        return CacheFile(
            Lease(target, self.settings, token), self.room(path), child.report_scratch, path, fetch
        )

    # Before computing

    def is_cached(self, path: str) -> bool:
        """Our workers finish a map's shards one after another, where stock's finish them at about one time.

        So a shard of a map that is still running, with other work than ours, is no cache yet.
        """
        if not self.takes_leases:
            return os.path.exists(path)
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
        """Prove the function, unless that is done or there is no need. `path` is one of the files."""
        if self.reason is None and self.work is None:
            with self.or_stock("prove the function"):
                try:
                    self._decide(path, os.path.dirname(os.path.abspath(path)))
                except Unproven as reason:
                    self.refuse(str(reason))

    def _decide(self, path: str, folder: str) -> None:
        arguments = self._arguments
        dataset = self._arguments["self"]
        subject = work.subject(arguments)
        # What stock has taken long to hash may take a part of that time to prove.
        budget = proof.BUDGET + _BUDGET_PER_ROW * len(dataset) + 1e6 * self.hashes.seconds
        self._prove = functools.partial(proof.prove, subject, budget)
        problem = work.obstacle(arguments, subject) if self._is_map else None
        if problem is None:
            self._proof = self._prove()
            problem = self._proof.problem
        if problem is not None or self._proof is None:
            self.lacks_proof = True
            if self.settings.share != "trust":
                raise Unproven(problem)
            self._prove = functools.partial(proof.prove, subject, goes_on=True)
            self._proof = self._prove()
            self._others = {"stock's hash of the function": f"{dataset._fingerprint} {self.hashes.digests}"}
            if self.hashes.failed:
                raise Unproven("stock cannot hash the function")
        if subject.is_copied:
            self._input_versions = tables.versions(dataset)
            tables.check_unchanged(self._input_versions)
        self._others = {**self._others, **work.of_input(arguments, folder)}
        meeting = self.room(path)
        self.work = work.named(self._proof, self._others)
        self._meeting = meeting
        is_stocks_name = self._is_map and not arguments.get("cache_file_name") and _is_caching()
        if is_stocks_name and not self.lacks_proof and is_applied("stable-fingerprint"):
            beside = os.path.dirname(os.path.abspath(dataset.cache_files[0]["filename"]))
            self.reuse = reuse = find("_caches.reuse").Reuse(
                self.key,
                [folder, beside],
                dataset._fingerprint,
                [] if subject.is_copied else self._proof.tokenizers,
            )
            self._meeting = WaitingRoom(reuse.target(), self.settings)

    def _fetch(self, target: str, path: str) -> bool:
        if self.reuse is None or not self.reuse.fetch(target, path):
            return False
        if self._has_workers:
            self.room(path).leave_receipt(path, self.key)
        return True

    def is_filed(self, path: str, shard: Shard) -> bool:
        """Whether a shard that stock has missed can be loaded from under its key, without a wait."""
        with self.or_stock("look under the key"):
            if self.reuse is not None and self._fetch(self.reuse.target(shard), path):
                _decisions.fired("stable-fingerprint", "it found a result under its key")
                self.reused.add(path)
        return path in self.reused

    def note_missing(self, paths: list[str]) -> None:
        self.missed += paths
        if not self.reads_cache:  # Pieces that a killed job has left are a cache too.
            for path in paths:
                pieces.discard(path)

    def enter_room_for_workers(self, path: str, shard: Shard) -> None:
        """With workers, a rank is there from the start, so that all its shards get a receipt."""
        self._targets[shard.get("rank") or 0] = self.target(path, shard)
        if not self._has_workers and _refusal_to_write(self._arguments) is None:
            self._has_workers = True
            if self.takes_leases:
                self._enter(path, self.room(path), self._meeting)

    def _enter(self, path: str, *rooms: WaitingRoom | None) -> None:
        self._has_peers = True  # `end` is to leave the first room, even if the second cannot be entered.
        try:
            for room in filter(None, rooms):
                room.enter(self.key)
        except OSError as error:
            self.refuse(f"it cannot wait beside {path} ({error.strerror})")

    def find(self, file: CacheFile, in_worker: bool, meanwhile: Callable[[], bool] | None = None) -> bool:
        """True once another process has computed `file` for us, and False if it is ours to compute.

        A wait is spent in `meanwhile`, for as long as that finds something to do.
        """
        claim = None
        if not in_worker and self._is_map:
            self.note_run_here()
        if self.shared is not None and self.takes_leases:
            with self.or_stock("claim the cache file"):
                claim = file.claim(self.shared)
                # Whoever has leased the name, as earlier releases do, locks to publish if it finds a ticket.
                if self.reuse is not None and not in_worker and os.path.isdir(_filenames.lease(file.path)):
                    self._enter(file.path, self._room)
        while claim is not None and not file.lease.is_taken() and self.reason is None:
            with self.or_stock("wait for another process"):
                self.note_look(claim, outcome := claim.poll())
                # Even a process that goes on alone leaves a ticket, so that the holder locks to publish.
                if claim.lease.holder.present and not self._has_workers:
                    self._enter(file.path, self._meeting)
                if outcome is Outcome.DONE:
                    _decisions.fired("cache-lock", "it loaded a file that another process was computing")
                    return True
            if claim.outcome is None and self.reason is None and not (meanwhile and meanwhile()):
                claim.pause()
        with self.or_stock("guard the temporary file"):
            self.guard(file)
        if self._state is not None and file.lease.is_taken():
            # A collective in the function would wait for our waiters, so the heartbeat's thread checks too.
            file.lease.watch = functools.partial(self.check, file, thoroughly=False)
        return False

    def note_run_here(self) -> None:
        """Note the state of this process, so that `check` can tell what the function has changed."""
        if self.work is not None and not self._runs_here:
            with self.or_stock("note the state of the process"):
                self._state = process_state.now() if self.lacks_proof else None
                self._runs_here = True

    def note_look(self, claim: Claim, outcome: Outcome | None) -> None:
        holder = claim.lease.holder
        self.show_life()
        has_lost_holder = outcome is not Outcome.DONE and len(holder.tokens) > (1 if outcome is None else 0)
        if has_lost_holder and self._meeting is not None and self._meeting.is_declined(self.key):
            self.refuse("another process has run the function, and found that it cannot be shared")
            claim.lease.release()
        elif outcome is Outcome.UNLEASED and holder.has_other_key(self.key):
            other = processes.describe(holder.record)
            if self.work is not None and isinstance(theirs := holder.record.get("outline"), str):
                parts = {**(self._proof.parts if self._proof else {}), **self._others}
                difference = work.difference(parts, self.work.outline, theirs)
                self.refuse(f"{other} differs from this process in {difference}")
            self.refuse(f"{other} runs an older hfpatch, which takes no key, or keeps its files private")
        elif outcome is Outcome.UNLEASED:
            self.refuse(claim.reason)

    def show_life(self) -> None:
        for room in filter(None, (self._room, self._meeting)):
            room.show_life()

    # While computing

    def guard(self, file: CacheFile) -> None:
        if self.takes_leases and not self.is_trivial:
            file.guard(at_once=child.in_worker() or self._has_peers)

    def note_progress(self, file: CacheFile, has_written: bool) -> None:
        file.lease.progress += 1
        if has_written:
            self.guard(file)  # It may have given up its lease.
        if not has_written:
            self._stop_sharing(file, _RETURNS_NOTHING)
        elif self._runs_here and time.monotonic() > self._next_look:
            self._next_look = time.monotonic() + _LOOK_SECONDS
            with self.or_stock("look for waiters"):
                if self._has_waiters():  # They should not wait to the end, only to be refused then.
                    began = time.monotonic()
                    self.check(file)
                    now = time.monotonic()
                    self._next_look = now + max(now - self._began, _CHECKS_APART * (now - began))

    def check(self, file: CacheFile | None, thoroughly: bool = True) -> bool:
        """Whether the function has left this process as it was, so that others can have its rows."""
        with self.or_stock("check what the function has changed"):
            if self._state and not self._is_spoiled:
                for what, state in process_state.now().items():
                    if state != self._state[what]:
                        self._stop_sharing(file, f"the function has {what}")
            if thoroughly and self._runs_here and not self._is_spoiled and (changed := self._changes()):
                self._stop_sharing(file, f"the function has changed {changed}")
        return self.work is not None and not self._is_spoiled

    def _changes(self) -> str | None:
        """In words, what is no longer as it was when the key was made."""
        if self._prove is None or self._proof is None or (after := self._prove()).key == self._proof.key:
            return None
        before = self._proof.parts
        return work.in_words(
            [name for name in {**before, **after.parts} if before.get(name) != after.parts.get(name)]
        )

    def _stop_sharing(self, file: CacheFile | None, reason: str) -> None:
        if self.reason is None:
            self._held_up = time.monotonic() - self._began
            if self._meeting is not None:
                self._meeting.decline(self.key)
        self._fail(reason)
        if file is not None:
            file.lease.release()

    def _has_waiters(self) -> bool:
        return self.reason is None and self._meeting is not None and self._meeting.has_waiters(self.key)

    def publish(self, file: CacheFile, source: str, path: str) -> None:
        self.check(file, thoroughly=False)
        if path not in self.missed:
            self.missed.append(path)
        locks = self.takes_leases and not (self.is_trivial and self.reason is None)
        file.publish(source, path, self._own_key, locks=locks)
        if file.replaced_other_rows and self.reuse is None:
            self.refuse(f"another process has written other rows to {path}")

    def hand_over(self, file: CacheFile, shard: Shard | None = None) -> None:
        """Let other processes load `file`.

        Call this after publishing the file, and before releasing its lease.
        """
        with self.or_stock("hand the result to the waiters"):
            has_waiters = bool(file.temporary) and self._has_waiters()
            is_to_file = self.reuse is not None and file.version is not None
            if self.work is None or not (has_waiters or is_to_file) or not self.check(file):
                return
            self._has_peers |= has_waiters
            try:
                if shard is not None and self._input_versions:
                    rows = shard["shard"] if "shard" in shard else shard["self"]
                    names = (os.fspath(each["filename"]) for each in rows.cache_files)
                    tables.check_unchanged(
                        {k: self._input_versions[k] for k in names if k in self._input_versions}
                    )
                if self.reuse is not None and file.version is not None:
                    self.reuse.file(file.lease.target, file.path, file.version)
            except (Unproven, OSError) as error:
                _faults.raise_if_from_signal_handler(error)
                return self._stop_sharing(file, f"its result cannot be handed on: {error}")
            if has_waiters and (self.reuse is None or self._has_workers):
                file.vouch(self.work)

    # Afterwards

    def note_copies(self, paths: list[str]) -> None:
        """Before 2.10 the workers fetch their shards. A copy is to count as its original in later keys."""
        if self.reuse is None or self._room is None or len(paths) != self._arguments.get("num_proc"):
            return
        for number, target in self._targets.items():
            if self._room.receipt(paths[number]) == self.key:
                self.reuse.note_copy(target, paths[number])

    def end(self, succeeded: bool) -> None:
        # Another thread may have changed what the function reads, before a worker was given it.
        if self._has_workers and self.reuse is not None and (changed := self._changes()):
            self.refuse(f"{changed} has changed during the call")
            for target in self._targets.values():
                entries.remove(target)
        room = self._room
        meeting = self._meeting or self._room
        if room is None or meeting is None or not (self._has_peers or self._held_up):
            return
        try:
            if self._has_workers and succeeded:
                self._check_receipts(room)
            if succeeded and (self._held_up or self.reason is None):
                meeting.wait_for_peers(self.key, extra_seconds=1.5 * self._held_up)
        finally:
            for each in dict.fromkeys((meeting, room)):
                each.leave(self.key, self._own_key)

    def _check_receipts(self, room: WaitingRoom) -> None:
        for path in self.missed:
            is_ours = path in self.reused or room.receipt(path) == self.key
            if self.reason is None and not is_ours:
                written = f"a worker or another process has computed {path} for itself"
                self.refuse(written if os.path.exists(path) else _RETURNS_NOTHING)


def _is_caching() -> bool:
    return bool(sys.modules[ARROW].is_caching_enabled())


def _refusal_to_write(arguments: dict[str, Any]) -> str | None:
    named = arguments.get("cache_file_name")
    files = arguments["self"].cache_files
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
    if reuse is None and not _is_caching():
        return "caching is disabled"
    if reuse is not None and not reuse:
        return "load_from_cache_file is False"
    if arguments.get("generator") is not None:
        return "it draws from the caller's generator"
    for name in filter(arguments.get, _INDEX_FILES):
        return f"{name} says nothing of what is in that file"
    return None
