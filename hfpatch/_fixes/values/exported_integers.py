"""`to_json`, `to_csv` and `to_sql` keep the digits of large integers, also where some are null.

Before 5.0.1 a batch that has a null goes through pandas as floats. A batch that has no integer above 2**53
loses nothing that way, so it is written as on stock, with ``5.0`` for 5.

The schema that `to_json(orient="table")` writes calls a column of large integers with a null a `string`, as
it does on stock from 5.0.1.

See https://github.com/huggingface/datasets/pull/8366
"""

from __future__ import annotations

import functools
import weakref
from dataclasses import dataclass
from typing import Any, Callable, Iterable, Iterator

import pandas
import pyarrow
import pyarrow.compute
from pyarrow import types

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._faults import or_stock, suppress
from hfpatch._fixes.arrow_types import is_list
from hfpatch._fixes.values import arrays
from hfpatch._stock import Table

_EXACT_AS_FLOAT = 2**53

# The latest table that was exported, and a large integer of each of its columns that has been looked at.
_looked_at: list[tuple[Callable[[], object], dict[str, int | None]]] = []


@dataclass(frozen=True)
class _Batch:
    """All that a writer does with a batch is to make a data frame of it."""

    rows: Any
    exact: dict[str, object]

    def to_pandas(self) -> object:
        frame = self.rows.to_pandas()
        for name in self.exact.keys() & set(frame.columns):
            frame[name] = self.exact[name]
        return frame


def _wide_integers(
    array: pyarrow.Array | pyarrow.ChunkedArray,
) -> Iterator[pyarrow.Array | pyarrow.ChunkedArray]:
    if types.is_struct(array.type):
        yield from (leaf for child in array.flatten() for leaf in _wide_integers(child))
    elif is_list(array.type):
        yield from _wide_integers(array.values)  # pyarrow may look at the values outside of a slice, too.
    elif types.is_int64(array.type) or types.is_uint64(array.type):
        yield array


def _leaves(column: pyarrow.ChunkedArray) -> Iterator[pyarrow.ChunkedArray]:
    if not any(map(types.is_integer, arrays.parts(column.type))):
        return iter(())
    if not arrays.is_nested(column.type):
        return _wide_integers(column)
    return (pyarrow.chunked_array(list(leaf)) for leaf in zip(*map(_wide_integers, column.chunks)))


def _large_one(leaves: Iterable[pyarrow.ChunkedArray]) -> int | None:
    ends = (end for leaf in leaves for end in pyarrow.compute.min_max(leaf).as_py().values())
    return next((end for end in ends if abs(end or 0) > _EXACT_AS_FLOAT), None)


def _large_integer(table: Table, name: str) -> int | None:
    """An integer of the whole column that a float cannot hold, if any. Each column is searched once."""
    seen = next((found for latest, found in _looked_at if latest() is table), None)
    if seen is None:
        _looked_at[:] = [(weakref.ref(table), seen := {})]
    if name not in seen:
        seen[name] = _large_one(_leaves(table.column(name)))
    return seen[name]


def _as_objects(column: pyarrow.ChunkedArray) -> object:
    return pyarrow.table({"column": column}).to_pandas(integer_object_nulls=True)["column"].to_numpy()


def _for_sql(column: pyarrow.ChunkedArray) -> object:
    with suppress(pyarrow.ArrowException):  # SQL has no lists, and no integer that is larger.
        return pandas.array(column.cast(pyarrow.int64()).to_pylist(), "Int64")
    return None


def _losses(rows: pyarrow.Table, table: Table, method: str) -> Iterator[tuple[str, int]]:
    """For each column that would lose digits: its name, and one such integer.

    `rows` is a batch of `table`.
    """
    for name, column in zip(rows.column_names, rows.columns):
        if with_nulls := [leaf for leaf in _leaves(column) if leaf.null_count]:
            # The first batch gives an SQL table its types, so there the later ones count too.
            large = _large_integer(table, name) if method == "to_sql" else _large_one(with_nulls)
            if large:
                yield name, large


def _kept(rows: pyarrow.Table, table: Table, method: str) -> object:
    exact = {}
    with or_stock("keep the digits of exported integers"):
        for name, large in _losses(rows, table, method):
            if (values := (_for_sql if method == "to_sql" else _as_objects)(rows[name])) is None:
                continue
            exact[name] = values
            what = "it exported integers that have nulls as integers"
            change = f"it writes integers such as {large}, where stock writes floats such as {float(large)}"
            _decisions.corrected(
                "exact-values", what, method, change, _decisions.OUTPUT, f"the column {name!r}"
            )
    return _Batch(rows, exact) if exact else rows


def _look(method: str, call: Call) -> None:
    for name, _ in _losses(call.result, call.get("table"), method):
        change = "large integers keep their digits, where stock writes floats"
        _decisions.foresee(
            "exact-values", method, change, f"the column {name!r}", is_certain=method != "to_sql"
        )


look_at_json = functools.partial(_look, "to_json")
look_at_csv = functools.partial(_look, "to_csv")
look_at_sql = functools.partial(_look, "to_sql")


def for_json(call: Call) -> object:
    return _kept(call(), call.get("table"), "to_json")


def for_csv(call: Call) -> object:
    return _kept(call(), call.get("table"), "to_csv")


def for_sql(call: Call) -> object:
    return _kept(call(), call.get("table"), "to_sql")
