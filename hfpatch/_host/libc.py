"""The few C library calls that Python does not wrap."""

from __future__ import annotations

import functools
from typing import Any


def call(name: str, *arguments: object) -> int | None:
    """The function's result, or None where there is no such function."""
    function = _find(name)
    if function is None:
        return None
    import ctypes

    def convert(value: object) -> object:
        if isinstance(value, bytearray):  # for the function to fill
            return ctypes.byref(ctypes.c_char.from_buffer(value))
        return ctypes.c_long(value) if isinstance(value, int) else value

    return int(function(*map(convert, arguments)))


@functools.lru_cache(maxsize=None)
def _find(name: str) -> Any:
    try:
        import ctypes

        return getattr(ctypes.CDLL(None), name)
    except (ImportError, AttributeError, OSError, TypeError):
        return None
