"""The numpy format, and those built on it, read every column, and say when they round an integer.

Stock fails on a batch of lists that has a `None`, from 5.0.1 only if that comes first, and before 2.10 on
dates. In every release a null turns the integers of its batch into floats, as numpy has no missing integer.
See https://github.com/huggingface/datasets/pull/8352
"""

from __future__ import annotations

import functools
from typing import Callable

import numpy
import pyarrow
import pyarrow.compute

from hfpatch import _decisions
from hfpatch._fixes.arrow_types import is_list
from hfpatch._fixes.values import arrays
from hfpatch._log import warn_once

_EXACT_IN_FLOAT32 = 2**24


def _warn_of_rounding(column: pyarrow.ChunkedArray) -> None:
    if pyarrow.types.is_integer(column.type):
        ends = pyarrow.compute.min_max(column).as_py().values()
        if any(abs(end or 0) > _EXACT_IN_FLOAT32 for end in ends):
            warn_once(
                "a column of large integers has nulls, so this format gives floats, which may lose digits. "
                "Fill in the nulls, or leave that column out of the format."
            )


def _read(column: pyarrow.ChunkedArray) -> object:
    """The column as a numpy array, or None if stock fails on it for a reason that is not ours to mend."""
    is_lists = is_list(column.type) and column.null_count > 0
    if not (is_lists or pyarrow.types.is_temporal(column.type)):
        return None
    parts = [chunk.to_numpy(zero_copy_only=False) for chunk in arrays.chunks(column)]
    _decisions.fired("exact-values", "it read a column that stock's numpy format fails at")
    return numpy.concatenate(parts)


def reading_all(
    stock: Callable[[object, pyarrow.Array | pyarrow.ChunkedArray], object],
) -> Callable[[object, pyarrow.Array | pyarrow.ChunkedArray], object]:
    @functools.wraps(stock)
    def to_numpy(self: object, pa_array: pyarrow.Array | pyarrow.ChunkedArray) -> object:
        if pa_array.null_count:
            _warn_of_rounding(pa_array)
        try:
            return stock(self, pa_array)
        except (ValueError, AttributeError):
            if (rows := _read(pa_array)) is None:
                raise
            return rows

    return to_numpy
