"""Concatenations that are cut at different rows can be put side by side.

Before 2.9 stock pairs their blocks wrongly. Here all are first cut wherever any of them is.
See https://github.com/huggingface/datasets/pull/5413
"""

from __future__ import annotations

import itertools
from typing import Iterator, Sized

from hfpatch import _decisions
from hfpatch._engine.call import Call


def from_tables(call: Call) -> object:
    try:
        return call()
    except ValueError:
        tables = call.get("tables")
        if call.get("axis") != 1 or len({len(table) for table in tables}) != 1:
            raise
        cuts = sorted({0, *(end for table in tables for end in _ends_of_blocks(table))})
        if len(cuts) < 3:
            raise
    _decisions.fired("failed-calls", "it joined concatenations that are cut at different rows")
    kind = call.args[0]
    pieces = [
        call.function(kind, [table.slice(start, end - start) for table in tables], axis=1)
        for start, end in zip(cuts, cuts[1:])
    ]
    return kind.from_blocks([row for piece in pieces for row in piece.blocks])


def _ends_of_blocks(table: Sized) -> Iterator[int]:
    return itertools.accumulate(len(row[0]) for row in getattr(table, "blocks", [[table]]))
