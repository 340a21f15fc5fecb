"""The shuffle of 5.1 and later, with marks: a full buffer is permuted, and yielded down to half its size."""

from __future__ import annotations

import itertools
from typing import Any, Callable, Iterator

import numpy
import pyarrow

from hfpatch._engine.call import Call
from hfpatch._fixes.streams.shuffle import replay


def _rounds(
    marks: replay.Marks, size: int, fill: Callable[[int], int]
) -> Iterator[tuple[numpy.ndarray, numpy.ndarray]]:
    """For each round, the places to yield and those to keep. `fill(count)` reads so many rows or more."""
    read_after = numpy.zeros(size // 2 if marks.is_filled else 0, int)  # the mark before each place's row
    while True:
        added = fill(size - len(read_after))
        read_after = numpy.append(read_after, numpy.full(added, marks.newest))
        order = marks.generator.permutation(len(read_after))
        if len(order) < size:
            yield order, order[:0]
            return
        going = len(order) - size // 2
        yield order[:going], order[going:]
        read_after = read_after[order[going:]]
        marks.add()
        marks.keep_from(int(read_after.min(initial=marks.newest)))


def _rows(marks: replay.Marks, source: Iterator[object], size: int) -> Iterator[object]:
    def fill(count: int) -> int:
        buffer.extend(added := list(itertools.islice(source, count)))
        return len(added)

    buffer: list[object] = [replay.EMPTY] * (size // 2 if marks.is_filled else 0)
    for going, staying in _rounds(marks, size, fill):
        yield from [buffer[place] for place in going.tolist()]
        buffer[:] = [buffer[place] for place in staying.tolist()]


def _tables(
    marks: replay.Marks, source: Iterator[tuple[object, pyarrow.Table]], size: int
) -> Iterator[object]:
    key: object = None
    tables: list[Any] = []
    rows = numpy.full(size // 2 if marks.is_filled else 0, -1)  # each place's row in `tables`, or -1 if empty

    def fill(count: int) -> int:
        nonlocal key, rows
        held = sum(map(len, tables))
        added = 0
        while added < count and (found := next(source, None)) is not None:
            key = found[0]
            added = added + len(found[1])
            tables.append(found[1])
        rows = numpy.append(rows, numpy.arange(held, held + added))
        return added

    for going, staying in _rounds(marks, size, fill):
        if not tables or not len(going):
            return
        leaving = rows[going]
        rows = rows[staying]
        leaving = leaving[leaving >= 0]
        kept = rows[rows >= 0]
        shuffled = pyarrow.concat_tables(tables).take(numpy.append(leaving, kept))
        yield key, shuffled.slice(0, len(leaving))
        tables[:] = [shuffled.slice(len(leaving))]
        rows[rows >= 0] = numpy.arange(len(kept))


def shuffled_rows(call: Call) -> object:
    return replay.of_rows(call, _rows)


def shuffled_tables(call: Call) -> object:
    return replay.of_tables(call, _tables)
