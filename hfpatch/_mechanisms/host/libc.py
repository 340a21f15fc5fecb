"""The few C library calls that Python does not wrap."""

from __future__ import annotations

import functools
from typing import Any


def call(name: str, *arguments: Any) -> int | None:
    """The function's result, or None where there is no such function."""
    function = find(name)
    if function is None:
        return None
    import ctypes

    def convert(value: Any) -> Any:
        if isinstance(value, bytearray):  # for the function to fill
            return ctypes.byref(ctypes.c_char.from_buffer(value))
        return ctypes.c_long(value) if isinstance(value, int) else value

    return int(function(*map(convert, arguments)))


@functools.lru_cache(maxsize=None)
def find(name: str) -> Any:
    for library in (None, "librt.so.1"):  # Before glibc 2.34 the timers are in the second.
        try:
            import ctypes

            return getattr(ctypes.CDLL(library), name)
        except (ImportError, AttributeError, OSError, TypeError):
            pass
    return None
