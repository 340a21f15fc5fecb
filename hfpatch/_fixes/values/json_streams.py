"""The part of newer-data that decodes the `Json` values of a filtered stream.

From 3.3 stock passes the rows of a filter through Arrow once more, and takes them for decoded afterwards.
"""

from __future__ import annotations

from typing import Any

from hfpatch._engine.call import Call
from hfpatch._fixes.values import json_values


def _has_converted_its_rows(node: Any) -> bool:
    if type(node).__name__ == "StepExamplesIterable":
        node = node.ex_iterable
    return type(node).__name__ == "RebatchedArrowExamplesIterable" and not node.ex_iterable.iter_arrow


def each_row(call: Call) -> object:
    source = call.args[0].ex_iterable
    columns = json_values.json_columns(call.args[0].features or {})
    if not (columns and source.is_typed and source.iter_arrow and _has_converted_its_rows(source)):
        return call()
    return ((key, json_values.as_feature_decodes(columns, row)) for key, row in call())
