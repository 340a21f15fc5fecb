"""Takes a nested Arrow array apart and puts it together in another type, keeping each null and length.

Only lists and structs are handled here. What they hold is converted by stock.
"""

from __future__ import annotations

from typing import Any, Callable

import numpy
import pyarrow
from pyarrow import types

from hfpatch._fixes.arrow_types import is_list

# It is given an array, the type that it must get, and its feature if that is known.
Convert = Callable[[Any, Any, object], Any]

MISFITS = (TypeError, ValueError, NotImplementedError)  # Arrow's errors derive from these.


class UnevenRows(TypeError):
    """Lists cannot get a fixed size, as a row has another length."""


def is_nested(kind: pyarrow.DataType) -> bool:
    return kind.num_fields > 0 or isinstance(kind, pyarrow.ExtensionType)


def parts(kind: pyarrow.DataType) -> list[pyarrow.DataType]:
    """`kind`, and the types at every depth inside it."""
    if is_list(kind):
        inside = [kind.value_type]
    elif types.is_struct(kind):
        inside = [field.type for field in kind]
    else:
        inside = []
    return [kind, *(part for inner in inside for part in parts(inner))]


def chunks(column: pyarrow.Array | pyarrow.ChunkedArray) -> list[pyarrow.Array]:
    return list(column.chunks) if isinstance(column, pyarrow.ChunkedArray) else [column]


def is_valid(column: pyarrow.Array | pyarrow.ChunkedArray) -> bool:
    """pyarrow's JSON reader, for one, can make lists whose offsets lie outside of their values."""
    try:
        column.validate(full=True)
    except pyarrow.ArrowInvalid:
        return False
    return True


def present(array: pyarrow.Array) -> numpy.ndarray:
    """A numpy array that is true for each row that is not null."""
    return array.is_valid().to_numpy(zero_copy_only=False)


def offsets(lists: pyarrow.Array) -> numpy.ndarray:
    """Where each row starts in `lists.values`, and where the last ends. A slice keeps all of its values."""
    if types.is_fixed_size_list(lists.type):
        return (lists.offset + numpy.arange(len(lists) + 1)) * lists.type.list_size
    if len(lists) == 0:  # It may have no buffer of offsets.
        return numpy.zeros(1, "int64")
    return lists.offsets.to_numpy().astype("int64")


def items(lists: pyarrow.Array) -> pyarrow.Array:
    """The items of the rows that are not null. An old pyarrow's `flatten` gives others too."""
    bounds = offsets(lists)
    window = lists.values.slice(int(bounds[0]), int(bounds[-1] - bounds[0]))
    if lists.null_count == 0 or len(window) == 0:
        return window
    return window.filter(pyarrow.array(numpy.repeat(present(lists), numpy.diff(bounds))))


def rebuilt(
    array: pyarrow.Array | pyarrow.ChunkedArray, kind: pyarrow.DataType, feature: object, convert: Convert
) -> pyarrow.Array | pyarrow.ChunkedArray:
    """`array` with the type `kind`. A struct gets nulls for the fields that it lacks."""

    def walk(array: pyarrow.Array, kind: pyarrow.DataType, feature: object) -> pyarrow.Array:
        if isinstance(array, pyarrow.ExtensionArray):
            array = array.storage
        if hasattr(feature, "cast_storage"):
            return convert(array, kind, feature)
        if isinstance(kind, pyarrow.ExtensionType):
            return pyarrow.ExtensionArray.from_storage(kind, walk(array, kind.storage_type, None))
        if types.is_null(array.type) and (is_list(kind) or types.is_struct(kind)):
            array = pyarrow.nulls(
                len(array), pyarrow.list_(array.type) if is_list(kind) else pyarrow.struct([])
            )
        if is_list(array.type) and is_list(kind):
            return _lists(array, kind, walk(items(array), kind.value_type, _item_feature(feature)))
        if not (types.is_struct(array.type) and types.is_struct(kind)):
            return convert(array, kind, feature)
        # Unlike `field`, `flatten` hides whatever is stored under a null struct.
        found = {field.name: child for field, child in zip(array.type, array.flatten())}
        if set(found) - {field.name for field in kind}:
            raise TypeError(f"Couldn't cast array of type {array.type} to {kind}")
        children = [
            walk(
                found.get(field.name, pyarrow.nulls(len(array))),
                field.type,
                _field_feature(feature, field.name),
            )
            for field in kind
        ]
        return _with_nulls_of(array, kind, children)

    made = [walk(chunk, kind, feature) for chunk in chunks(array)]
    return pyarrow.chunked_array(made, kind) if isinstance(array, pyarrow.ChunkedArray) else made[0]


def _lists(array: pyarrow.Array, kind: pyarrow.DataType, values: pyarrow.Array) -> pyarrow.Array:
    """`values` are the `items` of `array`, converted."""
    is_there = present(array)
    lengths = numpy.diff(offsets(array)) * is_there
    if not types.is_fixed_size_list(kind):
        width = "int64" if types.is_large_list(kind) else "int32"
        bounds = pyarrow.array(numpy.append(0, numpy.cumsum(lengths))).cast(width)
        return _with_nulls_of(array, kind, [values], bounds.buffers()[1])
    if (lengths[is_there] != kind.list_size).any():
        raise UnevenRows(f"Couldn't cast array of type {array.type} to {kind}: a row has another length")
    if array.null_count:  # A null row of a fixed size takes up room among the values.
        is_item = numpy.repeat(is_there, kind.list_size)
        values = values.take(pyarrow.array(numpy.cumsum(is_item) - 1, mask=~is_item))
    return _with_nulls_of(array, kind, [values])


def _with_nulls_of(
    array: pyarrow.Array, kind: pyarrow.DataType, children: list[pyarrow.Array], *buffers: object
) -> pyarrow.Array:
    validity = pyarrow.array(present(array)).buffers()[1] if array.null_count else None
    made = pyarrow.Array.from_buffers(kind, len(array), [validity, *buffers], children=children)
    made.validate()
    return made


def _item_feature(feature: object) -> object:
    if isinstance(feature, (list, tuple)):
        return feature[0]
    return getattr(feature, "feature", getattr(feature, "dtype", None))  # 2.21 calls it `dtype`.


def _field_feature(feature: object, name: str) -> object:
    if isinstance(feature, dict):
        return feature[name]
    inner = getattr(feature, "feature", None)  # Before 4.0, a `Sequence` of dicts is a dict of lists.
    return [inner[name]] if isinstance(inner, dict) else None
