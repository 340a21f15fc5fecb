"""Finds the columns whose numbers pandas may have changed, and puts the exact numbers into one."""

from __future__ import annotations

import itertools
import re
from typing import Any, Iterator, NamedTuple

import numpy
import pyarrow
import pyarrow.compute
from pyarrow import types

EXACT_AS_FLOAT = 2**53

_DECIMALS, _DIGITS = 10, 15  # that pandas writes, and that a float is sure to keep
_PIECE = 2**18
_LONGEST_NUMBER = 64
_has_small_exponent = re.compile(rb"-(?<=\d[eE]-)\d+[\s,\]}]").search  # A literal start is quick.


class Exact(NamedTuple):
    column: Any
    old: object  # the first number that differs
    new: object
    fits_as_before: bool  # Its type is stock's, and no leaf of whole numbers has gained a fraction.


def _floats(array: pyarrow.Array) -> Iterator[numpy.ndarray]:
    if types.is_float64(array.type):
        yield array.to_numpy(zero_copy_only=False)
    elif types.is_struct(array.type):
        yield from (leaf for child in array.flatten() for leaf in _floats(child))
    elif types.is_list(array.type):
        yield from _floats(array.values)


def _has_noise(floats: numpy.ndarray) -> bool:
    """Whether any of the floats differs from every short decimal, as 0.30000000000000004 does."""
    with numpy.errstate(all="ignore"):
        scale = 10.0**_DECIMALS
        doubtful = floats[(numpy.rint(floats * scale) / scale != floats) | (abs(floats) >= 1e5)]
        doubtful = doubtful[numpy.isfinite(doubtful)]
        scale = 10.0 ** numpy.clip(_DIGITS - 1 - numpy.floor(numpy.log10(abs(doubtful))), 0, _DECIMALS)
        return bool((numpy.rint(doubtful * scale) / scale != doubtful).any())


def _has_fine_number(text: str | bytes) -> bool:
    """Whether a number may have over ten decimals. numpy is several times as fast as a pattern here."""
    for start in range(0, len(text), _PIECE):
        part = text[start : start + _PIECE + _LONGEST_NUMBER]
        piece = part.encode(errors="replace") if isinstance(part, str) else part
        codes = numpy.frombuffer(piece, numpy.uint8)
        is_digit = codes - ord("0") < 10
        for step in (1, 2, 4, 3):  # Afterwards it marks where eleven digits start.
            is_digit = is_digit[:-step] & is_digit[step:]
        if ((codes[: max(len(is_digit) - 1, 0)] == ord(".")) & is_digit[1:]).any():
            return True
        has_exponent = ((codes[1:] == ord("-")) & (codes[:-1] | 32 == ord("e"))).any()  # in either case
        if has_exponent and _has_small_exponent(piece):
            return True
    return False


def suspects(table: pyarrow.Table, rounded: str | bytes | None) -> list[str]:
    """The columns whose numbers pandas may have changed.

    `rounded` is the table's text if its floats were rounded to ten decimals, since the table itself does not
    show that.
    """
    suspect = []
    maybe_rounded = []
    for name, column in zip(table.column_names, table.columns):
        leaves = [leaf for chunk in column.chunks for leaf in _floats(chunk)]
        is_number = types.is_int64(column.type) or types.is_float64(column.type)
        largest = (
            max(abs(end or 0) for end in pyarrow.compute.min_max(column).as_py().values())
            if is_number
            else None
        )
        if any(map(_has_noise, leaves)) or (column.null_count and (largest or 0) >= EXACT_AS_FLOAT):
            suspect.append(name)
        elif leaves or largest == 0:
            maybe_rounded.append(name)
    return suspect + maybe_rounded if maybe_rounded and rounded and _has_fine_number(rounded) else suspect


def exact(column: pyarrow.ChunkedArray, values: list[Any]) -> Exact | None:
    """`column` with the numbers of `values`, or None if it has them already."""
    if len(values) != len(column):
        return None
    array = pyarrow.concat_arrays(column.chunks)
    is_number = types.is_int64(array.type) or types.is_float64(array.type)
    if is_number and set(map(type, values)) == {int, type(None)}:
        pairs = zip(array.to_pylist(), values)
        changed = next((pair for pair in pairs if pair[0] != pair[1]), None)
        if changed is None or any(not -(2**63) <= (value or 0) < 2**63 for value in values):
            return None
        return Exact(pyarrow.chunked_array([values], "int64"), *changed, types.is_int64(array.type))
    found: list[tuple[float, float, bool]] = []
    made = _with_floats(array.cast("float64", safe=False) if is_number else array, values, found)
    if not found:
        return None
    fits = made.type == array.type and all(each[2] for each in found)
    return Exact(pyarrow.chunked_array([made]), *found[0][:2], fits)


def _with_floats(
    array: pyarrow.Array, values: list[Any], found: list[tuple[float, float, bool]]
) -> pyarrow.Array:
    """Each leaf that differs adds to `found` an old and a new number, and whether it fits where it did."""
    kind = array.type
    if len(values) != len(array) or next(_floats(array), None) is None:
        return array
    if types.is_struct(kind):
        children = [
            _with_floats(
                array.field(index), [row and row.get(field.name) for row in _of(values, dict)], found
            )
            for index, field in enumerate(kind)
        ]
        return pyarrow.Array.from_buffers(kind, len(array), array.buffers()[:1], children=children)
    if types.is_list(kind):
        items = list(itertools.chain.from_iterable(filter(None, _of(values, list))))
        child = _with_floats(array.values, items, found)
        return pyarrow.Array.from_buffers(kind, len(array), array.buffers()[:2], children=[child])
    old = array.to_numpy(zero_copy_only=False)
    new = numpy.array(values, "float64")
    # What is far from stock's number is not its own: pandas also makes numbers of texts, and the like.
    differs = (old != new) & numpy.isclose(old, new, rtol=1e-9, atol=1e-9)
    if not differs.any():
        return array
    first = differs.argmax()
    new = numpy.where(differs, new, old)
    found.append((float(old[first]), float(new[first]), _has_fraction(old) or not _has_fraction(new)))
    return pyarrow.array(new, mask=array.is_null().to_numpy(zero_copy_only=False))


def _of(values: list[Any], kind: type) -> Iterator[Any]:
    return (value if type(value) is kind and value else None for value in values)


def _has_fraction(floats: numpy.ndarray) -> bool:
    return bool((floats[numpy.isfinite(floats)] % 1).any())
