"""The few C library calls that Python does not wrap."""

from __future__ import annotations

import functools
from typing import Any


def call(name: str, *arguments: int) -> int | None:
    """The function's result, or None where there is no such function."""
    function = _find(name)
    return None if function is None else int(function(*arguments))


@functools.lru_cache(maxsize=None)
def _find(name: str) -> Any:
    try:
        import ctypes

        function = getattr(ctypes.CDLL(None), name)
    except (ImportError, AttributeError, OSError, TypeError):
        return None
    return lambda *arguments: function(*map(ctypes.c_ulong, arguments))
