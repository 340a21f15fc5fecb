"""Before 5.2 the items of a JSON list that starts with `null` can move to other rows, or be garbage.

Before pyarrow 27, its reader drops the nulls that come before it knows the items' type, but keeps the
offsets. The result does not pass Arrow's quick validation, so only then is the column read again.
"""

from __future__ import annotations

import io
import re
from typing import Any

import pyarrow
import pyarrow.json

from hfpatch._engine.call import Call
from hfpatch._faults import or_stock, suppress
from hfpatch._fixes.loaders import json_heads, rebuilds
from hfpatch._stock import Builder

_KEY = "lists that start with null"
_CHANGE = "a list that starts with null keeps its items, where stock moves them to other rows"


def parse(call: Call) -> object:
    table = call()
    if not _is_valid(table) and isinstance(call.args[0], io.BytesIO):
        with or_stock("read again a JSON list that starts with null"):
            return _read_again(table, call.args[0].getvalue(), call.kwargs.get("read_options"))
    return table


def look(call: Call) -> None:
    if (builder := json_heads.reading.get()) is not None and not _is_valid(call.result):
        rebuilds.foresee_as_it_is_read(_CHANGE, rebuilds.source(builder))


def _read_again(table: pyarrow.Table, lines: bytes, options: object) -> object:
    for name in (name for name in table.column_names if not _is_valid(table[name])):
        if (builder := json_heads.reading.get()) is not None:
            rebuilds.say_as_it_is_read(rebuilds.Fault(_KEY, _CHANGE, rebuilds.column(builder, name)))
    types = pyarrow.json.ParseOptions(explicit_schema=table.schema)
    table = pyarrow.json.read_json(io.BytesIO(lines), read_options=options, parse_options=types)
    # A list that holds nothing but nulls has no type to give.
    broken = [field for field in table.schema if not _is_valid(table[field.name])]
    rows: list[Any] = json_heads.rows(lines.decode("utf-8-sig")) if broken else []
    for field in broken:
        column = pyarrow.array([row.get(field.name) for row in rows], field.type)
        table = table.set_column(table.schema.get_field_index(field.name), field, column)
    return table


def _is_valid(data: pyarrow.Table | pyarrow.ChunkedArray) -> bool:
    try:
        data.validate()
    except pyarrow.ArrowInvalid:
        return False
    return True


@rebuilds.finds_wrong_builds
def _shifts_items(builder: Builder, folder: str) -> rebuilds.Fault | None:
    for head in json_heads.heads(builder):
        if re.search(rb"\[\s*null", head):
            lines = head if head.rstrip().endswith(b"}") else head.rpartition(b"\n")[0]
            options = pyarrow.json.ReadOptions(use_threads=False)
            with suppress(pyarrow.ArrowException):
                if not _is_valid(pyarrow.json.read_json(io.BytesIO(lines), read_options=options)):
                    return rebuilds.Fault(_KEY, _CHANGE, rebuilds.source(builder))
    return None
