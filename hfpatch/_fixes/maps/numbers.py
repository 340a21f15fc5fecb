"""Lists of integers, and lists of numpy arrays of one shape, become Arrow's without a look at each object.

The array is the one that Arrow would infer. Stock then casts it as usual.
"""

from __future__ import annotations

import functools
import itertools
import marshal
from typing import Any, Callable, Sequence

import numpy
import pyarrow

from hfpatch._faults import suppress

_FEWEST = 2000  # Fewer numbers do not earn back the look.
_MOST = 2**31 - 1  # Arrow's offsets have 32 bits.
_RECORD = numpy.dtype([("tag", "u1"), ("number", "<i4")])
_LIST, _INTEGER = ord("["), ord("i")


class _Converted:
    """`pyarrow.array` returns the array that this holds."""

    def __init__(self, array: pyarrow.Array) -> None:
        self._array = array

    def __arrow_array__(self, type: object = None) -> pyarrow.Array:
        return self._array


def converting(stock: Callable[..., object]) -> Callable[..., object]:
    """The writer gives this function a column, and `pyarrow.array` the result."""

    @functools.wraps(stock)
    def cast(rows: Any, **options: object) -> object:
        if type(rows) is list and rows and type(rows[0]) is list and rows[0]:
            convert = {int: _of_integers, numpy.ndarray: _of_arrays}.get(type(rows[0][0]))
            if convert and set(map(type, rows)) == {list} and (array := convert(rows)) is not None:
                return _Converted(array)
        return stock(rows, **options)

    return cast


def _of_integers(rows: list[list[Any]]) -> pyarrow.Array | None:
    """`marshal` writes a list's head and each plain integer of 32 bits as a tag and four bytes.

    Anything else has another tag, so one pass of native code both checks the types and gives the numbers.
    """
    offsets = _offsets(rows)
    if not _FEWEST <= offsets[-1] <= _MOST or not all(map(_has_only_records, (rows[0], rows[-1]))):
        return None
    written = b""
    with suppress(ValueError):
        written = marshal.dumps(rows, 2)
    if len(written) != _RECORD.itemsize * (1 + len(rows) + offsets[-1]):
        return None
    records = numpy.frombuffer(written, _RECORD)[1:]
    is_number = records["tag"] == _INTEGER
    heads = offsets[:-1] + numpy.arange(len(rows))
    if numpy.count_nonzero(is_number) != offsets[-1] or (records["tag"][heads] != _LIST).any():
        return None
    return _as_lists(offsets, pyarrow.array(records["number"].astype(numpy.int64)[is_number]))


def _has_only_records(row: list[Any]) -> bool:
    """A quick look, which spares most other columns the whole pass."""
    return all(type(number) is int and abs(number) <= _MOST for number in row[:4] + row[-4:])


def _of_arrays(rows: list[list[Any]]) -> pyarrow.Array | None:
    stacked = _stacked(list(itertools.chain.from_iterable(rows)))
    return None if stacked is None else _as_lists(_offsets(rows), stacked)


def stacking(stock: Callable[..., object]) -> Callable[..., object]:
    """For a column whose rows are arrays themselves."""

    @functools.wraps(stock)
    def convert(rows: list[Any], *args: object, **options: object) -> object:
        stacked = None if args or options else _stacked(rows)
        return stock(rows, *args, **options) if stacked is None else stacked

    return convert


def _stacked(arrays: list[Any]) -> pyarrow.Array | None:
    """Nested lists with an item for each array, if all are of one shape and one plain type of number."""
    if set(map(type, arrays)) != {numpy.ndarray} or len({(each.shape, each.dtype) for each in arrays}) > 1:
        return None
    first = arrays[0]
    is_plain = first.dtype.isnative and (first.dtype.kind in "iu" or first.dtype.char in "fd")
    if not (is_plain and first.ndim and _FEWEST <= first.size * len(arrays) <= _MOST):
        return None
    values = pyarrow.array(numpy.concatenate(arrays, axis=None))
    for length in reversed(first.shape):
        values = _as_lists(numpy.arange(0, len(values) + 1, length), values)
    return values


def _offsets(rows: Sequence[Sequence[object]]) -> numpy.ndarray:
    return numpy.cumsum([0, *map(len, rows)])


def _as_lists(offsets: numpy.ndarray, values: pyarrow.Array) -> pyarrow.Array:
    return pyarrow.ListArray.from_arrays(pyarrow.array(offsets.astype(numpy.int32)), values)
