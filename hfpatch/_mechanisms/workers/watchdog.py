"""Says where work in this process is stuck, as the supervisor does for workers."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
import traceback
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Iterable, Iterator

from hfpatch import _journal
from hfpatch._log import log
from hfpatch._mechanisms.host.activity import Activity
from hfpatch._mechanisms.host.ticker import Ticker

_TICK_SECONDS = 0.25


@dataclass(eq=False)
class _Work:
    name: str
    seconds: float
    activity: Activity | None = None  # for work that has no steps
    thread: int | None = field(default_factory=threading.get_ident)  # None between two steps
    steps: int = 0
    # What the ticker has seen, and since when.
    counted: int = 0
    moved: float = field(default_factory=time.monotonic)


_watched: set[_Work] = set()


def watched(steps: Iterable[object], seconds: float, name: str = "map") -> Iterator[Any]:
    """Yield the `steps`. If one takes longer than `seconds` to come, log its thread's stack, once."""
    end_preparation()
    with _watching(_Work(name, seconds)) as work:
        for step in steps:
            work.thread = None
            yield step
            work.steps += 1
            work.thread = threading.get_ident()


@contextmanager
def preparation(seconds: float, name: str) -> Iterator[None]:
    """The same for work that shows progress only by computing, reading or writing, until its steps begin."""
    with _watching(_Work(name, seconds, Activity())):
        yield


def end_preparation() -> None:
    thread = threading.get_ident()
    _watched.difference_update([w for w in _watched.copy() if w.activity is not None and w.thread == thread])


@contextmanager
def _watching(work: _Work) -> Iterator[_Work]:
    _watched.add(work)
    try:
        with suppress(RuntimeError):  # Out of threads, and the work matters more.
            _ticker.start()
        yield work
    finally:
        _watched.discard(work)


def _tick() -> None:
    now = time.monotonic()
    for work in _watched.copy():
        thread = work.thread
        if thread is None or work.steps != work.counted:
            work.counted, work.moved = work.steps, now
        elif now - work.moved > work.seconds and work in _watched:
            if work.activity is not None and work.activity.advanced():
                work.moved = now
            else:
                _report(work, thread, now - work.moved)


def _report(work: _Work, thread: int, quiet: float) -> None:
    # A build may be reading a stream, and one stack shows both.
    _watched.difference_update([each for each in _watched.copy() if each.thread == thread])
    if (frame := sys._current_frames().get(thread)) is not None:
        stack = "".join(traceback.format_stack(frame))
        log.warning(
            "%s has reported no progress for %.0f s. Still waiting. It is here:\n%s", work.name, quiet, stack
        )
        _journal.record("stuck", seconds=quiet)


_ticker = Ticker("hfpatch-watchdog", _TICK_SECONDS, _watched, _tick)
atexit.register(_watched.clear)  # A stream may be left unfinished, and the thread must end.

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watched.clear)
