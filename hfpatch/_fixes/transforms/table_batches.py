"""`Dataset.batch` works in the Arrow format, where stock's own function fails for want of a dict."""

from __future__ import annotations

import copy

import datasets
import pyarrow

from hfpatch import _decisions
from hfpatch._engine.call import Call


def batch(call: Call) -> object:
    dataset = call.args[0]
    if dataset._format_type != "arrow" or not len(dataset):
        return call()
    _decisions.fired("failed-calls", "it batched a dataset in the Arrow format")
    lists = datasets.Features({name: [feature] for name, feature in dataset.features.items()})
    twin = copy.copy(dataset)
    twin.map = lambda _, **options: dataset.map(_as_one_row, features=lists, **options)
    call.args = (twin, *call.args[1:])
    return call()


def _as_one_row(table: pyarrow.Table) -> pyarrow.Table:
    lists = [pyarrow.ListArray.from_arrays([0, len(table)], each.combine_chunks()) for each in table.columns]
    return pyarrow.table(lists, table.column_names)
