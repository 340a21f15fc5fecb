"""One thread that tends all the leases of this process."""

from __future__ import annotations

import os
import weakref
from typing import Protocol

from hfpatch._host.ticker import Ticker
from hfpatch._log import warn_once

TICK_SECONDS = 0.2


class Tended(Protocol):
    def tick(self) -> None: ...


held: weakref.WeakValueDictionary[str, Tended] = weakref.WeakValueDictionary()  # by token
_tickers: dict[float, Ticker] = {}  # by their ticks: one, unless the settings change


def start(interval: float) -> None:
    """See that a thread ticks at least every `interval` seconds."""
    seconds = min(interval, TICK_SECONDS)
    if seconds not in _tickers:
        _tickers.setdefault(seconds, Ticker("hfpatch-lease", seconds, held, _tick))
    try:
        _tickers[seconds].start()
    except RuntimeError as error:  # out of threads, or in an `atexit` handler
        warn_once(
            f"cannot start the heartbeat of a lease ({error}). Another host may repeat work that "
            "takes longer than HFPATCH_LEASE_SECONDS."
        )


def _tick() -> None:
    for reference in held.valuerefs():
        if (lease := reference()) is not None:
            lease.tick()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=held.clear)
