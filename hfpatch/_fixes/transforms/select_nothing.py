"""`select([])` gives a dataset with no rows. 2.0 asks for the largest of the indices, and fails."""

from __future__ import annotations

from typing import Sized

from hfpatch import _decisions
from hfpatch._engine.call import Call


def select(call: Call) -> object:
    dataset, indices = call.get("self"), call.get("indices")
    if not (len(dataset) and isinstance(indices, Sized) and not len(indices)) or dataset.list_indexes():
        return call()
    _decisions.fired("failed-calls", "it selected no rows")
    empty = type(dataset)(dataset.data.slice(0, 0), info=dataset.info.copy(), split=dataset.split)
    shown = (dataset._format_type, dataset._format_columns, dataset._output_all_columns)
    return empty.with_format(*shown, **dataset._format_kwargs)
