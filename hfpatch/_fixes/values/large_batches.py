"""large-batches: a batch that overflows Arrow's 32-bit offsets is written in halves.

Stock joins a batch into one array, which fails past 2 GB of nested strings or bytes, such as images.
Nothing has been written by then, so each half is tried in turn. Reading joins nothing.
"""

from __future__ import annotations

import functools
import re
from dataclasses import replace
from typing import Any, Callable, Mapping

import pyarrow

from hfpatch import _decisions
from hfpatch._engine.call import Call

_OVERFLOW = re.compile("offset overflow|overflow with type|overflow in the|cannot contain more than")


def _in_halves(call: Call, name: str) -> None:
    """`name` is the argument that has the rows: a table, or a dict of columns."""
    data = call.get(name)
    if _overflows(call, lambda: _rows(data)):
        for rows in (slice(_rows(data) // 2), slice(_rows(data) // 2, None)):
            half = replace(call, kwargs=dict(call.kwargs))
            half.set(
                name, {key: data[key][rows] for key in data} if isinstance(data, Mapping) else data[rows]
            )
            _in_halves(half, name)


def _rows(data: Any) -> int:
    return len(next(iter(data.values()), ()) if isinstance(data, Mapping) else data)


def _held_in_halves(call: Call, name: str) -> None:
    """`name` is the writer's list of the rows that it has yet to write."""
    held = getattr(call.args[0], name)
    if _overflows(call, held.__len__):
        for half in (held[: len(held) // 2], held[len(held) // 2 :]):
            setattr(call.args[0], name, half)
            _held_in_halves(call, name)


def _overflows(write: Call, rows: Callable[[], int]) -> bool:
    try:
        write()
    except (pyarrow.ArrowException, OverflowError) as error:
        if not _OVERFLOW.search(str(error)) or rows() < 2:
            raise
        _decisions.fired("large-batches", "it wrote a batch in halves")
        return True
    return False


write_batch = functools.partial(_in_halves, name="batch_examples")
write_table = functools.partial(_in_halves, name="pa_table")
write_rows = functools.partial(_held_in_halves, name="current_rows")
write_examples = functools.partial(_held_in_halves, name="current_examples")
