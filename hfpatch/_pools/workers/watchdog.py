"""Says where work in this process is stuck, as the supervisor does for workers."""

from __future__ import annotations

import atexit
import math
import os
import sys
import threading
import time
import traceback
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field
from types import GeneratorType
from typing import Any, ContextManager, Iterable, Iterator

from hfpatch import _journal
from hfpatch._host.activity import Activity
from hfpatch._host.ticker import Ticker
from hfpatch._log import log

_TICK_SECONDS = 0.25


@dataclass(eq=False)
class _Work:
    name: str
    seconds: float
    activity: Activity | None = None  # for work that has no steps
    thread: int | None = field(default_factory=threading.get_ident)  # None between a stream's rows
    steps: int = 0
    stream: GeneratorType[Any, None, None] | None = None
    # What the ticker has seen, and since when.
    counted: int = 0
    moved: float = field(default_factory=lambda: time.monotonic())
    is_stuck: bool = False
    is_reported: bool = False

    def __enter__(self) -> _Work:
        self._all = _watched  # A stream may be closed after Python has cleared this module.
        _watched.add(self)
        if self.seconds < math.inf:
            with suppress(RuntimeError):  # Out of threads, and the work matters more.
                _ticker.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self in self._all:
            self._all.discard(self)
            self.note_recovery()

    def note_recovery(self) -> None:
        if self.is_stuck:
            self.is_stuck = False
            if not any(work.is_stuck for work in self._all.copy()):
                _journal.record("moving")


_watched: set[_Work] = set()


def watched(steps: Iterable[object], seconds: float, name: str = "map") -> Iterator[Any]:
    """Yield the `steps`. If one takes longer than `seconds` to come, log its thread's stack, once."""
    with _Work(name, seconds) as work, closing(steps) if isinstance(steps, GeneratorType) else nullcontext():
        for step in steps:
            yield step
            work.steps += 1
            work.thread = threading.get_ident()


def watched_stream(rows: GeneratorType[Any, None, None], seconds: float) -> Iterator[Any]:
    """As `watched`, but the time that the caller takes between two rows does not count.

    A row can take as little as a microsecond, so the ticker finds out which thread is reading.
    """
    with _Work("a stream", seconds, stream=rows) as work, closing(rows):
        for count, row in enumerate(rows, 1):
            work.steps = count
            yield row


def _reader(stream: GeneratorType[Any, None, None]) -> int | None:
    if stream.gi_running:
        for thread, top in sys._current_frames().items():
            if any(frame is stream.gi_frame for frame, _ in traceback.walk_stack(top)):
                return thread
    return None


def unstepped(seconds: float, name: str) -> ContextManager[object]:
    """Watch work that shows progress only by computing, reading or writing.

    While work with steps runs inside it, those steps show its progress.
    """
    return _Work(name, seconds, Activity())


def watched_elsewhere() -> ContextManager[object]:
    """For a thread that waits for workers, which the supervisor watches."""
    return _Work("", math.inf)


def _tick() -> None:
    now = time.monotonic()
    works = _watched.copy()
    for work in works:
        if work.stream is not None:
            work.thread = _reader(work.stream)
    stepping = {work.thread for work in works if work.activity is None}
    for work in works:
        thread = work.thread
        if thread is None or work.steps != work.counted or (work.activity is not None and thread in stepping):
            work.counted = work.steps
            work.moved = now
            work.note_recovery()
        elif now - work.moved > work.seconds and not work.is_stuck:
            if work.activity is not None and work.activity.advanced():
                work.moved = now
            else:
                # A build may be reading a stream, and one stack shows both.
                _report([each for each in works if each.thread == thread], work, thread)


def _report(together: list[_Work], work: _Work, thread: int) -> None:
    quiet = time.monotonic() - work.moved
    frame = sys._current_frames().get(thread)
    if frame is not None and not work.is_reported:
        stack = "".join(traceback.format_stack(frame))
        log.warning(
            "%s has reported no progress for %.0f s. Still waiting. It is here:\n%s", work.name, quiet, stack
        )
    _journal.record("stuck", seconds=quiet)
    for each in together:
        each.is_reported = True
        each.is_stuck = each.activity is None or each is work


_ticker = Ticker("hfpatch-watchdog", _TICK_SECONDS, _watched, _tick)
atexit.register(_watched.clear)  # A stream may be left unfinished, and the thread must end.

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watched.clear)
