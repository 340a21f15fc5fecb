"""A cast keeps the nulls, the lengths and the items of lists and structs.

Before 2.17 stock turns a null list into an empty one, and mangles lists of a fixed size. Every release gives
a slice the items of other rows when it casts to a fixed size. With pyarrow before 21, a slice that has a null
is written as a corrupt file. Many sound casts fail: of slices, of nulls, of `ArrayXD`, and before 3.0.1 of a
struct that lacks a field. Only those arrays are cast here.

Stock's casts of one array call themselves for each part. So the steps are on their callers, which run once
for a batch, and a job's own calls of `array_cast` and `cast_array_to_feature` are not corrected. From 2.2,
with pyarrow before 10 or `datasets` before 2.7, stock may still warn that `None` becomes `[]`, though the
`None` is kept.

See https://github.com/huggingface/datasets/pull/6283, /6243, /6297, /8346 and /8398
"""

from __future__ import annotations

import functools
import warnings
from typing import Any, Callable, Sequence

import pyarrow
from datasets import table
from datasets.features import features as stock

from hfpatch import _decisions
from hfpatch._engine import gates
from hfpatch._engine.call import Call
from hfpatch._faults import or_stock, raise_if_from_signal_handler, suppress
from hfpatch._fixes.values import arrays, miscasts
from hfpatch._log import warn_once

FAILURES = (*arrays.MISFITS, AttributeError)  # Stock asks some lists for attributes that they lack.
KEPT = "it kept the nulls and items of lists in a cast"
CHANGE = "its lists keep their nulls and items, where stock loses them or moves them to other rows"


def is_guess(call: Call) -> bool:
    """Whether the writer only tries a column's former type, and takes the values' own if that fails."""
    return False in call.kwargs.values()


def convert(array: pyarrow.Array, kind: pyarrow.DataType, feature: object, **options: bool) -> object:
    if hasattr(feature, "cast_storage"):
        return table.cast_array_to_feature(array, feature, **options)
    return table.array_cast(array, kind, **options)


def _if_plain(call: Call, columns: Sequence[pyarrow.Array | pyarrow.ChunkedArray], target: object) -> object:
    """Stock's result for a plain batch, which nearly every batch is.

    None if the batch needs a closer look.
    """
    if not all(map(miscasts.is_plain, columns)) or miscasts.has_fixed_size(target):
        return None
    try:
        return call()
    except FAILURES as error:
        raise_if_from_signal_handler(error)
        return None


def _cast(
    call: Call,
    pairs: Sequence[tuple[pyarrow.Array | pyarrow.ChunkedArray, pyarrow.DataType]],
    exactly: Callable[[], Any],
) -> object:
    """`pairs` are the columns that `call` casts, each with its new type."""
    is_suspect = False
    with or_stock("check a cast"):
        is_suspect = any(miscasts.is_miscast(column, kind) for column, kind in pairs) and _are_valid(pairs)
    if is_suspect:
        return _corrected(call, exactly)
    try:
        return call()
    except FAILURES:
        if not is_guess(call) and any(arrays.is_nested(kind) for _, kind in pairs) and _are_valid(pairs):
            with suppress(Exception):  # If the values do not fit, the job gets stock's error.
                made = exactly()
                _decisions.fired("exact-values", "it made a cast that stock fails at")
                return made
        raise


def _are_valid(pairs: Sequence[tuple[pyarrow.Array | pyarrow.ChunkedArray, pyarrow.DataType]]) -> bool:
    return all(arrays.is_valid(column) for column, _ in pairs)


def _corrected(call: Call, exactly: Callable[[], Any]) -> object:
    """Stock's result stays if it is right after all, since a fingerprint may be made from its bytes."""
    made = None
    if is_guess(call):  # Where stock fails, the writer keeps the right values, and so it must fail here too.
        made = call()
    else:
        with warnings.catch_warnings(), suppress(*FAILURES):
            warnings.simplefilter("ignore")  # Stock would warn of nulls that are not lost.
            made = call()
    try:
        exact = exactly()
    except arrays.UnevenRows as error:
        made = call()  # No value is right, and an error would end a job that runs today.
        warn_once(f"datasets moves items to other rows, where later releases refuse: {error}.", "uneven rows")
        return made
    except Exception:
        made = call()  # If the values do not fit, this raises stock's error.
        with or_stock("correct a cast"):
            raise
        return made
    if made is None:
        _decisions.fired("exact-values", KEPT)
        return exact
    pairs = enumerate(zip(_columns(made), _columns(exact)))
    if not (wrong := [index for index, pair in pairs if not miscasts.is_sound(*pair)]):
        return call()  # The comparison has left counts of nulls in `made`, which its hash would include.
    for index in wrong:
        is_table = isinstance(exact, pyarrow.Table)
        subject = f"the column {exact.column_names[index]!r}" if is_table else f"a column of {exact.type}"
        _decisions.corrected("exact-values", KEPT, "cast", CHANGE, _decisions.SAME_NAME, subject)
    return exact


def _columns(result: pyarrow.Table | pyarrow.Array) -> list[pyarrow.Array | pyarrow.ChunkedArray]:
    return list(result.columns) if isinstance(result, pyarrow.Table) else [result]


def cast_for_writer(call: Call) -> object:
    array, feature = call.args
    if isinstance(feature, stock.Value) or hasattr(feature, "cast_storage"):
        return call()
    if (made := _if_plain(call, [array], feature)) is not None:
        return made
    kind = stock.get_nested_type(feature)
    each = functools.partial(convert, **call.kwargs)
    return _cast(call, [(array, kind)], lambda: arrays.rebuilt(array, kind, feature, each))


def narrow_integers(call: Call) -> object:
    """The writer stores `input_ids` and the like in fewer bits."""
    array, kind = call.args
    if (made := _if_plain(call, [array], kind)) is not None:
        return made
    return _cast(call, [(array, kind)], lambda: arrays.rebuilt(array, kind, None, convert))


def cast_table(call: Call) -> object:
    rows = call.get("table")
    features = call.get("features")
    schema = call.get("schema")
    if (made := _if_plain(call, rows.columns, schema.types if features is None else features)) is not None:
        return made
    if features is not None:
        schema = pyarrow.schema(features.type)  # With its metadata, it would cost far more.
    columns = dict(zip(rows.column_names, rows.columns))
    if len(columns) < rows.num_columns or set(columns) - set(schema.names):
        return call()  # Stock refuses these.
    if len(columns) < len(schema) and (features is not None or gates.loaded("datasets") < (3, 0, 1)):
        return call()

    def exactly() -> object:
        described = features or stock.Features.from_arrow_schema(schema)
        nulls = pyarrow.nulls(len(rows))
        cast = [
            arrays.rebuilt(columns.get(f.name, nulls), f.type, described[f.name], convert) for f in schema
        ]
        return pyarrow.Table.from_arrays(cast, schema=features.arrow_schema if features else schema)

    return _cast(call, [(columns[f.name], f.type) for f in schema if f.name in columns], exactly)


def look_at_array(call: Call) -> None:
    """Comparing stock's result with the exact one would leave counts of nulls in it, and change its hash."""
    array, target = call.args[:2]
    kind = target if isinstance(target, pyarrow.DataType) else stock.get_nested_type(target)
    if miscasts.is_miscast(array, kind):
        _decisions.foresee("exact-values", "cast", CHANGE, f"a column of {kind}", is_certain=False)


def look_at_table(call: Call) -> None:
    rows = call.get("table")
    for field in call.result.schema:
        if field.name in rows.column_names and miscasts.is_miscast(rows[field.name], field.type):
            _decisions.foresee("exact-values", "cast", CHANGE, f"the column {field.name!r}", is_certain=False)
