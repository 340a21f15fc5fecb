"""A barrier with no timeout, kept in a key-value store, for ranks that wait on a main process.

It goes just before a real barrier and may give up at any time: the real one then behaves as stock.
It holds only while a main process makes progress.
"""

from __future__ import annotations

import json
import socket
import sys
import threading
import time
import traceback
from contextlib import contextmanager, suppress
from typing import Any, Callable, Iterator, Protocol

from hfpatch import _journal
from hfpatch._host import processes
from hfpatch._host.activity import Activity
from hfpatch._host.backoff import Backoff
from hfpatch._log import log, warn_once
from hfpatch._sharing.ranks import process_group

_GREETING_SECONDS = 10.0
_TICK_SECONDS = 0.2
_TRAIL_SECONDS = 0.25  # the longest pause of a rank that could be helping
_STOCK = "Using the stock barrier, with its timeout."


class Store(Protocol):
    """The key-value store of a torch process group."""

    def add(self, key: str, amount: int) -> int: ...

    def set(self, key: str, value: str) -> None: ...

    def get(self, key: str) -> bytes: ...


class StoreBarrier:
    """Rounds are matched by count, as barriers are, so nesting and repeating keep their meaning."""

    def __init__(self, store: Store, rank: int, size: int, timeout: float) -> None:
        """`store` needs `add`, `set` and `get`. `timeout` is how long stock would wait for a rank."""
        self._store, self._rank, self._size, self._timeout = store, rank, size, timeout
        self._greeting = min(_GREETING_SECONDS, timeout / 4)
        self._epoch = -1
        self._round = 0
        self._passing = 0  # rises as this rank begins and ends a barrier, so it is odd inside one
        self._collectives = process_group.collectives()  # as of the last one
        self._neighbours: list[dict[str, Any]] | None = None
        self._mixed = self._off = False
        self._lost = ""  # why the store cannot be reached
        self._join()

    def _add(self, key: str, amount: int = 0) -> int:
        return int(self._store.add(f"{self._epoch}/{key}", amount))

    def _join(self) -> None:
        """torchrun's store outlives a restart and a new group.

        Ours is the first epoch that lacks this rank.
        """
        self._epoch = self._epoch + 1
        self._neighbours = None
        while self._add("over") or self._add(f"joined/{self._rank}", 1) > 1:
            self._add("over", 1)
            self._epoch += 1
        self._store.set(
            f"{self._epoch}/rank/{self._rank}", json.dumps({**processes.identity(), "rank": self._rank})
        )
        self._add("patched", 1)

    @contextmanager
    def working(self, silence: float, stall: float, passes_on_error: bool) -> Iterator[None]:
        """Show the others that this main process is at work, for as long as it is."""
        stop = threading.Event()
        epoch = self._epoch
        with self._or_stock():
            self._all_patched(0)
            self._collectives = process_group.collectives()
            epoch = self._epoch
            arguments = (stop, Activity(), threading.get_ident(), min(silence / 5, stall / 5, 5.0), stall)
            threading.Thread(
                target=self._watch, args=arguments, name="hfpatch-main-first", daemon=True
            ).start()
            self._add("working", 1)
        try:
            yield
        except BaseException as error:
            # Whichever barrier this rank meets next lets the others in, so counts mean nothing.
            if not passes_on_error:
                self._switch_off(
                    f"the main process (rank {self._rank}) raised {type(error).__name__}: {error}"
                )
            raise
        finally:
            stop.set()
            with suppress(Exception):
                self._store.add(f"{epoch}/working", -1)

    @contextmanager
    def passing(self, silence: float, is_main: bool) -> Iterator[None]:
        """Wait for all ranks, and then run the body, which is the real barrier."""
        self._round += 1
        self._passing += 1
        try:
            dead = None
            with self._or_stock():
                if not self._off and self._all_patched(0 if self._mixed else self._greeting):
                    arrivals = f"arrived/{self._round}"
                    self._add(arrivals, 1)
                    dead = self._wait(
                        self._round, lambda: self._add(arrivals) >= self._size, silence, is_main
                    )
                elif not self._off and not self._mixed:
                    found = f"{self._add('patched')} of {self._size}"
                    self._mixed = True
                    log.warning(
                        "main-first needs hfpatch on every rank and found it on %s. %s", found, _STOCK
                    )
            if dead:  # Under NCCL the real barrier would not notice.
                raise RuntimeError(f"main_process_first cannot go on: {dead}.")
            try:
                yield
            except RuntimeError as error:
                if self._lost and error.args:
                    error.args = (
                        f"{error.args[0]}\nmain_process_first cannot go on: {self._lost}.",
                        *error.args[1:],
                    )
                raise
        finally:
            self._collectives = process_group.collectives()
            self._passing += 1

    def offer(self, work: object) -> None:
        """As a main process, tell the ranks that trail it of `work`, which is plain data."""
        with self._or_stock():
            for_host, for_all = self._offers()
            keys = [for_host, for_all] if self._rank == 0 else [for_host]
            for key in keys:
                self._store.set(f"{self._epoch}/{key}/work", json.dumps(work))
                self._add(key, 1)

    def _offers(self) -> list[str]:
        """The keys of the offers of this host's main process, and of rank 0, which serves a host that has no
        main process.
        """
        return [f"offer/{self._round + 1}/{scope}" for scope in (f"host {socket.gethostname()}", "all")]

    def trail(self, accepts: Callable[[Any], bool], silence: float) -> bool:
        """Wait for an offer that this rank `accepts`. False if it is time for `passing` instead."""
        accepted = False

        def is_over() -> bool:
            nonlocal accepted
            if self._add(f"arrived/{self._round + 1}"):
                return True
            key = next(filter(self._add, self._offers()), None)
            accepted = key is not None and accepts(json.loads(self._store.get(f"{self._epoch}/{key}/work")))
            return accepted

        with self._or_stock():
            if not self._off and not self._mixed and self._all_patched(self._greeting):
                self._wait(self._round + 1, is_over, silence, False, _TRAIL_SECONDS)
        return accepted

    @contextmanager
    def _or_stock(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Outside torchrun, rank 0 serves the store.
            self._lost = f"the main process, or the launcher, may have died or exited ({error})"
            self._switch_off(f"main-first has failed on rank {self._rank} ({error})")
            warn_once(f"main-first has failed ({error}). {_STOCK}", "main-first")

    def _switch_off(self, why: str) -> None:
        self._off = True
        with suppress(Exception):
            self._store.set(f"{self._epoch}/why", why[:2000])
            self._add("off", 1)

    def _all_patched(self, seconds: float) -> bool:
        # A stock rank is in the real barrier already, so this must end well before that times out.
        deadline = time.monotonic() + seconds
        while self._neighbours is None:
            if self._add("over"):  # This rank had missed the last epoch, and took it for the present one.
                self._join()
            elif self._add("patched") == self._size:
                # Between them, the ranks of a host watch all of its ranks.
                ranks = {0, (self._rank - 1) % self._size, (self._rank + 1) % self._size}
                known = [json.loads(self._store.get(f"{self._epoch}/rank/{rank}")) for rank in sorted(ranks)]
                self._neighbours = [other for other in known if processes.is_alive(other)]
            elif time.monotonic() >= deadline:
                return False
            else:
                time.sleep(0.05)
        return True

    def _wait(
        self, number: int, is_over: Callable[[], bool], silence: float, is_main: bool, pause: float = 2.0
    ) -> str | None:
        """Return once the wait of round `number` is over, or with the news that a rank has died."""
        backoff = Backoff(pause)
        arrivals = f"arrived/{number}"
        beats = None
        heard = time.monotonic()
        # With nobody at work, those who are missing may be in a real barrier that has no round here.
        idle = self._greeting if is_main else self._timeout / 2
        while True:
            dead = [other for other in self._neighbours or () if processes.is_alive(other) is False]
            if self._add("off"):
                self._off = True
                log.warning("%s. %s", self._store.get(f"{self._epoch}/why").decode(errors="replace"), _STOCK)
                return None
            if dead:
                who = "the main process" if dead[0]["rank"] == 0 else "a process of this job"
                return f"{who}, {processes.describe(dead[0])}, has died"
            if is_over():
                _journal.record("wait", seconds=backoff.waited(), file=None)
                return None
            if (latest := self._add("beats")) != beats:
                beats = latest
                heard = time.monotonic()
            quiet = time.monotonic() - heard
            # Silence is no proof of death, as native code can hold the GIL. The real barrier can tell.
            if quiet > min(silence, idle) and quiet > (silence if self._add("working") else idle):
                if not is_main:
                    log.warning("no main process has shown life for %.0f s. %s", quiet, _STOCK)
                self._add(arrivals, self._size)
                return None
            if backoff.report_due():
                log.warning(
                    "rank %d is waiting in main_process_first (%.0f s so far)", self._rank, backoff.waited()
                )
            time.sleep(min(backoff.delay(), self._timeout / 10))

    def _watch(
        self, stop: threading.Event, activity: Activity, thread: int, interval: float, stall: float
    ) -> None:
        moved = sampled = time.monotonic()
        released = 0
        with self._or_stock():
            while not stop.wait(min(interval, _TICK_SECONDS)):
                passing = self._passing
                now = time.monotonic()
                in_collective = process_group.collectives() != self._collectives and passing == self._passing
                if passing % 2:  # No beats, or ranks in nested blocks could wait for each other for ever.
                    moved = now
                    continue
                if now - sampled >= interval:
                    sampled = now
                    if activity.advanced():
                        moved = now
                    self._add("beats", 1)
                if (in_collective or now - moved > stall) and released <= self._round:
                    released = self._round + 1
                    if not in_collective:
                        stack = "".join(traceback.format_stack(sys._current_frames()[thread]))
                        log.warning(
                            "the main process (rank %d) has made no progress for %.0f s, so the "
                            "group's timeout "
                            "now runs. It is here:\n%s",
                            self._rank,
                            now - moved,
                            stack,
                        )
                    self._add(f"arrived/{released}", self._size)
