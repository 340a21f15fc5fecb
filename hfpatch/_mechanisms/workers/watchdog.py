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
from hfpatch._mechanisms.host.ticker import Ticker

_TICK_SECONDS = 0.25


@dataclass(eq=False)
class _Work:
    seconds: float
    thread: int = field(default_factory=threading.get_ident)
    moved: float = field(default_factory=time.monotonic)


_watched: set[_Work] = set()


def watched(steps: Iterable[object], seconds: float) -> Iterator[Any]:
    """Yield the `steps`. If one takes longer than `seconds`, log this thread's stack, once."""
    _watched.add(work := _Work(seconds))
    try:
        with suppress(RuntimeError):  # Out of threads, and the work matters more.
            _ticker.start()
        for step in steps:
            work.moved = time.monotonic()
            yield step
    finally:
        _watched.discard(work)


def _tick() -> None:
    for work in _watched.copy():
        if (quiet := time.monotonic() - work.moved) > work.seconds:
            _watched.discard(work)
            stack = "".join(traceback.format_stack(sys._current_frames().get(work.thread)))
            log.warning(
                "map has reported no progress for %.0f s. Still waiting. It is here:\n%s", quiet, stack
            )


_ticker = Ticker("hfpatch-watchdog", _TICK_SECONDS, _watched, _tick)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watched.clear)
