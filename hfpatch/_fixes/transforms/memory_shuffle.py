"""`shuffle(keep_in_memory=True)` works for a dataset in a file.

Before 2.6 stock names a cache file all the same, and `select` refuses to be given both.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import ContextManager

from hfpatch import _decisions
from hfpatch._engine.call import Call, setting

_is_in_memory: ContextVar[bool] = ContextVar("is_in_memory", default=False)


def shuffle(call: Call) -> ContextManager[None]:
    return setting(
        _is_in_memory, bool(call.get("keep_in_memory")) and not call.get("indices_cache_file_name")
    )


def select(call: Call) -> object:
    if _is_in_memory.get() and call.get("indices_cache_file_name"):
        _decisions.fired("failed-calls", "it kept the order of a shuffle in memory")
        call.set("indices_cache_file_name", None)
    return call()
