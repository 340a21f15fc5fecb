"""What every patch of `datasets` has in common."""

from __future__ import annotations

import sys
from typing import Any, Callable, Sequence

from hfpatch._engine import hooks as engine_hooks
from hfpatch._engine.patch import Call, Hook, Release, Target

ARROW = "datasets.arrow_dataset"
BUILDER = "datasets.builder"
PY_UTILS = "datasets.utils.py_utils"


def target(hooks: Callable[[Release], Sequence[Hook]]) -> Target:
    return Target("datasets", "datasets", (2, 0), 5, lambda release: [*hooks(release), *_same_hashes()])


def dill_release() -> Release:
    from packaging.version import Version

    return Version(sys.modules["dill"].__version__).release[:3]


def _same_hashes() -> list[Hook]:
    """Before 0.3.6, dill hashes a method by its code and globals, so show it the stock ones."""
    if dill_release() >= (0, 3, 6):
        return []
    return [
        Hook(PY_UTILS, "Pickler.save", _save_stock, needs=("obj",)),
        Hook("dill.detect", "globalvars", _stock_globals, needs=("func",)),
    ]


def _save_stock(call: Call) -> Any:
    value = call.args[1]
    original = engine_hooks.stock(value)
    # An original that stock saves by name is no longer found under it, but its replacement is.
    by_name = (
        original is not value
        and callable(value)
        and value.__module__ == original.__module__
        and sys.modules["dill"]._dill._locate_function(value)
    )
    return call.function(call.args[0], value if by_name else original, *call.args[2:], **call.kwargs)


def _stock_globals(call: Call) -> Any:
    call.set("func", engine_hooks.stock(call.get("func")))
    return call()
