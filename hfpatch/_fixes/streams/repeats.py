"""A repeated stream can be divided among ranks and `DataLoader` workers.

From 3.3 to 3.6 `repeat` has the methods for that under their older names, so each raises an error.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from hfpatch import _decisions

if TYPE_CHECKING:
    from hfpatch._stock import Node


def _count(node: Node) -> object:
    return node.ex_iterable.num_shards


def share(node: Node, *args: object, **kwargs: object) -> object:
    _decisions.fired("right-rows", "it divided a repeated stream")
    return type(node)(node.ex_iterable.shard_data_sources(*args, **kwargs), node.num_times)


NUM_SHARDS = property(_count)
