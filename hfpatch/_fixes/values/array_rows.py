"""As Python values, a missing row of an `ArrayXD` is `None`, and the other rows keep their type.

Before 5.0.1 stock goes through numpy: integers become floats, and the missing row a matrix of NaN. If the
first dimension is free, or a null is inside an array, every release gives NaN or fails.
See https://github.com/huggingface/datasets/pull/8363
"""

from __future__ import annotations

import pyarrow

from hfpatch import _decisions
from hfpatch._engine import gates
from hfpatch._engine.call import Call
from hfpatch._fixes.values import arrays

_CHANGE = "a missing row is None and integers stay integers, where stock gives NaN and floats or fails"


def _differs(column: pyarrow.Array) -> bool:
    return bool(column.null_count) and (column.type.shape[0] is None or gates.loaded("datasets") < (5, 0, 1))


def look(call: Call) -> None:
    if _differs(column := call.args[0]):
        _decisions.foresee(
            "exact-values", "rows", _CHANGE, f"an ArrayXD of {column.type.shape}", is_certain=False
        )


def to_pylist(call: Call) -> object:
    column = call.args[0]
    what = "it kept the nulls of an ArrayXD"
    if column.null_count == 0:
        try:
            return call()
        except pyarrow.ArrowInvalid:  # A null inside an array keeps numpy from sharing Arrow's memory.
            _decisions.fired("exact-values", what)
            return column.storage.to_pylist()
    if _differs(column):
        _decisions.corrected(
            "exact-values", what, "rows", _CHANGE, _decisions.SAME_NAME, f"an ArrayXD of {column.type.shape}"
        )
    if column.type.shape[0] is None and hasattr(column, "to_list_of_numpy"):
        # Before 2.12 such rows are numpy arrays, which a job may rely on.
        rows = column.to_list_of_numpy(zero_copy_only=False)
        return [row if is_there else None for row, is_there in zip(rows, arrays.present(column.storage))]
    return column.storage.to_pylist()
