"""A background thread that runs only while it has work, or has just had some."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from typing import Callable, Sized

_IDLE_TICKS = 25  # before the thread ends
_EXIT_SECONDS = 1.0
# A daemon thread that wakes just as Python exits can hang these releases.
# See https://github.com/python/cpython/issues/96387
_CAN_HANG_AT_EXIT = (3, 9) <= sys.version_info < (3, 10, 8)


class Ticker:
    """Calls `tick` every `seconds`, for as long as there is anything in `work`."""

    def __init__(self, name: str, seconds: float, work: Sized, tick: Callable[[], None]) -> None:
        self._name, self._seconds, self._work, self._tick = name, seconds, work, tick
        self._reset()
        atexit.register(self._end_if_idle)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()  # A signal handler may start a map while `start` runs.
        self._running: tuple[threading.Thread, threading.Event] | None = None

    def start(self) -> None:
        """Start the thread, after work has been added. Raises RuntimeError if no thread can be started."""
        with self._lock:
            if self._running is None:
                if _CAN_HANG_AT_EXIT and _is_in_exit_handler():  # Nothing would end the thread.
                    raise RuntimeError("Python is exiting")
                stop = threading.Event()
                thread = threading.Thread(target=self._run, args=(stop,), name=self._name, daemon=True)
                thread.start()
                self._running = thread, stop

    def _run(self, stop: threading.Event) -> None:
        idle = 0
        while not stop.wait(self._seconds):
            idle = 0 if self._work else idle + 1
            if idle > _IDLE_TICKS:  # No lock otherwise, since a handler may have interrupted `start`.
                with self._lock:
                    if not self._work:
                        self._running = None
                        return
            self._tick()

    def _end_if_idle(self) -> None:
        with self._lock:
            if self._running is None or self._work:
                return
            (thread, stop) = self._running
            self._running = None
        stop.set()
        thread.join(_EXIT_SECONDS)


def _is_in_exit_handler() -> bool:
    """The main thread counts as ended by the time that it runs the exit handlers."""
    main = threading.main_thread()
    return threading.current_thread() is main and not main.is_alive()
