"""An archive is extracted into a private folder, under a lease, and published whole."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from hfpatch._engine import settings
from hfpatch._engine.patch import Call, Hook, Release
from hfpatch._mechanisms.leases import build
from hfpatch._patches.datasets.builds import stock_locks

_EXTRACT = "datasets.utils.extract"

_attempt: ContextVar[build.Attempt | None] = ContextVar("attempt", default=None)


def hooks(release: Release) -> list[Hook]:
    extract = functools.partial(_extract, locks_input=release < (2, 8))
    return [
        Hook(_EXTRACT, "ExtractManager.extract", extract, ("force_extract",)),
        Hook(_EXTRACT, "FileLock", _lock),
    ]


def _extract(call: Call, locks_input: bool) -> object:
    manager, force = call.get("self"), call.get("force_extract", False)

    def extract(archive: str, output: str, *args: object, **kwargs: object) -> None:
        def staged() -> None:
            attempt: Any = _attempt.get()
            with attempt.exclusive(
                output, lambda: not manager._do_extract(output, force), settings.current()
            ) as work:
                manager.extractor.extract(archive, work.staging if work.staged else output, *args, **kwargs)
                if os.path.lexists(work.staging):  # An empty archive leaves nothing.
                    work.publish()

        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(output), exist_ok=True)
        lock = f"{archive}.lock" if locks_input else str(Path(output).with_suffix(".lock"))
        with stock_locks.hold(lock, output), contextlib.suppress(build.Produced):
            build.until_kept(staged, _attempt)

    # Stock's method, made to always call `extract`, which checks for the result inside the lock.
    always = copy.copy(manager)
    always.extractor = type("Extractor", (manager.extractor,), {"extract": staticmethod(extract)})
    call.set("self", always)
    call.set("force_extract", True)
    return call()


def _lock(call: Call) -> object:
    path = os.fspath(call.args[0])
    return contextlib.nullcontext() if _attempt.get() else stock_locks.hold(path, path)
