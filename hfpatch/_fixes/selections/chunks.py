"""Which columns can be joined without a difference, and the joining itself."""

from __future__ import annotations

import functools
from typing import Iterator

import pyarrow
from pyarrow import types

from hfpatch._engine import gates
from hfpatch._fixes.arrow_types import is_list

FEWEST = 16  # Fewer chunks, or rows, are not worth the look.
MANY = 64  # A read of fewer short rows does not earn back what the look and the join cost.
_SMALL_CHUNK_BYTES = 4096  # Copying a larger one costs more than handling it alone.


def is_text(kind: pyarrow.DataType) -> bool:
    texts = (types.is_string, types.is_large_string, types.is_binary, types.is_large_binary)
    return any(is_one(kind) for is_one in texts)


def is_plain(kind: pyarrow.DataType) -> bool:
    """Whether chunks of this type can be joined.

    A dictionary cannot, as each chunk has its own, and nor can an extension or another rare type.
    """
    return not isinstance(kind, pyarrow.BaseExtensionType) and _is_plain(kind)


@functools.lru_cache(maxsize=256)
def _is_plain(kind: pyarrow.DataType) -> bool:
    if types.is_struct(kind):
        return bool(0 < kind.num_fields == len({field.name for field in kind if is_plain(field.type)}))
    if types.is_fixed_size_list(kind) and gates.loaded("pyarrow") < (13,):
        return False  # There `flatten` fails if all are null. Before 10 it ignores a slice's bounds too.
    if is_list(kind):
        return is_plain(kind.value_type)
    is_number = types.is_integer(kind) or types.is_float32(kind) or types.is_float64(kind)
    return bool(is_number or types.is_boolean(kind) or is_text(kind))


def layers(array: pyarrow.Array) -> Iterator[pyarrow.Array]:
    """The array, and all the arrays inside it."""
    yield array
    if types.is_struct(array.type):
        for field in array.flatten():
            yield from layers(field)
    elif is_list(array.type):
        yield from layers(array.flatten())


def has_nulls(array: pyarrow.Array) -> bool:
    return any(layer.null_count for layer in layers(array))


def are_small(column: pyarrow.ChunkedArray) -> bool:
    """Whether the column's chunks are small.

    Only three are measured, since Arrow is slow to measure them all.
    """
    count = column.num_chunks
    return all(column.chunk(index).nbytes <= _SMALL_CHUNK_BYTES for index in (0, count // 2, count - 1))


def joined(column: pyarrow.ChunkedArray) -> pyarrow.Array | None:
    """One array, or None if the column is too large for one."""
    try:
        # A table joins in one step. A column would first make a Python object of each chunk.
        whole = pyarrow.Table.from_arrays([column], ["column"]).combine_chunks().column(0)
    except (pyarrow.ArrowInvalid, pyarrow.ArrowCapacityError):
        return None
    return whole.chunk(0) if whole.num_chunks == 1 else None
