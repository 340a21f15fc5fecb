"""A Parquet row group whose nested strings or bytes exceed 2 GB is read in smaller batches.

Stock reads a row group at once, and Arrow cannot hold so much in one array.
See https://github.com/huggingface/datasets/issues/7793
"""

from __future__ import annotations

import copy
import math
import re
from typing import Any, Iterator

import pyarrow

from hfpatch import _decisions
from hfpatch._engine.call import Call

_OVERFLOW = re.compile("offset overflow|overflowed the capacity|for chunked array outputs")
_SMALLER_BATCHES = (128, 8, 1)  # rows


def tables(call: Call) -> Iterator[tuple[object, pyarrow.Table]]:
    """Each try starts at the first file again, and passes over the rows that have been given."""
    builder, given = call.args[0], 0
    sizes = [size for size in _SMALLER_BATCHES if size < (builder.config.batch_size or math.inf)]
    if getattr(builder.config, "on_bad_files", "error") != "error":
        sizes = []  # Smaller batches would get other rows out of a bad file, and spoil the count.
    while True:
        to_skip = given
        try:
            for key, table in call():
                if not to_skip or to_skip < len(table):
                    given += len(table) - to_skip
                    yield key, table.slice(to_skip) if to_skip else table
                to_skip = max(to_skip - len(table), 0)
            return
        except (pyarrow.ArrowException, OSError) as error:
            if not (sizes and _OVERFLOW.search(str(error))):
                raise
        _decisions.fired("failed-calls", "it read a row group in smaller batches")
        twin: Any = object.__new__(type(builder))
        vars(twin).update(vars(builder), config=copy.copy(builder.config))
        twin.config.batch_size = sizes.pop(0)
        call.args = (twin, *call.args[1:])
