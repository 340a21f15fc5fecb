"""Says where work in this process is stuck, as the supervisor does for workers."""

from __future__ import annotations

import os
import sys
import threading
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Iterable, Iterator

from hfpatch._log import log

_TICK_SECONDS = 0.25
_IDLE_TICKS = 20  # before the thread ends


@dataclass(eq=False)
class _Work:
    seconds: float
    thread: int = field(default_factory=threading.get_ident)
    moved: float = field(default_factory=time.monotonic)


_watched: set[_Work] = set()
_running = threading.Lock()


def watched(steps: Iterable[object], seconds: float) -> Iterator[Any]:
    """Yield the `steps`. If one takes longer than `seconds`, log this thread's stack, once."""
    _watched.add(work := _Work(seconds))
    try:
        _start()
        for step in steps:
            work.moved = time.monotonic()
            yield step
    finally:
        _watched.discard(work)


def _start() -> None:
    if _watched and _running.acquire(blocking=False):
        with suppress(RuntimeError):  # Out of threads, and the work matters more.
            threading.Thread(target=_run, name="hfpatch-watchdog", daemon=True).start()


def _run() -> None:
    idle = 0
    while idle < _IDLE_TICKS:
        time.sleep(_TICK_SECONDS)
        idle = 0 if _watched else idle + 1
        for work in _watched.copy():
            if (quiet := time.monotonic() - work.moved) > work.seconds:
                _watched.discard(work)
                stack = "".join(traceback.format_stack(sys._current_frames().get(work.thread)))
                log.warning(
                    "map has reported no progress for %.0f s. Still waiting. It is here:\n%s", quiet, stack
                )
    _running.release()
    _start()


def _after_fork() -> None:
    global _running
    _running = threading.Lock()
    _watched.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
