"""From 2.20 the numbers of a JSON array or `field` pass through pandas, which changes some.

It parses a float inexactly, writes one with ten decimals, so that 1e-12 becomes 0, and takes integers with
a null among them for floats. Stock reads each file first. Only if its table or the text shows one of these
is the text parsed again, and the exact numbers put in their places.
From 4.7 to 5.0.0 the same decoder also trips over a byte order mark.

Stock may read a column as whole numbers, such as 3 for 3.0000000000000004. That column stays as it is if the
load has other files or integer features, since the exact value could fail the load.

See https://github.com/huggingface/datasets/pull/8243
"""

from __future__ import annotations

import codecs
import functools
import io
import json
import re
import sys
from contextvars import ContextVar
from typing import Any, Callable, Iterator

import pyarrow

from hfpatch._engine import gates, stubs
from hfpatch._engine.call import Call
from hfpatch._faults import or_stock, suppress
from hfpatch._fixes.loaders import exact_numbers, json_heads, rebuilds
from hfpatch._stock import Builder, data_files

_JSON = "datasets.packaged_modules.json.json"
_FLOATS = "inexact floats"
_INTEGERS = "rounded integers"
_CHANGE = "its numbers keep their digits, where stock rounds some or reads them inexactly"
_FLOAT = re.compile(r"[0-9]+(?:\.[0-9]+(?:[eE][-+]?[0-9]+)?|[eE][-+]?[0-9]+)")
_LONG_INTEGER = re.compile("[0-9]{16}")

# The text that stock is making a table of, and whether it rounds its floats to ten decimals on the way
_document: ContextVar[tuple[str | bytes, bool] | None] = ContextVar("document", default=None)


def noting_text(stock: Callable[[Any], object]) -> Callable[[Any], object]:
    def ujson_loads(text: Any) -> object:
        if text[:1] != b"{":  # From 4.7 this is called for each of the JSON Lines too.
            text = text[3:] if text[:3] == codecs.BOM_UTF8 else text
            if isinstance(text, str) or text[:1] == b"[":
                _document.set((text, True))
        return stock(text)

    return ujson_loads


class _Text(io.TextIOBase):
    """A file that is read at once. `StringIO` would copy the text, at four bytes a character."""

    def __init__(self, text: str) -> None:
        self._text = text

    def read(self, size: int | None = -1) -> str:
        return self._text


def read_with_pandas(call: Call) -> object:
    if isinstance(call.args[0], io.StringIO):  # It holds the `field` of a document, written out again.
        return call()
    _document.set(None)
    frame = call.function(_Text(text := call.args[0].read()), **call.kwargs)
    _document.set((text, False))
    return frame


def cast(call: Call) -> object:
    """Stock has made a table of a file, and is about to give it the features."""
    if (document := _document.get()) is not None:
        _document.set(None)
        with or_stock("keep the digits of JSON numbers"):
            call.args = (call.args[0], _corrected(call.args[0], call.args[1], *document), *call.args[2:])
    return call()


def _corrected(builder: Builder, table: pyarrow.Table, text: str | bytes, is_rounded: bool) -> object:
    suspects = exact_numbers.suspects(table, text if is_rounded else None)
    try:
        document: Any = json.loads(text, object_hook=_without_texts) if suspects else None
    except ValueError:  # pandas is more lenient.
        return table
    for name in suspects:
        values = _column(document if builder.config.field is None else document[builder.config.field], name)
        if fault := _change(builder, name, table[name], values):
            rebuilds.say_as_it_is_read(fault[1])
            table = table.set_column(table.column_names.index(name), name, fault[0])
    return table


def _without_texts(members: dict[str, object]) -> dict[str, object]:
    """Drop an object's strings to save memory, since stock still holds its own copy of them."""
    return {key: value for key, value in members.items() if type(value) is not str}


def _column(rows: Any, name: str) -> list[Any]:
    if isinstance(rows, dict):
        return list(values.values() if isinstance(values := rows.get(name, ()), dict) else values)
    if rows and isinstance(rows[0], list) and name.isdecimal():
        return [row[int(name)] if int(name) < len(row or ()) else None for row in rows]
    return [row.get(name) if isinstance(row, dict) else row for row in rows]


def _change(
    builder: Builder, name: str, column: pyarrow.ChunkedArray, values: list[Any]
) -> tuple[pyarrow.ChunkedArray, rebuilds.Fault] | None:
    """The exact column, and how it differs. None if it does not differ, or if it could fail the load."""
    found = exact_numbers.exact(column, values)
    if found is None:
        return None
    features = builder.config.features or builder.info.features
    if features is not None and name in features:
        with suppress(pyarrow.ArrowException):
            kind = features.arrow_schema.field(name).type
            if found.column.cast(kind).equals(column.cast(kind, safe=False)):
                return None  # As when the feature has single precision.
            found = found._replace(fits_as_before=True)
    elif features is None and len(data_files(builder)) == 1:
        found = found._replace(fits_as_before=found.fits_as_before or _is_json(builder))
    if not found.fits_as_before:
        return None
    key = _INTEGERS if isinstance(found.new, int) else _FLOATS
    change = f"it has {found.new!r}, where stock reads {found.old!r}"
    return found.column, rebuilds.Fault(key, change, rebuilds.column(builder, name))


def _is_json(builder: Builder) -> bool:
    """Whether the source is not an archive, which may hold several files."""
    return not rebuilds.source(builder).endswith((".zip", ".tar", ".tgz", ".tar.gz", ".7z", ".rar"))


def _is_rounded(builder: Builder) -> bool:
    """Whether stock writes the rows out again, with ten decimals, before it makes a table of them."""
    return builder.config.field is not None or gates.loaded("datasets") >= (4, 7)


def _as_stock_reads(builder: Builder, text: str) -> pyarrow.Table:
    module = sys.modules[_JSON]
    if _is_rounded(builder):
        text = module.ujson_dumps(stubs.stock(module.ujson_loads)(text))
    if builder.config.field is not None or gates.loaded("datasets") < (4, 7):
        return pyarrow.Table.from_pandas(module.pandas_read_json(io.StringIO(text)), preserve_index=False)
    return pyarrow.Table.from_pylist(json.loads(text))


def _numbers(value: object) -> Iterator[object]:
    if isinstance(value, (list, dict)):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _numbers(member)
    elif isinstance(value, float) or (isinstance(value, int) and abs(value) > exact_numbers.EXACT_AS_FLOAT):
        yield value


def _would_change(builder: Builder, name: str, values: list[Any]) -> rebuilds.Fault | None:
    """What `cast` would do to the first `values` of a column."""
    text = json.dumps([{name: each} for each in values])
    with suppress(ValueError, TypeError, OverflowError):  # Stock has its own answer to such rows.
        read = _as_stock_reads(builder, text)
        if exact_numbers.suspects(read, text if _is_rounded(builder) else None) and (
            found := _change(builder, name, read[name], values)
        ):
            return found[1]
    return None


def _may_have_misread_number(builder: Builder, text: str) -> bool:
    """Whether stock may misread a number in `text`. This must be quick, since every load calls it."""
    module = sys.modules[_JSON]
    floats = set(_FLOAT.findall(text))
    loads = stubs.stock(module.ujson_loads)
    with suppress(ValueError):
        read = loads(f"[{','.join(floats)}]")
        if _is_rounded(builder):
            read = (json.loads if builder.config.field is None else loads)(module.ujson_dumps(read))
        return read != list(map(float, floats)) or _LONG_INTEGER.search(text) is not None
    return True


@rebuilds.finds_wrong_builds
def _changes_numbers(builder: Builder, folder: str) -> rebuilds.Fault | None:
    for rows in json_heads.of_documents(builder, functools.partial(_may_have_misread_number, builder)):
        objects = [row if isinstance(row, dict) else {"text": row} for row in rows]
        for name in dict.fromkeys(key for row in objects for key in row):
            values = _column(objects, name)
            if next(_numbers(values), None) is not None and (fault := _would_change(builder, name, values)):
                return fault
    return None


@rebuilds.foresees_wrong_builds
def _without_the_numbers(builder: Builder, folder: str) -> rebuilds.Fault | None:
    fault = _changes_numbers(builder, folder)
    return fault and fault._replace(change=_CHANGE)


def looking_at_text(stock: Callable[[Any], object]) -> Callable[[Any], object]:
    def ujson_loads(text: Any) -> object:
        if text[:3] == codecs.BOM_UTF8:
            rebuilds.foresee_as_it_is_read("each object keeps its own keys", "JSON with a byte order mark")
        elif isinstance(text, str) or text[:1] == b"[":
            _document.set((text, True))
        return stock(text)

    return ujson_loads


def look_at_pandas(call: Call) -> None:
    if not isinstance(call.args[0], io.StringIO):
        _document.set(("", False))


def look_at_table(call: Call) -> None:
    if (document := _document.get()) is not None:
        _document.set(None)
        for name in exact_numbers.suspects(call.args[1], document[0] if document[1] else None):
            rebuilds.foresee_as_it_is_read(_CHANGE, rebuilds.column(call.args[0], name))
