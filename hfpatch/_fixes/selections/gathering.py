"""Stock's table of the selected rows, without the Arrow and numpy scalars that it makes for each row."""

from __future__ import annotations

import functools
import itertools
from typing import Any, Callable

import numpy
import pyarrow

from hfpatch._stock import Table

_FEWEST = 4


def gather(stock: Callable[[Any, Any], object]) -> Callable[[Any, Any], object]:
    @functools.wraps(stock)
    def fast_gather(self: Table, indices: numpy.ndarray) -> object:
        if type(indices) is not numpy.ndarray or indices.dtype != numpy.int64 or len(indices) < _FEWEST:
            return stock(self, indices)
        return pyarrow.Table.from_batches(rows_at(self, indices), schema=self._schema)

    return fast_gather


def rows_at(table: Table, positions: numpy.ndarray) -> list[pyarrow.RecordBatch]:
    """A batch of one row for each position."""
    numbers = numpy.searchsorted(table._offsets, positions, side="right") - 1
    batches = map(table._batches.__getitem__, numbers.tolist())
    offsets = (positions - table._offsets[numbers]).tolist()
    return list(map(pyarrow.RecordBatch.slice, batches, offsets, itertools.repeat(1)))


def query_selection(stock: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(stock)
    def query(table: Table, key: Any, indices: Table) -> object:
        if type(key) is int or (positions := _positions(key, indices)) is None:
            return stock(table, key, indices)
        return table.fast_gather(positions.astype(numpy.int64) % table.num_rows)

    return query


def _positions(key: Any, indices: Table) -> numpy.ndarray | None:
    """Where the rows of `key` are in the table, or None for a key that is left to stock."""
    if type(key) is slice:
        key = range(*key.indices(indices.num_rows))
    if type(key) not in (range, list) or len(key) < _FEWEST:
        return None
    if type(key) is range and key.step == 1 and key.start >= 0:
        found = indices.fast_slice(key.start, len(key))
    elif set(map(type, key)) == {int} and min(key) >= 0 and max(key) < indices.num_rows:
        found = indices.fast_gather(numpy.array(key, numpy.int64))
    else:
        return None
    column = found.column(0)
    return column.to_numpy() if len(column) and not column.null_count else None
