"""Whether a signal handler has interrupted some work, and is taking its time."""

from __future__ import annotations

import sys
import threading
import time
import traceback
from types import FrameType

from hfpatch._faults import is_signal_handler

_SECONDS = 1.0  # between two looks


class Interruption:
    """Made where the work begins, and asked from another thread."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()
        self._is_main = threading.current_thread() is threading.main_thread()  # No other runs a handler.
        self._outer = {_name(frame) for frame, _ in traceback.walk_stack(sys._getframe())}
        self._handlers: set[object] = set()
        self._looked = time.monotonic()

    def lasts(self) -> bool:
        """Whether a handler that was running at the last look still is."""
        if not self._is_main or time.monotonic() - self._looked < _SECONDS:
            return False
        self._looked, before = time.monotonic(), self._handlers
        top = sys._current_frames().get(self._thread)
        # To read a frame's variables keeps them alive, so the job's long-lived frames are left alone.
        inner = (
            (frame for frame, _ in traceback.walk_stack(top) if _name(frame) not in self._outer)
            if top
            else ()
        )
        self._handlers = {_name(frame) for frame in inner if is_signal_handler(frame)}
        return bool(before & self._handlers)


def _name(frame: FrameType) -> object:
    return id(frame), id(frame.f_code)
