"""Which task starts next."""

from __future__ import annotations

import collections
import enum
import time
from typing import Callable, Sequence

from hfpatch._host.backoff import Backoff


class Admission(enum.Enum):
    """The caller's answer for a task that a worker is free to run."""

    RUN = enum.auto()
    LATER = enum.auto()
    SKIP = enum.auto()


class TaskQueue:
    """Tasks start in order. Those that the caller puts off are asked about again when the rest are out."""

    def __init__(
        self, order: Sequence[int], admit: Callable[[int], Admission], longest_pause: Callable[[], float]
    ) -> None:
        self.next_ask = 0.0
        self._admit = admit
        self._new = collections.deque(order)
        self._deferred: collections.deque[int] = collections.deque()
        self._withheld: list[int] = []
        self._longest_pause = longest_pause
        self._backoff = Backoff()
        self._unasked = 0  # of the deferred tasks, in this pass over them

    def __bool__(self) -> bool:
        return bool(self._new or self._deferred)

    def take(self) -> int | None:
        if not self._new and not self._unasked and time.monotonic() >= self.next_ask:
            self._unasked = len(self._deferred)
        while self._new or (self._unasked and self._deferred):
            if not self._new:
                self._unasked -= 1
            index = (self._new or self._deferred).popleft()
            answer = self._admit(index)
            if answer is Admission.RUN:
                self._backoff = Backoff()
                self.next_ask = 0.0
                return index
            if answer is Admission.LATER:
                self._deferred.append(index)
                self.next_ask = time.monotonic() + self._backoff.delay(self._longest_pause())
        self._unasked = 0
        return None

    def put_back(self, index: int) -> None:
        self._new.appendleft(index)

    def withhold_after(self, last: int) -> None:
        self._withheld += [index for index in (*self._new, *self._deferred) if index > last]
        self._new, self._deferred = (
            collections.deque(index for index in tasks if index <= last)
            for tasks in (self._new, self._deferred)
        )

    def restore(self) -> None:
        self._new.extend(sorted(self._withheld))
        self._withheld.clear()
