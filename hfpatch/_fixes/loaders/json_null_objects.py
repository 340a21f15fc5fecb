"""In 4.1 to 4.5 a JSON object that `features` wants as a string is garbled, or fails, beside a null."""

from __future__ import annotations

import pyarrow
from datasets.features import features as stock

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._fixes.loaders import json_heads, rebuilds
from hfpatch._stock import Builder

_KEY = "a null among objects"
_CHANGE = "a null stays null and each object is JSON, where stock garbles them"


def cast(call: Call) -> object:
    builder, table = call.args
    for index, name in enumerate(table.column_names):
        column = table[name]
        if _is_garbled(builder, name, column):
            _decisions.fired("right-rows", "it kept a null among JSON objects that become strings")
            if not column[0].is_valid:  # Otherwise stock fails.
                rebuilds.say_as_it_is_read(rebuilds.Fault(_KEY, _CHANGE, rebuilds.column(builder, name)))
            texts = iter(call.function(builder, pyarrow.table({name: column.drop_null()}))[name].to_pylist())
            spread = [next(texts) if is_valid else None for is_valid in column.is_valid().to_pylist()]
            table = table.set_column(index, name, pyarrow.array(spread, pyarrow.string()))
    return call.function(builder, table)


def look(call: Call) -> None:
    builder, table = call.args
    for name in (name for name in table.column_names if _is_garbled(builder, name, table[name])):
        rebuilds.foresee_as_it_is_read(_CHANGE, rebuilds.column(builder, name))


def _is_garbled(builder: Builder, name: str, column: pyarrow.ChunkedArray) -> bool:
    return bool(column.null_count and pyarrow.types.is_struct(column.type) and _is_text(builder, name))


def _is_text(builder: Builder, name: str) -> bool:
    features = builder.config.features
    return bool(features and features.get(name) == stock.Value("string"))


@rebuilds.finds_wrong_builds
def _starts_with_null(builder: Builder, folder: str) -> rebuilds.Fault | None:
    """A null anywhere else made stock fail, so it has left no build."""
    if not getattr(builder.config, "features", None):
        return None
    for head in json_heads.heads(builder):
        rows = [row for row in json_heads.rows(head.decode(errors="replace")) if isinstance(row, dict)]
        for name in {name for row in rows for name, value in row.items() if isinstance(value, dict)}:
            if rows[0].get(name) is None and _is_text(builder, name):
                return rebuilds.Fault(_KEY, _CHANGE, rebuilds.column(builder, name))
    return None
