"""A label such as -100, which marks a token to ignore, is kept. 2.3 refuses any below -1."""

from __future__ import annotations

import pyarrow
import pyarrow.compute

from hfpatch import _decisions
from hfpatch._engine.call import Call


def cast_storage(call: Call) -> object:
    storage = call.get("storage")
    if not isinstance(storage, pyarrow.IntegerArray) or (pyarrow.compute.min(storage).as_py() or 0) >= -1:
        return call()
    _decisions.fired("failed-calls", "it kept a label below -1")
    call.set("storage", pyarrow.compute.max_element_wise(storage, -1))
    return storage.cast(call().type)  # Stock has checked the largest label.
