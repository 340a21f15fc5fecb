"""A `map` of single rows works in the Arrow format. Before 3.0.2 stock feeds it tables of `batch_size`."""

from __future__ import annotations

from hfpatch._engine.call import Call


def map_rows(call: Call) -> object:
    formatting = call.get("self")._formatting
    if formatting and formatting.format_type == "arrow" and not call.get("batched"):
        call.set("batch_size", 1)
    return call()
