"""Streams of Arrow tables that are concatenated with `axis=1` keep the columns of all.

From 4.8.0 to 5.0.0 only those of the last stream remain, and the others are filled with nulls or fail.
See https://github.com/huggingface/datasets/pull/8342
"""

from __future__ import annotations

import itertools
from typing import Iterator

from datasets import iterable_dataset

from hfpatch import _decisions
from hfpatch._engine.call import Call

_CHANGE = "it has the columns of all, where stock keeps only those of the last"


def look(call: Call) -> None:
    _decisions.foresee("right-rows", "concatenate_datasets", _CHANGE, "streams")


def joined_tables(call: Call) -> Iterator[tuple[str, object]]:
    what = "it kept the columns of all concatenated streams"
    _decisions.corrected("right-rows", what, "concatenate_datasets", _CHANGE, _decisions.STREAM, "streams")
    sources = [source.iter_arrow() for source in call.args[0].ex_iterables]
    for number, parts in enumerate(itertools.zip_longest(*sources)):
        keys, tables = zip(*filter(None, parts))
        if number == 0:
            iterable_dataset._check_column_names([name for table in tables for name in table.column_names])
        joined = tables[0]
        for table in tables[1:]:
            for name in table.column_names:
                joined = joined.append_column(name, table[name])
        yield "_".join(map(str, keys)), joined
