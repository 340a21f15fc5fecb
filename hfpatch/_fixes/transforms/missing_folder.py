"""`map` makes the folder of its `cache_file_name`, as it does from 3.0."""

from __future__ import annotations

import os
from contextvars import ContextVar
from typing import ContextManager

from hfpatch import _decisions
from hfpatch._engine.call import Call, setting

_named: ContextVar[bool] = ContextVar("named", default=False)


def map_rows(call: Call) -> ContextManager[None]:
    """The folder of a build that was deleted must stay away, or an old release would take it for a build."""
    return setting(_named, bool(call.get("cache_file_name")))


def temporary_file(call: Call) -> object:
    """Stock writes the result beside its final place."""
    try:
        return call()
    except FileNotFoundError:
        folder = call.kwargs.get("dir")
        if not (folder and _named.get()) or os.path.lexists(folder):
            raise
    _decisions.fired("failed-calls", "it made the folder of a cache file")
    os.makedirs(folder, exist_ok=True)
    return call()
