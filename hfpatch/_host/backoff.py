"""How long a waiter sleeps between looks, and how often it says that it is waiting."""

from __future__ import annotations

import random
import time

_jitter = random.SystemRandom()  # Ranks seed the global generator alike, and its draws are the user's.


class Backoff:
    """Pauses for a tenth of the time waited so far, so that noticing the end adds about that much."""

    def __init__(self, longest: float = 2.0) -> None:
        self.longest = longest
        self._began: float | None = None
        self._next_report = 5.0

    def waited(self) -> float:
        if self._began is None:
            self._began = time.monotonic()
        return time.monotonic() - self._began

    def delay(self, longest: float | None = None) -> float:
        return min(max(0.01, self.waited() / 10), longest or self.longest) * _jitter.uniform(0.75, 1.25)

    def sleep(self, longest: float | None = None) -> float:
        time.sleep(seconds := self.delay(longest))
        return seconds

    def report_due(self) -> bool:
        """True after 5 s, then at four times the wait so far, and at least every 15 minutes."""
        waited = self.waited()
        if waited < self._next_report:
            return False
        self._next_report = min(waited * 4, waited + 900)
        return True
