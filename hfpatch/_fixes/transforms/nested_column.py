"""A field of a column, such as `dataset["a"]["b"]`, can be iterated. 4.0 and 4.1.0 forget its source."""

from __future__ import annotations

from datasets import arrow_dataset

from hfpatch import _decisions
from hfpatch._engine.call import Call


def each_value(call: Call) -> object:
    column = call.args[0]
    if isinstance(column.source, arrow_dataset.Dataset):
        return call()
    _decisions.fired("failed-calls", "it iterated a field of a column")
    return (value[column.column_name] for value in column.source)
