"""A dataset with no rows is saved or pushed. Before 5.2 the estimate of its files' size divides by zero."""

from __future__ import annotations

from hfpatch import _decisions
from hfpatch._engine.call import Call


def estimate_bytes(call: Call) -> object:
    try:
        return call()
    except ZeroDivisionError:
        if len(call.args[0]):
            raise
    _decisions.fired("failed-calls", "it estimated the size of a dataset with no rows")
    return 0
