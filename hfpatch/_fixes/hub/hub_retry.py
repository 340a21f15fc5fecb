"""hub-retry: when the Hub answers `datasets` with 429 or a server error, it is asked again.

The wait is what `Retry-After` or `RateLimit` says, or else doubles, and has jitter so that ranks spread out.
Only reads that `datasets` makes of the Hub are repeated, and not where stock would go on with its cache.
See https://huggingface.co/docs/hub/rate-limits
"""

from __future__ import annotations

import itertools
import random
import re
import sys
import time
import traceback
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from datasets import config

from hfpatch import _decisions
from hfpatch._engine.call import Call, setting
from hfpatch._log import warn_once

# The seconds for which each status is waited out. The Hub counts requests in windows of five minutes.
_PATIENCE = {429: 660.0, 500: 30.0, 502: 30.0, 503: 30.0, 504: 30.0}
# The packages that stand between a caller and the network.
_CLIENTS = {"hfpatch", "huggingface_hub", "contextlib", "requests", "httpx", "httpx2"}


@dataclass(eq=False)
class _Try:
    """One attempt to look up a dataset."""

    waits: bool
    was_refused: bool = False
    used_cache: bool = False


_jitter = random.SystemRandom()  # Ranks seed the global generator alike, and its draws are the user's.
_try: ContextVar[_Try | None] = ContextVar("try", default=None)
_first_tries: list[_Try] = []  # the first tries that are under way, in any thread
# By address, the time of the first refusal. The client's own retries then share one time limit.
_refused: dict[str, float] = {}


def _is_our_read(request: Any) -> bool:
    url = str(request.url)
    is_read = request.method in ("GET", "HEAD") or "/paths-info/" in url
    return is_read and url.startswith(config.HF_ENDPOINT.rstrip("/") + "/") and _is_for_datasets()


def _is_for_datasets() -> bool:
    """Whether `datasets` makes this request, itself or through fsspec.

    A mapped function's downloads are the job's own.
    """
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe()))
    callers = [package for module in modules if (package := module.partition(".")[0]) not in _CLIENTS]
    return "datasets" in callers and callers[0] in ("datasets", "fsspec")


def _pause(headers: Any, attempt: int) -> float:
    told = re.fullmatch(r"\s*(\d+)\s*", headers.get("Retry-After", ""))
    told = told or re.search(r"\br=0\s*;\s*t=(\d+)", headers.get("RateLimit", ""))
    spread = _jitter.uniform(0.25, 1) * min(2**attempt, 30)
    return float(int(told[1]) + spread / 4 if told else spread)


def send(call: Call) -> Any:
    request = call.get("request")
    for attempt in itertools.count():
        response = call()
        url = str(request.url)
        if response.status_code not in _PATIENCE or not _is_our_read(request):
            _refused.pop(url, None)
            return response
        pause = _pause(response.headers, attempt)
        patience = _PATIENCE[response.status_code]
        if time.monotonic() - _refused.get(url, -patience * 2) > patience * 2:
            _refused[url] = time.monotonic()
        if time.monotonic() + pause > _refused.setdefault(url, time.monotonic()) + patience:
            return response
        # A context variable does not reach the threads in which stock asks about each file.
        current = _try.get()
        if current is None:
            tries_that_do_not_wait = list(_first_tries)
        elif current.waits:
            tries_that_do_not_wait = []
        else:
            tries_that_do_not_wait = [current]
        for each in tries_that_do_not_wait:
            each.was_refused = True
        if tries_that_do_not_wait:
            return response
        warn_once(
            f"the Hub answered {response.status_code}. Trying again, for up to {patience:.0f} s.", "hub-retry"
        )
        _decisions.fired("hub-retry", "it asked the Hub again")
        response.close()
        time.sleep(pause)


def look_up(call: Call) -> object:
    """Stock tries first, since only it knows whether its cache serves this call. If not, we wait and ask."""
    if _try.get() is not None:
        return call()
    first = _Try(waits=False)
    _first_tries.append(first)
    try:
        with setting(_try, first):
            found = call()
        if first.used_cache or not first.was_refused:  # Stock may take a refusal for "no file".
            return found
    except Exception:
        if not first.was_refused:
            raise
    finally:
        _first_tries.remove(first)
    with setting(_try, _Try(waits=True)):
        return call()


def find_in_cache(call: Call) -> object:
    module = call()
    if (current := _try.get()) is not None:
        current.used_cache = True
    return module
