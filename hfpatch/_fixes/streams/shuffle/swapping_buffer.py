"""The shuffle of 5.0 and before, with marks: each new row takes the place of one that is drawn at random."""

from __future__ import annotations

import itertools
from typing import Iterator

import numpy

from hfpatch._engine.call import Call
from hfpatch._fixes.streams.shuffle import replay

_DRAWN_AT_ONCE = 1000  # as stock does, so that the order is stock's


def _shuffle(marks: replay.Marks, source: Iterator[object], size: int) -> Iterator[object]:
    buffer: list[object] = [replay.EMPTY] * size if marks.is_filled else list(itertools.islice(source, size))
    read_after = numpy.zeros(len(buffer), int)  # for each place, the mark after which its row was read
    swapped = _DRAWN_AT_ONCE if len(buffer) == size else 0
    while swapped == _DRAWN_AT_ONCE:
        marks.add()
        marks.keep_from(int(read_after.min()))
        if not (first := list(itertools.islice(source, 1))):
            break
        places = marks.generator.integers(0, size, size=_DRAWN_AT_ONCE)
        for swapped, place, row in zip(itertools.count(1), places.tolist(), itertools.chain(first, source)):  # noqa: B007
            yield buffer[place]
            buffer[place] = row
        read_after[places] = marks.newest
    marks.generator.shuffle(buffer)
    yield from buffer


def shuffled_rows(call: Call) -> object:
    return replay.of_rows(call, _shuffle)


def shuffled_tables(call: Call) -> object:
    return replay.of_tables(call, _shuffle)
