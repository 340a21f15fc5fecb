"""Keeps our stubs out of fingerprints. This goes with every patch of `datasets`.

dill follows the functions that a hashed one names, and before 0.3.6 it hashes a method by its code and
globals. It is shown the stock ones.
"""

from __future__ import annotations

import functools
import sys
import threading
from typing import Callable

from hfpatch._engine.call import Call
from hfpatch._engine.stubs import stock

_inspecting = threading.local()


def save_stock(call: Call) -> object:
    value = call.args[1]
    original = stock(value)
    # An original that stock saves by name is no longer found under it, but its replacement is.
    by_name = (
        original is not value
        and callable(value)
        and value.__module__ == original.__module__
        and sys.modules["dill"]._dill._locate_function(value)
    )
    return call.function(call.args[0], value if by_name else original, *call.args[2:], **call.kwargs)


def stock_globals(globalvars: Callable[..., object]) -> Callable[..., object]:
    """dill stops at a function that calls itself only if it finds that very function under its name."""

    def of_stock(func: object, *args: object, **kwargs: object) -> object:
        if (function := stock(func)) is func:
            return globalvars(func, *args, **kwargs)
        outer = getattr(_inspecting, "function", None)
        if function is outer:
            return {}
        _inspecting.function = function
        try:
            return globalvars(function, *args, **kwargs)
        finally:
            _inspecting.function = outer

    return functools.wraps(globalvars)(of_stock)
