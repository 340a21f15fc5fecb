"""A sign of life that needs no GIL, for when native code keeps the heartbeat's thread from running.

POSIX timers have glibc call `rmdir` and `mkdir` on one path, in threads of its own. Each
heartbeat winds them up again, so they fire only when it is late. They stop when the process does.
"""

from __future__ import annotations

import collections
import math
import os
import platform
import struct
import threading
import time
from contextlib import suppress
from typing import Any, ClassVar

from hfpatch._mechanisms.host import libc, mounts

_SIGEV_THREAD = 2
# When each comes, in intervals. A waiter finds no sign while the folder is gone, so that is kept short.
# The last call is for when load has swapped the first two.
_CALLS = (("rmdir", 1.5), ("mkdir", 1.55), ("mkdir", 1.7))
_SETTLE_SECONDS = 0.05  # for a `mkdir` that is already in the kernel
# A call that is under way still reads its path.
_retired: collections.deque[Any] = collections.deque(maxlen=1024)


class _Timers:
    """glibc has a lock for all such timers. A fork made while it is held would wait for it for ever."""

    running: ClassVar[set[int]] = set()
    stopped = -math.inf  # when the last one did that had fired
    inherited = False


class Pulse:
    """Does nothing where the structures below may be laid out otherwise."""

    def __init__(self, path: str, interval: float) -> None:
        self._path, self._interval, self._pid = path, interval, os.getpid()
        self._timers: list[int] = []
        self._lock = threading.RLock()  # A timer that has been deleted is freed memory.
        self._wound, self._fired = time.monotonic(), False
        known = platform.machine() in ("x86_64", "aarch64") and libc.find("gnu_get_libc_version")
        if not known or _Timers.inherited:
            return
        import ctypes

        _Timers.running.add(id(self))
        self._name = ctypes.create_string_buffer(os.fsencode(path))
        for name, _ in _CALLS:  # A timer passes one argument, so the folder's mode is arbitrary.
            function, timer = ctypes.cast(libc.find(name), ctypes.c_void_p).value, ctypes.c_long()
            event = struct.pack("PiiP", ctypes.addressof(self._name), 0, _SIGEV_THREAD, function).ljust(
                64, b"\0"
            )
            if (
                ctypes.sizeof(timer) == 8
                and libc.call("timer_create", time.CLOCK_MONOTONIC, event, ctypes.byref(timer)) == 0
            ):
                self._timers.append(timer.value)
        self.wind()

    def __del__(self) -> None:
        """A lease that was lost to an interrupt must not seem alive."""
        if self._timers:
            self.stop()

    def wind(self) -> None:
        with self._lock:
            now = time.monotonic()
            self._fired, self._wound = self._fired or now - self._wound > 1.4 * self._interval, now
            for timer, (_, first) in zip(self._timers, _CALLS):
                period, delay = (divmod(int(1e9 * self._interval * factor), 10**9) for factor in (1, first))
                libc.call("timer_settime", timer, 0, struct.pack("4l", *period, *delay), None)

    def stop(self) -> None:
        if self._pid != os.getpid():  # A fork inherits no timer.
            return
        with self._lock:
            self.wind()
            while self._timers:
                self._name[0] = b"\0"  # A call whose thread has yet to start now names nothing.
                libc.call("timer_delete", self._timers.pop())
                _retired.append(self._name)
            _Timers.stopped = time.monotonic() if self._fired else _Timers.stopped
            _Timers.running.discard(id(self))
        if self._fired:
            time.sleep(_SETTLE_SECONDS)
            with suppress(OSError):
                os.rmdir(self._path)


def sign(path: str) -> tuple[int, int] | None:
    """Something that changes while the pulse at `path` beats."""
    mounts.refresh(path)
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns


def _after_fork() -> None:
    _Timers.inherited |= bool(_Timers.running) or time.monotonic() - _Timers.stopped < 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
