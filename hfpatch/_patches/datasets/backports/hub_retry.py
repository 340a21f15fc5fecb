"""hub-retry: when the Hub answers `datasets` with 429 or a server error, it is asked again.

The wait is what `Retry-After` or `RateLimit` says, or else doubles, and has jitter so that ranks spread out.
Only reads that `datasets` makes of the Hub are repeated, and not where stock would go on with its cache.
See https://huggingface.co/docs/hub/rate-limits
"""

from __future__ import annotations

import glob
import itertools
import os
import random
import re
import sys
import time
import traceback
from contextvars import ContextVar
from typing import Any

from datasets import config, naming

from hfpatch._engine import gates
from hfpatch._engine.patch import Call, Change, Hook, Release, Shared
from hfpatch._log import warn_once

# The seconds for which each status is waited out. The Hub counts requests in windows of five minutes.
_PATIENCE = {429: 660.0, 500: 30.0, 502: 30.0, 503: 30.0, 504: 30.0}
_TRANSPORTS = {
    "requests": ("requests.adapters", "HTTPAdapter.send"),
    "httpx": ("httpx", "HTTPTransport.handle_request"),
    "httpx2": ("httpx2", "HTTPTransport.handle_request"),
}

_jitter = random.SystemRandom()  # Ranks seed the global generator alike, and its draws are the user's.
_cached: ContextVar[bool] = ContextVar("cached", default=False)
_refused: dict[str, float] = {}  # since when, by address; so the client's own retries share one bound


def _is_our_read(request: Any) -> bool:
    url = str(request.url)
    callers = (frame.f_globals.get("__package__") for frame, _ in traceback.walk_stack(sys._getframe()))
    return (
        url.startswith(config.HF_ENDPOINT.rstrip("/") + "/")
        and (request.method in ("GET", "HEAD") or "/paths-info/" in url)
        and any(str(package).partition(".")[0] == "datasets" for package in callers)
    )


def _pause(headers: Any, attempt: int) -> float:
    told = re.fullmatch(r"\s*(\d+)\s*", headers.get("Retry-After", ""))
    told = told or re.search(r"\br=0\s*;\s*t=(\d+)", headers.get("RateLimit", ""))
    spread = _jitter.uniform(0.25, 1) * min(2**attempt, 30)
    return float(int(told[1]) + spread / 4 if told else spread)


def _send(call: Call) -> Any:
    request = call.get("request")
    for attempt in itertools.count():
        response, url = call(), str(request.url)
        if response.status_code not in _PATIENCE or _cached.get() or not _is_our_read(request):
            _refused.pop(url, None)
            return response
        pause, patience = _pause(response.headers, attempt), _PATIENCE[response.status_code]
        if time.monotonic() - _refused.get(url, -patience * 2) > patience * 2:
            _refused[url] = time.monotonic()
        if time.monotonic() + pause > _refused.setdefault(url, time.monotonic()) + patience:
            return response
        warn_once(
            f"the Hub answered {response.status_code}. Trying again, for up to {patience:.0f} s.", "hub-retry"
        )
        response.close()
        time.sleep(pause)


def find_dataset(call: Call) -> object:
    """From 2.16 stock falls back at once on a copy in the cache."""
    if gates.loaded("datasets") < (2, 16):
        return call()
    *namespace, name = str(call.get("path")).split("/")
    folder = "___".join([*namespace, naming.camelcase_to_snakecase(name)])
    root = os.path.expanduser(call.get("cache_dir") or config.HF_DATASETS_CACHE)
    built = glob.glob(
        os.path.join(glob.escape(os.path.join(root, folder)), "*", "*", "*", "dataset_info.json")
    )
    reset = _cached.set(bool(built))
    try:
        return call()
    finally:
        _cached.reset(reset)


def _changes(release: Release) -> list[Change]:
    hooks = [
        Hook(*place, _send, ("request",)) for client, place in _TRANSPORTS.items() if client in sys.modules
    ]
    if release < (2, 16):
        return [*hooks]
    return [*hooks, Shared("hfpatch._patches.datasets.owners", "loading_hooks")]


CHANGES = {"datasets": _changes}
