"""`sort` gives Arrow only its key columns, each in one chunk. Before 19 pyarrow is slow to merge many."""

from __future__ import annotations

import numpy
import pyarrow

from hfpatch._engine.call import Call
from hfpatch._fixes.selections import chunks

_ROW_BYTES = 128  # on average. The copy of such a key is small beside the chunk that stock makes of each row.


def sort_indices(call: Call) -> object:
    table = call.args[0]
    names = list(dict.fromkeys(key[0] for key in call.kwargs.get("sort_keys", ())))
    if type(table) is pyarrow.Table and names and all(_is_worth_joining(table[name]) for name in names):
        columns = [chunks.joined(table[name]) for name in names]
        if all(column is not None and not _has_nan(column) for column in columns):
            call.args = (pyarrow.Table.from_arrays(columns, names), *call.args[1:])
    return call()


def _has_nan(array: pyarrow.Array) -> bool:
    """Whether an array of floats has a NaN or a null. Where Arrow sorts these can depend on the chunks."""
    return bool(
        pyarrow.types.is_floating(array.type) and numpy.isnan(array.to_numpy(zero_copy_only=False)).any()
    )


def _is_worth_joining(column: pyarrow.ChunkedArray) -> bool:
    is_simple = chunks.is_plain(column.type) and not column.type.num_fields
    return bool(
        is_simple and column.num_chunks >= chunks.FEWEST and column.nbytes <= _ROW_BYTES * column.num_chunks
    )
