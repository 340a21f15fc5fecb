"""Whether a signal handler has interrupted some work, and is taking its time."""

from __future__ import annotations

import functools
import signal
import sys
import threading
import time
import traceback
from types import FrameType, FunctionType, MethodType

_SECONDS = 1.0  # between two looks
_STANDARD_SIGNALS = range(1, min(32, signal.NSIG))


class Interruption:
    """Watches the thread that makes this object. Another thread calls `lasts`."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()
        # They are noted now, since a handler often starts by putting the default back.
        self._codes = {_code(signal.getsignal(number)) for number in _STANDARD_SIGNALS} - {None}
        self._outer = self._handlers(sys._getframe())  # The work may itself be a handler's.
        self._seen: set[int] = set()
        self._looked = time.monotonic()

    def lasts(self) -> bool:
        """Whether a handler that was running at the last look still is."""
        if not self._codes or time.monotonic() - self._looked < _SECONDS:
            return False
        self._looked = time.monotonic()
        before = self._seen
        self._seen = self._handlers(sys._current_frames().get(self._thread)) - self._outer
        return bool(before & self._seen)

    def _handlers(self, top: FrameType | None) -> set[int]:
        frames = traceback.walk_stack(top) if top is not None and self._codes else ()
        return {id(frame) for frame, _ in frames if frame.f_code in self._codes}


def _code(handler: object) -> object:
    if type(handler) is functools.partial:
        return _code(handler.func)
    if type(handler) is MethodType:
        return _code(handler.__func__)
    function = handler if type(handler) is FunctionType else getattr(type(handler), "__call__", None)  # noqa: B004
    return function.__code__ if callable(handler) and type(function) is FunctionType else None
