"""Finds what the values of a field have in common, and makes an Arrow column of them.

A shape is the name of a type, a list of one shape, or a dict of shapes. As from 4.7, a field is `JSON` if
its values are of several kinds, or are objects with different keys. Each such value is stored as its text.
"""

from __future__ import annotations

import json
import re
from typing import Any, Dict, List, Sequence, Union

import pyarrow

from hfpatch._fixes.loaders.mixed.reading import Row

Shape = Union[str, List[Any], Dict[str, Any]]

NULL, JSON = "null", "json"
_NAMES = {bool: "bool", float: "float64", str: "string"}
_SURROGATE = re.compile("[\ud800-\udfff]")
_EXACT_AS_FLOAT = 2**53
_WHOLE, _LARGE = "whole", "large"  # integers that a float can hold, and those that it cannot


def merged(shape: Shape, value: object) -> Shape:
    """The shape that fits `value` too. A list or a dict is changed in place."""
    if value is None or shape == JSON:
        return shape
    if isinstance(value, dict):
        shape = dict.fromkeys(value, NULL) if shape == NULL else shape
        if not (value and isinstance(shape, dict) and shape.keys() == value.keys()):
            return JSON
        for name, member in value.items():
            shape[name] = merged(shape[name], member)
        return shape
    if isinstance(value, list):
        shape = [NULL] if shape == NULL else shape
        if not isinstance(shape, list):
            return JSON
        for item in value:
            shape[0] = merged(shape[0], item)
        return shape
    name = _name_of(value)
    if shape in (NULL, name):
        return name
    wider = [each for each in (shape, name) if each != _WHOLE]
    return wider[0] if wider in ([_LARGE], ["float64"]) else JSON


def _name_of(value: object) -> str:
    if type(value) is int:
        return _WHOLE if abs(value) <= _EXACT_AS_FLOAT else _LARGE if -(2**63) <= value < 2**63 else JSON
    return _NAMES[type(value)]


def add_row(columns: dict[str, Shape], row: Row) -> None:
    for name, value in row.fields.items():
        columns[name] = merged(columns.get(name, NULL), value)


def has_json(shape: Shape) -> bool:
    if isinstance(shape, str):
        return shape == JSON
    return any(map(has_json, shape.values() if isinstance(shape, dict) else shape))


def description(shape: Shape) -> object:
    """The feature, as the newest release writes it down. newer-data lets an older release read that."""
    if isinstance(shape, dict):
        return {name: description(member) for name, member in shape.items()}
    if isinstance(shape, list):
        return {"feature": description(shape[0]), "_type": "List"}
    return {"_type": "Json"} if shape == JSON else {"dtype": _dtype(shape), "_type": "Value"}


def _dtype(name: str) -> str:
    return "int64" if name in (_WHOLE, _LARGE) else name


def stored_type(shape: Shape) -> pyarrow.DataType:
    if isinstance(shape, dict):
        return pyarrow.struct({name: stored_type(member) for name, member in shape.items()})
    if isinstance(shape, list):
        return pyarrow.list_(stored_type(shape[0]))
    return pyarrow.type_for_alias("string" if shape == JSON else _dtype(shape))


def _stored(shape: Shape, value: Any) -> object:
    if value is None or isinstance(shape, str):
        is_text = shape == JSON and value is not None
        return json.dumps(value, ensure_ascii=False, separators=(",", ":")) if is_text else value
    if isinstance(shape, list):
        return [_stored(shape[0], item) for item in value]
    return {name: _stored(member, value[name]) for name, member in shape.items()}


def column(name: str, shape: Shape, rows: Sequence[Row]) -> pyarrow.Array:
    values = [row.fields.get(name) for row in rows]
    if has_json(shape):
        values = [_stored(shape, value) for value in values]
    try:
        return pyarrow.array(values, stored_type(shape))
    except UnicodeError:
        row = next(
            row for row in rows if _SURROGATE.search(json.dumps(row.fields.get(name), ensure_ascii=False))
        )
        raise row.problem(f"has half of a surrogate pair in its field {name!r}") from None
