"""`Dataset.from_buffer` reads the row numbers from `indices_buffer`.

Before 5.2 it takes the first column of the data for them, which gives other rows or an error.
"""

from __future__ import annotations

import datasets.table

from hfpatch import _decisions
from hfpatch._engine.call import Call

_CHANGE = "its rows are those of indices_buffer, where stock reads their numbers from the data"


def look(call: Call) -> None:
    if call.get("indices_buffer") is not None:
        _decisions.foresee("right-rows", "from_buffer", _CHANGE)


def from_buffer(call: Call) -> object:
    buffer = call.get("indices_buffer")
    if buffer is None:
        return call()
    what = "it read the row numbers from their own buffer"
    _decisions.corrected("right-rows", what, "from_buffer", _CHANGE, _decisions.NEW_NAME)
    call.set("indices_buffer", None)
    whole = call()
    indices = datasets.table.InMemoryTable.from_buffer(buffer)
    return type(whole)(whole.data, info=whole.info, split=whole.split, indices_table=indices)
