"""The part of fast-maps by which an unbatched `map` reads its rows and their columns a block at a time.

Stock's loop iterates the dataset as tables of one row. It gives the function a `LazyRow` over each table, and
the writer each column that the function has not read. Here the loop gets a `_Row` in the place of the table.
The function still gets stock's `LazyRow` over a real table, and the writer the same slices of Arrow's arrays.
"""

from __future__ import annotations

import collections
import functools
import itertools
from contextvars import ContextVar
from typing import Any, Callable, Iterable, Iterator

import numpy
import pyarrow
from datasets import arrow_dataset, table

from hfpatch._faults import suppress
from hfpatch._fixes.arrow_types import is_list
from hfpatch._fixes.selections import chunks, gathering, python_values

_BLOCK_ROWS = 256
_MOST_COLUMNS = 64  # A block holds an Arrow array for each of its cells.
_READS = 4  # A column is converted ahead once it has been read this often, and in most rows.
# Only short values gain from that. Many that are alive at once would also keep the garbage collector busy.
_ROWS_AHEAD = 64
_ROW_ITEMS, _ROW_BYTES = 32, 4096  # of all columns that are converted ahead, on average in a block
_MOST_TYPES = 8  # of all columns that a block measures, with nested ones, since each takes time to measure


class _Block:
    """Rows that follow each other in the loop."""

    def __init__(self, rows: pyarrow.Table) -> None:
        self._rows = rows
        self._spare_items, self._spare_bytes = _ROW_ITEMS * len(rows), _ROW_BYTES * len(rows)
        self._spare_types = _MOST_TYPES
        self._reads: collections.Counter[str] = collections.Counter()
        self._ends: collections.Counter[str] = collections.Counter()  # the last row that was converted
        self._short: dict[str, pyarrow.ChunkedArray | None] = {}
        self.values: dict[str, dict[int, object]] = {}  # by column and row, those not yet handed out
        self.cells: dict[str, list[object]] = {}  # by column, an Arrow array for each row

    def note_read(self, name: str, number: int) -> None:
        """Count a read that is left to stock. If its column is read often, convert the rows that follow."""
        self._reads[name] += 1
        if name not in self._short and self._reads[name] >= max(_READS, number / 2):
            self._short[name] = self._joined_if_short(self._rows.column(name))
        if (column := self._short.get(name)) is not None and number > self._ends[name]:
            self._ends[name] = number + _ROWS_AHEAD
            with suppress(Exception):  # Stock then raises this at the row that has the bad value.
                values = python_values.values(column.slice(number + 1, _ROWS_AHEAD))
                self.values[name] = dict(enumerate(values, number + 1))

    def _joined_if_short(self, column: pyarrow.ChunkedArray) -> pyarrow.ChunkedArray | None:
        if not chunks.is_plain(column.type) or (types := _count_types(column.type)) > self._spare_types:
            return None
        self._spare_types -= types
        with suppress(Exception):
            if (size := column.nbytes) <= self._spare_bytes:
                whole = chunks.joined(column)
                if (items := sum(map(len, chunks.layers(whole)))) <= self._spare_items:
                    self._spare_items -= items
                    self._spare_bytes -= size
                    return pyarrow.chunked_array([whole])
        return None

    def cut(self, name: str) -> list[object]:
        """Cut a column into `cells`. Stock's writer takes a plain array as it takes a chunked one."""
        column = self._rows.column(name)
        arrays = column.chunks if chunks.is_plain(column.type) else [column]
        if len(arrays) < len(column):
            arrays = list(itertools.chain.from_iterable(map(_each_row, arrays)))
        self.cells[name] = arrays
        return self.cells[name]


@functools.lru_cache(maxsize=256)
def _count_types(kind: pyarrow.DataType) -> int:
    if is_list(kind):
        return 1 + _count_types(kind.value_type)
    return 1 + sum(_count_types(field.type) for field in (kind if kind.num_fields else ()))


def _each_row(rows: Any) -> Iterator[Any]:
    """A slice of one row after the other, of a table or an array."""
    return map(rows.slice, range(len(rows)), itertools.repeat(1))


class _Row:
    """Stock's loop asks a row for the names of the columns, and for each column that passes through."""

    __slots__ = ("block", "column_names", "number", "table")

    def __init__(self, row: pyarrow.Table, column_names: list[str], block: _Block, number: int) -> None:
        self.table, self.column_names, self.block, self.number = row, column_names, block, number

    def __getitem__(self, name: str) -> object:
        return (self.block.cells.get(name) or self.block.cut(name))[self.number]

    def __getattr__(self, name: str) -> object:
        return getattr(object.__getattribute__(self, "table"), name)


_mapped: ContextVar[pyarrow.Table | None] = ContextVar("mapped", default=None)  # whose loop is about to start
_latest: _Row | None = None  # the row that was given last, in any thread


def mapping(stock: Callable[..., Iterator[object]]) -> Callable[..., Iterator[object]]:
    @functools.wraps(stock)
    def map_shard(*args: object, **options: Any) -> Iterator[object]:
        if not args and _has_lazy_rows(**options):
            _mapped.set(options["shard"].data.table)
        try:
            yield from stock(*args, **options)
        finally:
            _mapped.set(None)

    return map_shard


def _has_lazy_rows(
    shard: Any = None, batched: object = False, input_columns: object = None, **_: object
) -> bool:
    if type(shard) is not arrow_dataset.Dataset or batched or input_columns is not None:
        return False
    is_narrow = 0 < shard.data.num_columns <= _MOST_COLUMNS
    return is_narrow and shard._format_type is None and len(shard) >= chunks.FEWEST


def iterating(stock: Callable[[Any], Iterator[object]]) -> Callable[[Any], Iterator[object]]:
    @functools.wraps(stock)
    def iterate(self: Any) -> Iterator[object]:
        if (mapped := _mapped.get()) is None:
            return stock(self)
        _mapped.set(None)
        if mapped is not self.data.table or self._format_type != "arrow":
            return stock(self)
        blocks = _in_order(self.data) if self._indices is None else _selected(self.data, self._indices)
        return _rows(blocks, self.data.column_names)

    return iterate


def _in_order(data: Any) -> Iterator[tuple[_Block, Iterable[pyarrow.Table]]]:
    for rows in table.table_iter(data, _BLOCK_ROWS):
        yield _Block(rows), _each_row(rows)


def _selected(data: Any, indices: Any) -> Iterator[tuple[_Block, Iterable[pyarrow.Table]]]:
    for start in range(0, indices.num_rows, _BLOCK_ROWS):
        positions = indices.fast_slice(start, _BLOCK_ROWS).column(0).to_numpy()
        rows = gathering.rows_at(data, positions.astype(numpy.int64) % data.num_rows)
        yield _Block(pyarrow.Table.from_batches(rows)), (pyarrow.Table.from_batches([row]) for row in rows)


def _rows(blocks: Iterator[tuple[_Block, Iterable[pyarrow.Table]]], names: list[str]) -> Iterator[_Row]:
    global _latest
    try:
        for block, tables in blocks:
            for number, each in enumerate(tables):
                _latest = row = _Row(each, names, block, number)
                yield row
    finally:
        _latest = None


def making_row(stock: Callable[[Any, Any, Any], None]) -> Callable[[Any, Any, Any], None]:
    @functools.wraps(stock)
    def make(self: Any, pa_table: Any, formatter: Any) -> None:
        stock(self, pa_table, formatter)
        if type(pa_table) is _Row:
            self.pa_table = pa_table.table

    return make


def reading(stock: Callable[[Any, str], object]) -> Callable[[Any, str], object]:
    @functools.wraps(stock)
    def format_value(self: Any, key: str) -> object:
        row = _latest
        if row is not None and row.table is self.pa_table:
            values = row.block.values.get(key)
            if values and row.number in values:  # A copy of the row must not get the same object.
                return self.formatter.python_features_decoder.decode_column([values.pop(row.number)], key)[0]
            row.block.note_read(key, row.number)
        return stock(self, key)

    return format_value
