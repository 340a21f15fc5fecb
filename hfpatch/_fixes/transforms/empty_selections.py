"""A selection of no rows stays empty.

Before 2.6 `map` hands it back with the whole table still under it. So `save_to_disk` writes every row that
was filtered out, and `unique` lists their values. A second `filter` takes that table for its row numbers.
2.0 also keeps the columns that the `map` is to remove.
See https://github.com/huggingface/datasets/pull/5043 and https://github.com/huggingface/datasets/pull/5087
"""

from __future__ import annotations

import copy

from hfpatch import _decisions
from hfpatch._engine import gates
from hfpatch._engine.call import Call


def map_rows(call: Call) -> object:
    dataset = call.get("self")
    if len(dataset):
        return call()
    if len(dataset.data):
        _decisions.corrected(
            "right-rows",
            "it dropped the rows under an empty selection",
            "map or save",
            f"it has no rows, where stock would save all {len(dataset.data)} of the source",
            _decisions.SAME_NAME,
            "an empty selection",
        )
        empty = copy.copy(dataset)
        empty._data = dataset.data.slice(0, 0)
        empty._indices = None
        call.set("self", empty)
    mapped = call()
    removed = call.get("remove_columns")
    if removed and gates.loaded("datasets") < (2, 1):
        _decisions.corrected(
            "right-rows",
            "it removed the columns of an empty dataset",
            "map",
            f"it removes {removed!r}, which stock keeps",
            _decisions.NEW_NAME,
            "an empty dataset",
        )
        names = [removed] if isinstance(removed, str) else removed
        return mapped.remove_columns([name for name in names if name in mapped.column_names])
    return mapped


def filter_rows(call: Call) -> object:
    dataset = call.get("self")
    kept = call()
    if len(dataset) or not len(dataset.data):
        return kept
    _decisions.corrected(
        "right-rows",
        "it kept an empty selection empty",
        "filter",
        "it has no rows, where stock's has some again",
        _decisions.NEW_NAME,
        "an empty selection",
    )
    return dataset


def look_at_map(call: Call) -> None:
    """Stock's `filter` and `save_to_disk` go through `map`."""
    dataset = call.get("self")
    if not len(dataset) and len(dataset.data):
        change = "it stays empty, where stock's has rows again when it is filtered or saved"
        _decisions.foresee(
            "right-rows", "map, filter or save", change, "an empty selection", is_certain=False
        )
    if not len(dataset) and call.get("remove_columns") and gates.loaded("datasets") < (2, 1):
        _decisions.foresee(
            "right-rows",
            "map",
            "it removes the columns, which stock keeps",
            "an empty dataset",
            is_certain=False,
        )
