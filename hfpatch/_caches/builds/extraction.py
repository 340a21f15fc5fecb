"""An archive is extracted into a private folder, under a lease, and published whole."""

from __future__ import annotations

import contextlib
import copy
import os
from contextvars import ContextVar
from typing import Any

from hfpatch._caches.builds import stock_locks
from hfpatch._engine import gates, settings
from hfpatch._engine.call import Call
from hfpatch._paths import Path
from hfpatch._sharing.leases import build

_attempt: ContextVar[build.Attempt | None] = ContextVar("attempt", default=None)


def extract_once(call: Call) -> object:
    manager = call.get("self")
    force = call.get("force_extract", False)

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
        locks_input = gates.loaded("datasets") < (2, 8)
        lock = f"{archive}.lock" if locks_input else str(Path(output).with_suffix(".lock"))
        with stock_locks.hold(lock, output), contextlib.suppress(build.Produced):
            build.until_kept(staged, _attempt)

    # Stock's method, made to always call `extract`, which checks for the result inside the lock.
    always = copy.copy(manager)
    always.extractor = type("Extractor", (manager.extractor,), {"extract": staticmethod(extract)})
    call.set("self", always)
    call.set("force_extract", True)
    return call()


def lock_extraction(call: Call) -> object:
    path = os.fspath(call.args[0])
    return contextlib.nullcontext() if _attempt.get() else stock_locks.hold(path, path)
