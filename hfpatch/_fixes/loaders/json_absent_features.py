"""Before 2.8 a JSON load with `features` fails if a file, or part of one, has no row with one of them."""

from __future__ import annotations

import pyarrow

from hfpatch import _decisions
from hfpatch._engine.call import Call


def cast(call: Call) -> object:
    features = call.args[0].config.features
    table = call.get("pa_table")
    if features and set(table.column_names) < set(features):
        _decisions.fired("failed-calls", "it filled a feature that a JSON file lacks with nulls")
        columns = {
            field.name: table[field.name]
            if field.name in table.column_names
            else pyarrow.nulls(len(table), field.type)
            for field in features.type
        }
        call.set("pa_table", pyarrow.table(columns))
    return call()
