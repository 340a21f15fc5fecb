"""Tells from an array's layout whether stock may cast it to other values, and raise no error."""

from __future__ import annotations

from typing import Any

import numpy
import pyarrow
from datasets.features import features as stock
from pyarrow import types

from hfpatch._engine import gates
from hfpatch._fixes.arrow_types import is_list
from hfpatch._fixes.values import arrays

_RELEASE = gates.loaded("datasets")
_PYARROW = gates.loaded("pyarrow")
LOSES_NULLS = _RELEASE < (2, 7) or _PYARROW < (10,)  # when it makes a list anew
# Stock then makes lists whose first offset is not 0, and pyarrow writes those to a file wrongly.
# See https://github.com/apache/arrow/issues/46407
BREAKS_SLICES = _RELEASE >= (2, 17) and _PYARROW < (21,)


def is_plain(array: pyarrow.Array | pyarrow.ChunkedArray) -> bool:
    """A quick look for each batch: stock keeps these values, unless it gives them a fixed size."""
    if not (LOSES_NULLS or BREAKS_SLICES):  # Then the type tells. An `ArrayXD` holds no fixed sizes.
        return "fixed_size_list" not in str(array.type)
    if isinstance(array, pyarrow.ChunkedArray):
        return not arrays.is_nested(array.type) or all(map(is_plain, array.chunks))
    if isinstance(array, (pyarrow.ListArray, pyarrow.LargeListArray)):
        if array.null_count and (LOSES_NULLS or (BREAKS_SLICES and array.offsets[0].as_py())):
            return False
        return not arrays.is_nested(array.type.value_type) or is_plain(array.values)
    if isinstance(array, pyarrow.StructArray):
        return all(is_plain(array.field(index)) for index in range(array.type.num_fields))
    if isinstance(array, pyarrow.ExtensionArray):
        return is_plain(array.storage)
    return not isinstance(array, pyarrow.FixedSizeListArray)


def has_fixed_size(target: object) -> bool:
    """Whether a feature or an Arrow type has lists of a fixed size at any depth."""
    if isinstance(target, stock.Value):
        return False
    if isinstance(target, pyarrow.DataType):
        if isinstance(target, pyarrow.StructType):
            return any(has_fixed_size(field.type) for field in target)
        if isinstance(target, pyarrow.FixedSizeListType):
            return True
        return isinstance(target, (pyarrow.ListType, pyarrow.LargeListType)) and has_fixed_size(
            target.value_type
        )
    if isinstance(target, (dict, list, tuple)):
        return any(map(has_fixed_size, target.values() if isinstance(target, dict) else target))
    inner = getattr(target, "feature", None)
    return inner is not None and (getattr(target, "length", -1) != -1 or has_fixed_size(inner))


def is_miscast(
    column: pyarrow.Array | pyarrow.ChunkedArray, kind: pyarrow.DataType, in_slices: bool = False
) -> bool:
    """Whether stock may cast `column` to other values.

    With `in_slices`, whether it may do so for any slice of it.
    """
    if not arrays.is_nested(column.type):
        return False
    chunks = arrays.chunks(column)
    if "fixed_size_list" not in (f"{column.type} {kind}" if _RELEASE < (2, 17) else str(kind)):
        is_written_whole = in_slices or len(chunks) == 1  # The writer joins several, which mends them.
        is_remade = _RELEASE < (2, 2) or column.type != kind
        if not (is_remade and (LOSES_NULLS or (BREAKS_SLICES and is_written_whole))):
            return False
    return any(_is_miscast(chunk, kind, in_slices) for chunk in chunks)


def _is_miscast(array: pyarrow.Array, kind: pyarrow.DataType, in_slices: bool) -> bool:
    if isinstance(kind, pyarrow.ExtensionType):
        if _RELEASE < (2, 15):  # Stock does not cast what an `ArrayXD` stores.
            return False
        kind = kind.storage_type
    if isinstance(array, pyarrow.ExtensionArray):
        array = array.storage
    if types.is_struct(array.type) and types.is_struct(kind):
        names = {field.name for field in array.type}
        return any(_is_miscast(array.field(f.name), f.type, in_slices) for f in kind if f.name in names)
    if not (is_list(array.type) and is_list(kind)):
        return False
    if types.is_fixed_size_list(array.type):
        is_wrong = _from_fixed_size(array, kind, in_slices or array.offset > 0)
    elif types.is_fixed_size_list(kind):
        is_wrong = _to_fixed_size(array, kind.list_size, in_slices)
    elif _RELEASE >= (2, 2) and array.type == kind:
        return False  # Stock returns it as it is.
    elif array.null_count:
        is_wrong = LOSES_NULLS or (BREAKS_SLICES and (in_slices or bool(arrays.offsets(array)[0])))
    else:
        is_wrong = False
    if is_wrong or not arrays.is_nested(kind.value_type):
        return is_wrong
    # For a fixed size, stock casts a slice of the values. Otherwise it casts them all.
    return _is_miscast(array.values, kind.value_type, types.is_fixed_size_list(kind))


def _from_fixed_size(array: pyarrow.Array, kind: pyarrow.DataType, is_slice: bool) -> bool:
    has_nulls = bool(array.null_count)
    if _RELEASE >= (2, 17) and types.is_fixed_size_list(kind):
        return has_nulls and is_slice and _PYARROW < (15,)  # A slice gets the nulls of other rows.
    if _RELEASE >= (2, 17):
        return is_slice and BREAKS_SLICES
    if types.is_fixed_size_list(kind):  # A null row becomes a row of nulls.
        return has_nulls or kind.list_size != array.type.list_size
    if _RELEASE < (2, 15):  # Each row gets one item.
        return array.type.list_size != 1 or is_slice or (has_nulls and LOSES_NULLS)
    return (is_slice and _PYARROW >= (15,)) or (has_nulls and LOSES_NULLS)  # A slice gets the first rows.


def _to_fixed_size(array: pyarrow.Array, size: int, in_slices: bool) -> bool:
    """Stock cuts the values into equal rows, as if no row before had been null or of another length."""
    bounds: Any = arrays.offsets(array)
    if _RELEASE < (2, 17) and not in_slices:  # It checks only the count of all values, and ignores a slice.
        is_even = array.null_count == 0 and numpy.array_equal(bounds, numpy.arange(len(bounds)) * size)
        return len(array.values) == len(array) * size and not is_even
    if array.null_count and not in_slices:
        return False
    is_moved = bounds[:-1] != (array.offset + numpy.arange(len(array))) * size
    return bool(is_moved.any() or (_RELEASE < (2, 17) and array.null_count))


def is_sound(made: pyarrow.Array | pyarrow.ChunkedArray, exact: pyarrow.Array | pyarrow.ChunkedArray) -> bool:
    """Whether the column that stock `made` has the `exact` values, and will keep them in a file."""
    return has_values(made, exact) and not (_PYARROW < (21,) and any(map(_is_shifted, arrays.chunks(made))))


def has_values(
    made: pyarrow.Array | pyarrow.ChunkedArray, exact: pyarrow.Array | pyarrow.ChunkedArray
) -> bool:
    if not arrays.is_valid(made):
        return False
    if made.equals(exact):
        return True
    has_nan = not all(chunk.equals(chunk) for chunk in arrays.chunks(exact))  # To Arrow, NaN is not NaN.
    return has_nan and made.type == exact.type and repr(made.to_pylist()) == repr(exact.to_pylist())


def _is_shifted(array: pyarrow.Array) -> bool:
    if isinstance(array, pyarrow.ExtensionArray):
        return _is_shifted(array.storage)
    if types.is_struct(array.type):
        return any(_is_shifted(array.field(index)) for index in range(array.type.num_fields))
    if not is_list(array.type):
        return False
    return bool(array.offset == 0 and arrays.offsets(array)[0]) or _is_shifted(array.values)
