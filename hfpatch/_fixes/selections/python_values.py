"""Python's values for a batch, by way of numpy. An older pyarrow first makes an Arrow scalar of each item.

The dicts of a batch may share the string objects of their keys, where stock's dicts have equal strings. Plain
`pickle` shows the difference, and a fingerprint does not.
"""

from __future__ import annotations

import functools
from typing import Any, Callable, Iterator, cast

import numpy
import pyarrow
from pyarrow import types

from hfpatch._engine import gates
from hfpatch._fixes.arrow_types import is_list
from hfpatch._fixes.selections import chunks

_ROWS_AT_ONCE = 2048  # It bounds the copies that are made beside the result.
_LONG_LIST = 128
_IS_ARROW_QUICK = gates.loaded("pyarrow") >= (25, 0, 1)  # It makes no scalars, so there is less to gain.


def _is_worth_a_look(table: pyarrow.Table) -> bool:
    if type(table) is not pyarrow.Table or table.num_rows < chunks.FEWEST or not table.num_columns:
        return False
    return not _IS_ARROW_QUICK or bool(table.column(0).num_chunks >= 4 * chunks.MANY)


def of_batch(stock: Callable[[object, pyarrow.Table], object]) -> Callable[[object, pyarrow.Table], object]:
    @functools.wraps(stock)
    def extract_batch(self: object, pa_table: pyarrow.Table) -> object:
        if not _is_worth_a_look(pa_table):
            return stock(self, pa_table)
        return dict(zip(pa_table.column_names, map(values, pa_table.columns)))

    return extract_batch


def of_column(stock: Callable[[object, pyarrow.Table], object]) -> Callable[[object, pyarrow.Table], object]:
    @functools.wraps(stock)
    def extract_column(self: object, pa_table: pyarrow.Table) -> object:
        if not _is_worth_a_look(pa_table):
            return stock(self, pa_table)
        return values(pa_table.column(0))

    return extract_column


def values(column: pyarrow.ChunkedArray) -> Any:
    if not _is_worth_converting(column):
        return column.to_pylist()
    found: list[object] = []
    try:
        for array in _pieces(column):
            is_quick = _IS_ARROW_QUICK and not _has_long_lists_of_numbers(array)
            found += array.to_pylist() if is_quick else _listed(array)
    except pyarrow.ArrowException:  # A text is no UTF-8, for which stock has another error.
        return column.to_pylist()
    return found


def _is_worth_converting(column: pyarrow.ChunkedArray) -> bool:
    kind = column.type
    if len(column) < chunks.MANY:
        return bool(kind.num_fields and not column.null_count and _starts_long(column))
    if not kind.num_fields and column.num_chunks * chunks.FEWEST > len(column):
        return chunks.is_plain(kind) and chunks.are_small(column)
    return chunks.is_plain(kind)


def _starts_long(column: pyarrow.ChunkedArray) -> bool:
    """Whether the first row is a long list with no null.

    Items among nulls are converted no faster than on stock.
    """
    if not is_list(column.type) or not chunks.is_plain(column.type):
        return False
    items = column[0].values
    return len(items) >= chunks.FEWEST and not items.null_count


def _has_long_lists_of_numbers(array: pyarrow.Array) -> bool:
    if len(array) < chunks.MANY or not is_list(array.type):
        return False
    return _is_number(array.type.value_type) and len(array.flatten()) >= _LONG_LIST * len(array)


def _is_number(kind: pyarrow.DataType) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind))


def _pieces(column: pyarrow.ChunkedArray) -> Iterator[pyarrow.Array]:
    if column.num_chunks < chunks.FEWEST or not chunks.are_small(column):
        arrays = column.iterchunks()
    elif column.num_chunks <= _ROWS_AT_ONCE and (whole := chunks.joined(column)) is not None:
        arrays = [whole]
    else:
        starts = range(0, column.num_chunks, _ROWS_AT_ONCE)
        ends = [*starts[1:], column.num_chunks]
        arrays = (pyarrow.concat_arrays(map(column.chunk, range(*span))) for span in zip(starts, ends))
    for array in arrays:
        if len(array) <= _ROWS_AT_ONCE:
            yield array
        else:
            yield from (array.slice(start, _ROWS_AT_ONCE) for start in range(0, len(array), _ROWS_AT_ONCE))


def _listed(array: pyarrow.Array) -> list[Any]:
    kind = array.type
    if array.null_count or not len(array) or (len(array) < chunks.FEWEST and not kind.num_fields):
        return cast("list[Any]", array.to_pylist())
    if types.is_struct(kind):
        names = [field.name for field in kind]
        return [dict(zip(names, row)) for row in zip(*map(_listed, array.flatten()))]
    if not kind.num_fields:
        return cast("list[Any]", array.to_numpy(zero_copy_only=False).tolist())
    if types.is_fixed_size_list(kind):
        bounds = (numpy.arange(len(array) + 1) * kind.list_size).tolist()
    else:
        offsets = array.offsets.to_numpy()
        bounds = (offsets - offsets[0]).tolist()
    spans = map(slice, bounds, bounds[1:])
    items = array.flatten()
    if items.null_count or not _is_number(items.type):
        return list(map(_listed(items).__getitem__, spans))
    numbers = items.to_numpy()
    return [numbers[span].tolist() for span in spans]
