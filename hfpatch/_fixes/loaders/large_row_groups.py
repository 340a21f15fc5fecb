"""A Parquet row group whose nested strings or bytes exceed 2 GB is read in smaller batches.

Stock reads a row group at once, and Arrow cannot hold so much in one array. From 3.2 it does so whatever its
`batch_size`, so the smaller batches are read here. See https://github.com/huggingface/datasets/issues/7793
"""

from __future__ import annotations

import os
import re
import sys
from typing import Any, Iterator, Tuple

import pyarrow

from hfpatch import _decisions
from hfpatch._engine.call import Call

Tables = Iterator[Tuple[object, pyarrow.Table]]

_PARQUET = "datasets.packaged_modules.parquet.parquet"
_OVERFLOW = re.compile("offset overflow|overflowed the capacity|for chunked array outputs")
_SMALLER_BATCHES = (128, 8, 1)  # rows


def tables(call: Call) -> Tables:
    """Each try starts at the first file again, and passes over the rows that have been given."""
    config = call.get("self").config
    # With either option stock leaves rows out, so its count would not be ours.
    reads_all = (
        getattr(config, "filters", None) is None and getattr(config, "on_bad_files", "error") == "error"
    )
    sizes = list(_SMALLER_BATCHES) if reads_all else []
    source, given = call(), 0
    while True:
        to_skip = given
        try:
            for key, table in source:
                if not to_skip or to_skip < len(table):
                    given += len(table) - to_skip
                    yield key, table.slice(to_skip) if to_skip else table
                to_skip = max(to_skip - len(table), 0)
            return
        except (pyarrow.ArrowException, OSError) as error:
            if not (sizes and _OVERFLOW.search(str(error))):
                raise
        _decisions.fired("failed-calls", "it read a row group in smaller batches")
        source = _in_batches(call, sizes.pop(0))


def _in_batches(call: Call, size: int) -> Tables:
    builder, stock = call.get("self"), vars(sys.modules[_PARQUET])
    listed = ([each] if isinstance(each, (str, os.PathLike)) else each for each in call.get("files"))
    groups: Any = call.get("row_groups_list")  # From 4.6, a part of each file can be asked for.
    for number, file in enumerate(file for each in listed for file in each):
        with stock.get("open", open)(file, "rb") as opened:  # Stock's own reads archives and addresses.
            batches = (
                stock["pq"]
                .ParquetFile(opened)
                .iter_batches(size, row_groups=groups and groups[number], columns=builder.config.columns)
            )
            for index, batch in enumerate(batches):
                key = stock["Key"](number, index) if "Key" in stock else f"{number}_{index}"
                yield key, builder._cast_table(pyarrow.Table.from_batches([batch]))
