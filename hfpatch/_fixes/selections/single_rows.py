"""The part of fast-maps by which an unbatched `map` reads its rows and their columns a block at a time.

Stock's loop iterates the dataset in the Arrow format, and gives the function a `LazyRow` over each table of
one row. Those tables and rows are the same here.
"""

from __future__ import annotations

import collections
import functools
from typing import Any, Callable, Iterator

import numpy
import pyarrow
from datasets import arrow_dataset, table

from hfpatch._faults import suppress
from hfpatch._fixes.selections import chunks, python_values

_BLOCK_ROWS = 256
_BLOCK_BYTES = 2**20  # A larger column has rows that take far longer than the work around them.
_READS = 4  # A column is converted once it has been read this often, and in most rows of the block so far.


class _Block:
    def __init__(self, rows: pyarrow.Table) -> None:
        self._rows = rows
        self._reads: collections.Counter[str] = collections.Counter()
        self._values: dict[str, dict[int, object]] = {}

    def values(self, name: str, number: int) -> dict[int, object]:
        """By their numbers, the values of a column that are converted and have not been handed out."""
        if name not in self._values:
            self._reads[name] += 1
            if self._reads[name] < max(_READS, number / 2):
                return {}
            self._values[name] = {}
            with suppress(Exception):  # Stock then raises this at the row that has the bad value.
                column = self._rows.column(name).slice(number)
                if _is_of_texts_and_numbers(column.type) and column.nbytes <= _BLOCK_BYTES:
                    self._values[name] = dict(enumerate(python_values.values(column), number))
        return self._values[name]


def _is_of_texts_and_numbers(kind: pyarrow.DataType) -> bool:
    """The size of booleans, which Arrow holds as bits, does not show what they take in Python."""
    return chunks.is_plain(kind) and "bool" not in str(kind)


_latest: tuple[pyarrow.Table, _Block, int] | None = None  # the row that was given last, in any thread


def iterating(stock: Callable[[Any], Iterator[object]]) -> Callable[[Any], Iterator[object]]:
    @functools.wraps(stock)
    def iterate(self: Any) -> Iterator[object]:
        if type(self) is not arrow_dataset.Dataset or not _gives_tables(self):
            return stock(self)
        if len(self) < chunks.FEWEST or not self.data.num_columns:
            return stock(self)
        return _in_order(self) if self._indices is None else _selected(self)

    return iterate


def _gives_tables(dataset: Any) -> bool:
    return dataset._format_type == "arrow" and dataset._format_columns is None


def _in_order(dataset: Any) -> Iterator[pyarrow.Table]:
    global _latest
    try:
        for rows in table.table_iter(dataset.data, _BLOCK_ROWS):
            block = _Block(rows)
            for number in range(len(rows)):
                row = rows.slice(number, 1)
                _latest = row, block, number
                yield row
    finally:
        _latest = None


def _selected(dataset: Any) -> Iterator[pyarrow.Table]:
    global _latest
    try:
        for start in range(0, len(dataset), _BLOCK_ROWS):
            positions = dataset._indices.fast_slice(start, _BLOCK_ROWS).column(0).to_numpy()
            rows = dataset.data.fast_gather(positions.astype(numpy.int64) % dataset.data.num_rows)
            block = _Block(rows)
            for number, batch in enumerate(rows.to_batches()):
                row = pyarrow.Table.from_batches([batch])
                _latest = row, block, number
                # Here stock follows a format that is set during the loop.
                yield row if _gives_tables(dataset) else dataset._getitem(start + number)
    finally:
        _latest = None


def reading(stock: Callable[[Any, str], object]) -> Callable[[Any, str], object]:
    @functools.wraps(stock)
    def format_value(self: Any, key: str) -> object:
        latest = _latest
        if latest is not None and latest[0] is self.pa_table:
            _, block, number = latest
            values = block.values(key, number)
            if number in values:  # A copy of the row must not get the same object.
                return self.formatter.python_features_decoder.decode_column([values.pop(number)], key)[0]
        return stock(self, key)

    return format_value
