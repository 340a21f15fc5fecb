"""One thread that tends all the leases of this process."""

from __future__ import annotations

import os
import threading
import time
import weakref
from typing import Protocol

from hfpatch._log import warn_once

TICK_SECONDS = 0.2
_IDLE_TICKS = 25  # before the thread ends


class Tended(Protocol):
    def tick(self) -> None: ...


held: weakref.WeakValueDictionary[str, Tended] = weakref.WeakValueDictionary()  # by token
_lock = threading.Lock()
_running: set[float] = set()  # the ticks of the threads: one, unless the settings change


def start(interval: float) -> None:
    """See that a thread ticks at least every `interval` seconds."""
    tick = min(interval, TICK_SECONDS)
    with _lock:
        if tick not in _running:
            try:
                threading.Thread(target=_run, args=(tick,), name="hfpatch-lease", daemon=True).start()
                _running.add(tick)
            except RuntimeError as error:  # out of threads, or in an `atexit` handler
                warn_once(
                    f"cannot start the heartbeat of a lease ({error}). Another host may repeat work that "
                    "takes longer than HFPATCH_LEASE_SECONDS."
                )


def _run(tick: float) -> None:
    idle = 0
    while True:
        time.sleep(tick)
        with _lock:
            idle = 0 if held else idle + 1
            if idle > _IDLE_TICKS:
                _running.discard(tick)
                return
        for reference in held.valuerefs():
            if (lease := reference()) is not None:
                lease.tick()
        lease = None


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    held.clear()
    _running.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
