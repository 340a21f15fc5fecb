"""Warns if a `map` is served a corrupt cache, as stock writes by the faults of its casts and joins.

Such a file has lists that end beyond their values. Arrow sees that from two numbers in each chunk.
"""

from __future__ import annotations

import itertools
from contextlib import contextmanager
from typing import Iterator

import pyarrow

from hfpatch._engine.call import Call
from hfpatch._faults import or_stock
from hfpatch._fixes.values import arrays
from hfpatch._log import warn_once

_CHUNKS = 64  # of each column; a look at more could cost a cache hit its speed


def _is_corrupt(column: pyarrow.ChunkedArray) -> bool:
    try:
        for chunk in itertools.islice(column.iterchunks(), _CHUNKS):
            chunk.validate()
    except pyarrow.ArrowInvalid:
        return True
    return False


@contextmanager
def check(call: Call) -> Iterator[None]:
    yield
    mapped = call.result
    with or_stock("check the cache of a map"):
        rows = mapped.data.table
        for index, field in enumerate(rows.schema):
            if arrays.is_nested(field.type) and _is_corrupt(rows.column(index)) and mapped.cache_files:
                warn_once(
                    f"the column {field.name!r} of {mapped.cache_files[0]['filename']} is corrupt. "
                    "It can give other values or abort the process. Delete it and the caches made from it.",
                    "corrupt cache",
                )
