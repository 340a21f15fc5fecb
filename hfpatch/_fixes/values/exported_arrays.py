"""`to_json` writes an `ArrayXD` as nested lists.

In every release pandas takes the column's dimensions for rows and columns. It writes one number in the place
of each array, and as many rows as the array is high.
"""

from __future__ import annotations

from typing import Any

import pyarrow
from datasets.features import features as stock

from hfpatch import _decisions
from hfpatch._engine.call import Call

_CHANGE = "it writes each array, where stock writes one number"


def look(call: Call) -> None:
    for field in call.result.schema:
        if isinstance(field.type, stock._ArrayXDExtensionType):
            _decisions.foresee("exact-values", "to_json", _CHANGE, f"the column {field.name!r}")


def query(call: Call) -> object:
    rows: Any = call()
    for index, field in enumerate(rows.schema):
        if isinstance(field.type, stock._ArrayXDExtensionType):
            what, subject = "it exported an ArrayXD as lists", f"the column {field.name!r}"
            _decisions.corrected("exact-values", what, "to_json", _CHANGE, _decisions.OUTPUT, subject)
            lists = [chunk.storage for chunk in rows.column(index).chunks]
            rows = rows.set_column(index, field.name, pyarrow.chunked_array(lists, field.type.storage_type))
    return rows
