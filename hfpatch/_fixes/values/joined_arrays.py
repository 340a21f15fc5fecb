"""A `map` by rows keeps the `ArrayXD` columns that its function does not touch.

From 2.8 to 2.16 stock joins their rows as if each were the whole of its array, and not a slice of it. After a
shuffle or a selection, rows then get the arrays of other rows. Otherwise a later batch can be corrupt.
See https://github.com/huggingface/datasets/pull/6283
"""

from __future__ import annotations

import pyarrow

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._faults import or_stock, suppress
from hfpatch._fixes.values import arrays, miscasts

_CHANGE = "each row keeps its own array, where stock gives it that of another row"


def _stored(kind: pyarrow.DataType) -> pyarrow.DataType:
    """`kind`, with plain lists in the place of each `ArrayXD`."""
    if isinstance(kind, pyarrow.ExtensionType):
        return kind.storage_type
    if pyarrow.types.is_struct(kind):
        return pyarrow.struct([field.with_type(_stored(field.type)) for field in kind])
    if pyarrow.types.is_list(kind) or pyarrow.types.is_fixed_size_list(kind):
        return pyarrow.list_(_stored(kind.value_type), getattr(kind, "list_size", -1))
    return kind


def _as(array: pyarrow.Array, kind: pyarrow.DataType) -> pyarrow.Array:
    if isinstance(array, pyarrow.ExtensionArray):
        return array.storage
    if isinstance(kind, pyarrow.ExtensionType):
        return pyarrow.ExtensionArray.from_storage(kind, array)
    return arrays.rebuilt(array, kind, None, lambda values, kind, feature: values)


def _chunks(columns: list[pyarrow.Array]) -> list[pyarrow.Array]:
    """The chunks of the columns, if all are of one type that has an `ArrayXD`."""
    if not columns or not any(
        isinstance(part, pyarrow.ExtensionType) for part in arrays.parts(columns[0].type)
    ):
        return []
    is_one_type = all(column.type == columns[0].type for column in columns)
    return [chunk for column in columns for chunk in arrays.chunks(column)] if is_one_type else []


def _joined(chunks: list[pyarrow.Array]) -> pyarrow.Array:
    stored = _stored(chunks[0].type)
    return _as(pyarrow.concat_arrays([_as(chunk, stored) for chunk in chunks]), chunks[0].type)


def join(call: Call) -> object:
    columns = list(call.get("arrays"))
    call.set("arrays", columns)
    joined = None
    with or_stock("join the rows of an ArrayXD"):
        if chunks := _chunks(columns):
            joined = _joined(chunks)
            call.set("arrays", chunks)  # Stock would take them out again.
    if joined is None:
        return call()
    with suppress(*arrays.MISFITS):  # Rows that were in order come out right, and keep stock's bytes.
        if miscasts.is_sound(made := call(), joined):
            return made
    what = "it joined the rows of an ArrayXD by their own offsets"
    _decisions.corrected("exact-values", what, "map", _CHANGE, _decisions.SAME_NAME, "an ArrayXD")
    return joined


def look(call: Call) -> None:
    if (chunks := _chunks(list(call.get("arrays")))) and not miscasts.is_sound(call.result, _joined(chunks)):
        _decisions.foresee("exact-values", "map", _CHANGE, "an ArrayXD", is_certain=False)
