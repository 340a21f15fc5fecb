"""A batch of a stream has every column that one of its rows has.

Before 2.5 it has those of its first row. Any other is lost, and a later row that lacks one is an error.
"""

from __future__ import annotations

from hfpatch import _decisions
from hfpatch._engine.call import Call


def _change(rows: list[dict[str, object]]) -> str | None:
    lost = sorted(set().union(*rows) - rows[0].keys()) if rows else None
    return f"it keeps {lost}, which stock drops as the batch's first row lacks them" if lost else None


def make_batch(call: Call) -> object:
    rows = call.get("examples")
    names = set().union(*rows)
    if min(map(len, rows), default=0) < len(names):
        what = "it filled in the columns that some rows of a batch lack"
        _decisions.fired("right-rows", what)
        if change := _change(rows):
            _decisions.corrected("right-rows", what, "batched map", change, _decisions.STREAM, "a stream")
        call.set("examples", [{**dict.fromkeys(names), **row} for row in rows])
    return call()


def look(call: Call) -> None:
    if change := _change(call.get("examples")):
        _decisions.foresee("right-rows", "batched map", change, "a stream", is_certain=False)
