"""A barrier with no timeout, kept in a key-value store, for ranks that wait on a main process.

It goes just before a real barrier and may give up at any time: the real one then behaves as stock.
"""

from __future__ import annotations

import json
import threading
import time
from contextlib import contextmanager, suppress
from typing import Any, Iterator

from hfpatch._log import log
from hfpatch._mechanisms.host import processes
from hfpatch._mechanisms.host.backoff import Backoff

_FAILED = 1 << 32  # Added to a round's count of arrivals, so that one read tells both.
_GREETING_SECONDS = 10.0


class MainFailed(RuntimeError):
    def __init__(self, message: str, raised: bool = False) -> None:
        super().__init__(f"main_process_first cannot go on: {message}.")
        self.raised = raised


class StoreBarrier:
    """Rounds are matched by count, as barriers are, so nesting and repeating keep their meaning."""

    def __init__(self, store: Any, rank: int, size: int, timeout: float) -> None:
        """`store` needs `add`, `set` and `get`. `timeout` is how long stock would wait for a rank."""
        self._store = store
        self._rank = rank
        self._size = size
        self._timeout = timeout
        self._round = 0
        self._waiting = False
        self._neighbours: list[dict[str, Any]] | None = None
        self._warned = False
        store.set(f"rank/{rank}", json.dumps({**processes.identity(), "rank": rank}))
        store.add("patched", 1)

    @contextmanager
    def working(self, silence: float) -> Iterator[None]:
        """Show the others that this main process is at work, and tell them if it fails."""
        stop = threading.Event()
        self._store.add("working", 1)
        threading.Thread(target=self._beat, args=(stop, min(silence / 5, 5.0)), daemon=True).start()
        try:
            yield
        except BaseException as error:
            self._round += 1
            with suppress(Exception):
                self._fail(
                    f"the main process (rank {self._rank}) raised {type(error).__name__}: {error}", True
                )
            raise
        finally:
            stop.set()
            with suppress(Exception):
                self._store.add("working", -1)

    def wait(self, silence: float) -> None:
        """Wait for all ranks, while any main process shows life within `silence` seconds."""
        self._round += 1
        self._waiting = True
        try:
            self._store.add(f"arrived/{self._round}", 1)
            if self._all_patched():
                self._poll(silence)
        except MainFailed:
            raise
        except RuntimeError as error:  # Outside torchrun, rank 0 serves the store.
            raise MainFailed(f"the main process, or the launcher, has died or exited ({error})") from error
        finally:
            self._waiting = False

    def _all_patched(self) -> bool:
        # A stock rank is in the real barrier already, so this must end well before that times out.
        deadline = time.monotonic() + (0 if self._warned else min(_GREETING_SECONDS, self._timeout / 4))
        while self._neighbours is None and (patched := self._store.add("patched", 0)) != self._size:
            if time.monotonic() >= deadline:
                if not self._warned:
                    log.warning(
                        "main-first needs hfpatch on every rank and found it on %d of %d. "
                        "Using the stock barrier, with its timeout.",
                        patched,
                        self._size,
                    )
                self._warned = True
                return False
            time.sleep(0.05)
        if self._neighbours is None:  # Between them, the ranks of a host watch all of its ranks.
            ranks = {0, (self._rank - 1) % self._size, (self._rank + 1) % self._size}
            self._neighbours = [json.loads(self._store.get(f"rank/{rank}")) for rank in sorted(ranks)]
        return True

    def _poll(self, silence: float) -> None:
        backoff = Backoff()
        beats, heard = None, time.monotonic()
        while True:
            # Before the count is read: a rank that raised and then exited has left a better message.
            dead = [other for other in self._neighbours or () if processes.is_alive(other) is False]
            arrived = self._store.add(f"arrived/{self._round}", 0)
            if arrived >= _FAILED:
                raise MainFailed(*json.loads(self._store.get(f"failure/{self._round}")))
            if dead:
                who = "the main process" if dead[0]["rank"] == 0 else "a process of this job"
                self._fail(f"{who}, {processes.describe(dead[0])}, has died", False)
                continue
            if arrived >= self._size:
                return
            if (latest := self._store.add("beats", 0)) != beats:
                beats, heard = latest, time.monotonic()
            quiet = time.monotonic() - heard
            # Silence is no proof of death, as native code can hold the GIL. The real barrier can tell.
            if quiet > min(silence, self._timeout) and quiet > (
                silence if self._store.add("working", 0) else self._timeout
            ):
                log.warning(
                    "the main process has shown no life for %.0f s and may have died. "
                    "Using the stock barrier, with its timeout.",
                    quiet,
                )
                return
            if backoff.report_due():
                log.warning(
                    "rank %d is waiting in main_process_first (%.0f s so far)", self._rank, backoff.waited()
                )
            time.sleep(min(backoff.delay(), self._timeout / 10))

    def _fail(self, message: str, raised: bool) -> None:
        self._store.set(f"failure/{self._round}", json.dumps([message[:2000], raised]))
        self._store.add(f"arrived/{self._round}", _FAILED)

    def _beat(self, stop: threading.Event, interval: float) -> None:
        with suppress(Exception):
            while not stop.wait(interval):
                if not self._waiting:  # Or ranks in nested blocks could wait for each other for ever.
                    self._store.add("beats", 1)
