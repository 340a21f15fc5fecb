"""`sort` sorts all rows of a selection.

2.10.0 asks the selection for as many rows as the table under it has. That fails if it has fewer, and loses
rows if it has more.
See https://github.com/huggingface/datasets/pull/5587
"""

from __future__ import annotations

from hfpatch import _decisions
from hfpatch._engine.call import Call


def sort(call: Call) -> object:
    dataset = call.get("self")
    if len(dataset) and len(dataset) != len(dataset.data) and not dataset.list_indexes():
        what = "it sorted all rows of a selection"
        if len(dataset) > len(dataset.data):
            change = f"it has {len(dataset)} rows, where stock's has {len(dataset.data)}"
            _decisions.corrected("right-rows", what, "sort", change, _decisions.NEW_NAME)
        else:  # Stock fails.
            _decisions.fired("right-rows", what)
        # The copy has a fingerprint of its own, so stock's cached order is not found.
        call.set("self", dataset.with_format("arrow").flatten_indices().with_format(**dataset.format))
    return call()
