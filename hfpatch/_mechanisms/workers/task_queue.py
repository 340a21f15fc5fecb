"""Which task starts next."""

from __future__ import annotations

import collections
import enum
import time
from typing import Callable

from hfpatch._mechanisms.host.backoff import Backoff


class Admission(enum.Enum):
    """The caller's answer for a task that a worker is free to run."""

    RUN = enum.auto()
    LATER = enum.auto()
    SKIP = enum.auto()


class TaskQueue:
    """Tasks start in order. Those that the caller puts off are asked about again when the rest are out."""

    def __init__(self, count: int, admit: Callable[[int], Admission]) -> None:
        self.next_ask = 0.0
        self._admit = admit
        self._new = collections.deque(range(count))
        self._deferred: collections.deque[int] = collections.deque()
        self._withheld: list[int] = []
        self._backoff = Backoff()

    def __bool__(self) -> bool:
        return bool(self._new or self._deferred)

    def take(self) -> int | None:
        while self._new or (self._deferred and time.monotonic() >= self.next_ask):
            again = not self._new
            index = (self._deferred if again else self._new).popleft()
            answer = self._admit(index)
            if answer is Admission.RUN:
                self._backoff = Backoff()
                return index
            if answer is Admission.LATER:
                self._deferred.append(index)
                if again:  # One question per pause, however many tasks others are holding.
                    self.next_ask = time.monotonic() + self._backoff.delay()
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
