"""Each `None` among numpy arrays stays in its row.

Before 2.13, from the second `None` of a batch on, stock puts each one too late or raises `IndexError`. That
happens when numpy arrays are written, and when an `ArrayXD` is read.
See https://github.com/huggingface/datasets/pull/5933
"""

from __future__ import annotations

import numpy
import pyarrow

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._fixes.values import arrays

_CHANGE = "each None stays in its row, where stock moves all but the first"


def _say() -> None:
    what = "it kept each None in its row"
    _decisions.corrected("exact-values", what, "rows", _CHANGE, _decisions.SAME_NAME, "a column of arrays")


def look_at_writing(call: Call) -> None:
    if 1 < sum(row is None for row in call.get("l_arr")) < len(call.get("l_arr")):
        _decisions.foresee("exact-values", "rows", _CHANGE, "a column of arrays", is_certain=False)


def look_at_reading(call: Call) -> None:
    if call.args[0].null_count > 1 and call.args[0].type.shape[0] is not None:
        _decisions.foresee("exact-values", "rows", _CHANGE, "a column of arrays", is_certain=False)


def write(call: Call) -> object:
    rows = call.get("l_arr")
    is_missing = [row is None for row in rows]
    if sum(is_missing) < 2 or all(is_missing):
        return call()
    _say()
    ends = numpy.cumsum([0, *(0 if row is None else len(row) for row in rows)])
    offsets = pyarrow.array(ends, pyarrow.int32(), mask=numpy.array([*is_missing, False]))
    return pyarrow.ListArray.from_arrays(offsets, pyarrow.concat_arrays([r for r in rows if r is not None]))


def read(call: Call) -> object:
    """As on stock, a missing row is a matrix of NaN."""
    column = call.args[0]
    if column.null_count < 2 or column.type.shape[0] is None:
        return call()
    _say()
    is_there = arrays.present(column.storage)
    rows = numpy.full((len(column), *column.type.shape), numpy.nan)
    if is_there.any():
        kept = column.storage.filter(pyarrow.array(is_there))
        call.args = (pyarrow.ExtensionArray.from_storage(column.type, kept), *call.args[1:])
        rows[is_there] = call()
    return rows
