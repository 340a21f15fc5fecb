"""`sort` sorts all rows of a selection.

2.10.0 asks the selection for as many rows as the table under it has. That fails if it has fewer, and loses
rows if it has more.
See https://github.com/huggingface/datasets/pull/5587
"""

from __future__ import annotations

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._stock import Dataset


def sort(call: Call) -> object:
    dataset = call.get("self")
    if not len(dataset) or len(dataset) == len(dataset.data) or dataset.list_indexes():
        return call()
    # The copy has a fingerprint of its own, so stock's cached order is not found.
    flat = dataset.with_format("arrow").flatten_indices().with_format(**dataset.format)
    what = "it sorted all rows of a selection"
    if len(dataset) > len(dataset.data):
        cause = _decisions.corrected("right-rows", what, "sort", _change(dataset), _decisions.NEW_NAME)
        _decisions.mark(flat._fingerprint, cause)
    else:  # Stock fails.
        _decisions.fired("right-rows", what)
    call.set("self", flat)
    return call()


def look(call: Call) -> None:
    if len(dataset := call.get("self")) > len(dataset.data):
        _decisions.mark(call.result._fingerprint, _decisions.foresee("right-rows", "sort", _change(dataset)))


def _change(dataset: Dataset) -> str:
    return f"it has {len(dataset)} rows, where stock's has {len(dataset.data)}"
