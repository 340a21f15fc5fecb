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


def query(call: Call) -> object:
    rows: Any = call()
    for index, field in enumerate(rows.schema):
        if isinstance(field.type, stock._ArrayXDExtensionType):
            _decisions.corrected(
                "exact-values",
                "it exported an ArrayXD as lists",
                "to_json",
                "it writes each array, where stock writes one number",
                _decisions.OUTPUT,
                f"the column {field.name!r}",
            )
            lists = [chunk.storage for chunk in rows.column(index).chunks]
            rows = rows.set_column(index, field.name, pyarrow.chunked_array(lists, field.type.storage_type))
    return rows
