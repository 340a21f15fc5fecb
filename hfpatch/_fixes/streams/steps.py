"""Ranks that each take every n-th row of a stream get their own rows.

From 4.8.0 to 4.8.2 the count starts again in each Arrow table, so a rank can get all rows or none. Here they
are counted one by one, as in 4.7, which needs nothing new in the state of the stream.
See https://github.com/huggingface/datasets/pull/8081
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from hfpatch import _decisions
from hfpatch._engine.call import Call

if TYPE_CHECKING:
    from hfpatch._stock import Node

_CHANGE = "each rank has every n-th row, where stock counts anew in each table"


def look(call: Call) -> None:
    _decisions.foresee("right-rows", "split_dataset_by_node", _CHANGE, "a stream", is_certain=False)


def _no_tables(node: Node) -> None:
    if node.ex_iterable.iter_arrow:
        what = "it counted the rows of a rank across tables"
        _decisions.corrected(
            "right-rows", what, "split_dataset_by_node", _CHANGE, _decisions.STREAM, "a stream"
        )


NO_TABLES = property(_no_tables)
