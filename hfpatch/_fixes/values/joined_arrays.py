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


def join(call: Call) -> object:
    columns = list(call.get("arrays"))
    call.set("arrays", columns)
    if not columns or not any(
        isinstance(part, pyarrow.ExtensionType) for part in arrays.parts(columns[0].type)
    ):
        return call()
    joined = None
    with or_stock("join the rows of an ArrayXD"):
        kind = columns[0].type
        stored = _stored(columns[0].type)
        if all(column.type == kind for column in columns):
            chunks = [chunk for column in columns for chunk in arrays.chunks(column)]
            joined = _as(pyarrow.concat_arrays([_as(chunk, stored) for chunk in chunks]), kind)
            call.set("arrays", chunks)  # Stock would take them out again.
    if joined is None:
        return call()
    with suppress(*arrays.MISFITS):  # Rows that were in order come out right, and keep stock's bytes.
        if miscasts.is_sound(made := call(), joined):
            return made
    _decisions.corrected(
        "exact-values",
        "it joined the rows of an ArrayXD by their own offsets",
        "map",
        "each row keeps its own array, where stock gives it that of another row",
        _decisions.SAME_NAME,
        "an ArrayXD",
    )
    return joined
