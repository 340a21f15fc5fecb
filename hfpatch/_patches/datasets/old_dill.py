"""Keeps our hooks out of fingerprints. The catalog adds this to every patch of `datasets`.

Before 0.3.6, dill hashes a method by its code and globals, so it is shown the stock ones.
"""

from __future__ import annotations

import sys
import threading

from hfpatch._engine import gates
from hfpatch._engine.hooks import stock
from hfpatch._engine.patch import Call, Hook, Release
from hfpatch._patches.datasets import PY_UTILS

_inspecting = threading.local()


def hooks(_: Release) -> list[Hook]:
    if gates.loaded("dill") >= (0, 3, 6):
        return []
    return [
        Hook(PY_UTILS, "Pickler.save", _save_stock, needs=("obj",)),
        Hook("dill.detect", "globalvars", _stock_globals, needs=("func",)),
    ]


def _save_stock(call: Call) -> object:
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


def _stock_globals(call: Call) -> object:
    """dill stops at a function that calls itself only if it finds that very function under its name."""
    function, outer = stock(call.get("func")), getattr(_inspecting, "function", None)
    if function is outer and function is not call.get("func"):
        return {}
    call.set("func", function)
    _inspecting.function = function
    try:
        return call()
    finally:
        _inspecting.function = outer
