"""A `cast` that stock gets wrong has another fingerprint, so that stock's cache of it is not served.

The faults are those of `nested_casts.py`, and every release has one of them. The layout of a batch only
raises a suspicion, so stock is tried on it. All that is made from the result gets a new fingerprint too.
"""

from __future__ import annotations

import copy
import inspect
import itertools
import os
import warnings
from typing import Any, Iterator

import numpy
import pyarrow
from datasets import fingerprint, table
from datasets.features import features as stock

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._faults import or_stock, suppress
from hfpatch._fixes.values import arrays, miscasts, nested_casts
from hfpatch._log import warn_once

_TRIES = 4  # batches of each column, since a cache hit pays for them too
_ROWS = 32  # of a selection


def _miscast_columns(call: Call) -> Iterator[str]:
    dataset: Any = call.args[0]
    try:
        rows = dataset.data.table
        features = type(dataset.features)(call.get("features"))
        schema = features.arrow_schema
    except (TypeError, ValueError, AttributeError):  # Stock says what is wrong with these features.
        return
    if not len(dataset) or rows.schema == schema or set(rows.column_names) != set(schema.names):
        return
    length = len(dataset)
    indices = dataset._indices
    default = inspect.signature(call.function).parameters["batch_size"].default
    size = max(call.get("batch_size", default) or 0, 0) or length
    workers = min(max(call.get("num_proc") or 1, 1), length)
    for field in (field for field in schema if arrays.is_nested(field.type)):
        column = rows[field.name]
        bounds = _bounds(length, size, workers)
        if not miscasts.is_miscast(
            column, field.type, indices is not None or workers > 1 or _is_cut(column, size)
        ):
            continue
        batches: Iterator[Any]
        if indices is None:
            batches = (dataset.data.fast_slice(start, end - start)[field.name] for start, end in bounds)
        else:
            batches = _samples(column, indices.column(0).to_numpy(), bounds)
        suspects = (batch for batch in batches if miscasts.is_miscast(batch, field.type))
        if any(_goes_wrong(batch, features[field.name]) for batch in itertools.islice(suspects, _TRIES)):
            yield field.name


def _is_cut(column: pyarrow.ChunkedArray, size: int) -> bool:
    """Whether a batch of this `size` ends inside one of the column's chunks."""
    bounds = [0, *itertools.accumulate(map(len, column.chunks))]
    return any(start // size < (end - 1) // size for start, end in zip(bounds, bounds[1:]))


def _bounds(length: int, size: int, workers: int) -> Iterator[tuple[int, int]]:
    """Where each batch starts and ends, as stock cuts them from the shards of its workers."""
    rows, more = divmod(length, workers)
    shards = [rows * number + min(number, more) for number in range(workers + 1)]
    for first, end in zip(shards, shards[1:]):
        yield from ((start, min(start + size, end)) for start in range(first, end, size))


def _samples(
    column: pyarrow.ChunkedArray, indices: numpy.ndarray, bounds: Iterator[tuple[int, int]]
) -> Iterator[pyarrow.ChunkedArray]:
    """Stock casts each row of a selection by itself, so a few of them stand for all its batches."""
    is_null = numpy.concatenate([~arrays.present(chunk) for chunk in column.chunks])
    spread = indices[numpy.linspace(0, len(indices) - 1, min(len(indices), _ROWS), dtype=int)]
    picks = [[*indices[is_null[indices]][:_ROWS], *spread]] if len(indices) > 1 else []
    picks += itertools.islice(([indices[start]] for start, end in bounds if end - start == 1), _ROWS)
    for pick in picks:
        chunks = [chunk for row in pick for chunk in column.slice(int(row), 1).chunks if len(chunk)]
        yield pyarrow.chunked_array(chunks, column.type)


def _goes_wrong(batch: pyarrow.ChunkedArray, feature: object) -> bool:
    """Whether stock casts the batch to wrong values.

    False if stock fails, since it has then written no cache.
    """
    if not arrays.is_valid(batch):
        return False
    with warnings.catch_warnings(), suppress(*nested_casts.FAILURES):
        warnings.simplefilter("ignore")
        made = table.cast_array_to_feature(batch, feature)
        try:
            exact = arrays.rebuilt(batch, stock.get_nested_type(feature), feature, nested_casts.convert)
        except arrays.UnevenRows:  # It stays as stock makes it.
            return False
        # The writer joins several chunks, which mends their offsets.
        return not (miscasts.is_sound if made.num_chunks == 1 else miscasts.has_values)(made, exact)
    return False


def cast(call: Call) -> object:
    with or_stock("check a cast"):
        if names := list(_miscast_columns(call)):
            dataset = copy.copy(call.args[0])
            dataset._fingerprint = fingerprint.Hasher.hash(f"{dataset._fingerprint} exact-values")
            call.args = (dataset, *call.args[1:])
            _decisions.fired("exact-values", "it gave a cast another fingerprint")
            for subject in (f"the column {name!r}" for name in names):
                cause = _decisions.corrected(
                    "exact-values",
                    nested_casts.KEPT,
                    "cast",
                    nested_casts.CHANGE,
                    _decisions.NEW_NAME,
                    subject,
                )
                _decisions.mark(dataset._fingerprint, cause)
            if (name := call.get("cache_file_name")) and os.path.exists(name):
                warn_once(
                    f"{name} holds a cast that datasets gets wrong without hfpatch. "
                    "If it was written without hfpatch, delete it."
                )
    return call()


def look(call: Call) -> None:
    for name in _miscast_columns(call):
        cause = _decisions.foresee("exact-values", "cast", nested_casts.CHANGE, f"the column {name!r}")
        _decisions.mark(call.result._fingerprint, cause)
