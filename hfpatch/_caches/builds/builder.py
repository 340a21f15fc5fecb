"""`download_and_prepare` builds in a private folder, under a lease, and publishes it whole."""

from __future__ import annotations

import contextlib
import os
from contextvars import ContextVar
from typing import Any, Iterator

from hfpatch import _decisions
from hfpatch._caches.builds import stock_locks
from hfpatch._engine import settings
from hfpatch._engine.call import Call
from hfpatch._sharing.leases import build
from hfpatch._stock import reuses_build

_attempt: ContextVar[build.Attempt | None] = ContextVar("attempt", default=None)


def prepare(call: Call) -> object:
    reuse = reuses_build(call.get("download_mode"))
    while True:
        with contextlib.suppress(build.Produced):  # Stock then finds the dataset cached, and loads its info.
            return build.until_kept(call, _attempt, reuse)
        _decisions.fired("build-lock", "it kept this process from building what another had in hand")


def lock(call: Call) -> object:
    path = os.fspath(call.args[0])
    attempt = _attempt.get()
    # Stock names one lock after the folder that it fills.
    if attempt is not None and attempt.build is not None:
        folder, name = os.path.split(path)
        ours, stocks = (
            os.path.basename(p) for p in (attempt.build.staging, f"{attempt.build.lease.target}.incomplete")
        )
        path = os.path.join(folder, name.replace(ours, stocks))
    return stock_locks.hold(path, path[: -len("_builder.lock")] if path.endswith("_builder.lock") else path)


def swap_incomplete_dir(call: Call) -> object:
    """Stock defines `incomplete_dir` afresh in each call that has something to build."""
    stock = call()
    attempt = _attempt.get()
    if attempt is None or getattr(stock, "__name__", None) != "incomplete_dir":
        return stock
    return lambda folder: stock(folder) if "://" in folder else _staged(folder, attempt, stock)


@contextlib.contextmanager
def _staged(folder: str, attempt: build.Attempt, stock: Any) -> Iterator[str]:
    info = os.path.join(folder, "dataset_info.json")
    with attempt.exclusive(folder, lambda: os.path.exists(info), settings.current()) as work:
        if not work.staged:
            with stock(folder) as incomplete:
                yield incomplete
            return
        work.lease.start_pulse()  # A build runs the job's own code.
        os.makedirs(work.staging)
        yield os.path.join(os.path.dirname(folder), os.path.basename(work.staging))  # spelled as stock's is
        work.publish()
