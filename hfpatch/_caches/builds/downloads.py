"""`get_from_cache` downloads a file under a lease."""

from __future__ import annotations

import contextlib
import os
from contextvars import ContextVar
from typing import Iterator

from hfpatch import _decisions
from hfpatch._caches.builds import stock_locks
from hfpatch._engine import settings
from hfpatch._engine.call import Call
from hfpatch._sharing.leases import build, files

_attempt: ContextVar[build.Attempt | None] = ContextVar("attempt", default=None)


def download(call: Call) -> object:
    try:
        return build.until_kept(call, _attempt, reuse=not call.get("force_download"))
    except build.Produced as produced:
        _decisions.fired("build-lock", "it spared this process a download")
        return produced.target


def lock_download(call: Call) -> object:
    attempt = _attempt.get()
    return call() if attempt is None else _downloading(os.fspath(call.args[0]), attempt)


@contextlib.contextmanager
def _downloading(lock: str, attempt: build.Attempt) -> Iterator[None]:
    target = lock[: -len(".lock")]
    leased = attempt.exclusive(target, lambda: os.path.exists(target), settings.current())
    with stock_locks.hold(lock, target), leased as work:
        # An earlier holder may still be writing to this file, and another user's is read-only.
        if work.lease.holder.tokens or not os.access(target + ".incomplete", os.W_OK):
            files.remove(target + ".incomplete")
        yield


def finish(call: Call) -> object:
    attempt = _attempt.get()
    if attempt is not None and attempt.build is not None:
        files.sync(call.args[0])
        attempt.build.check()
    return call()
