"""A slice of a concatenation keeps its columns when it is pickled, as it is for a worker.

Stock pickles only the tables that the slice touches. Before 2.19 the columns and types that came from the
others are lost. An empty slice touches none, and no release can unpickle it.
See https://github.com/huggingface/datasets/pull/6715
"""

from __future__ import annotations

from typing import Any

import datasets.table

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._faults import or_stock
from hfpatch._stock import ConcatenationTable


def _lacks_columns(table: ConcatenationTable) -> bool:
    missing = {(field.name, field.type.id) for field in table.schema}
    for row in table.blocks:
        missing -= {(field.name, field.type.id) for block in row for field in block.schema}
        if not missing:
            return False
    return True


def _with_empty_block(state: dict[str, Any], schema: Any) -> dict[str, Any]:
    """Stock gives the other blocks the columns of this one, so it can read such a state too."""
    what = "it kept the columns of a slice of a concatenation"
    if state["blocks"]:
        change = f"it keeps all of the columns {schema.names}, where stock loses some or their types"
        _decisions.corrected(
            "right-rows", what, "pickle or worker's copy", change, _decisions.SAME_NAME, "a concatenation"
        )
    else:  # Stock cannot unpickle it.
        _decisions.fired("right-rows", what)
    return {**state, "blocks": [[datasets.table.InMemoryTable(schema.empty_table())], *state["blocks"]]}


def get_state(call: Call) -> object:
    table = call.args[0]
    state = call()
    with or_stock("keep the columns of a concatenation"):
        if _lacks_columns(table):
            return _with_empty_block(state, table.schema)
    return state


def look(call: Call) -> None:
    table = call.args[0]
    if table.blocks and _lacks_columns(table):
        change = f"it keeps all of the columns {table.schema.names}, where stock loses some or their types"
        _decisions.foresee(
            "right-rows", "pickle or worker's copy", change, "a concatenation", is_certain=False
        )


def set_state(call: Call) -> object:
    """From 2.19 the state has the schema. So it stays as it is, and so do the fingerprints that hold it."""
    state = call.get("state")
    if not state["blocks"] and state.get("schema") is not None:
        call.set("state", _with_empty_block(state, state["schema"]))
    return call()
