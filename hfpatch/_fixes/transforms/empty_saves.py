"""A dataset with no rows can be loaded again after `save_to_disk`.

From 4.5 it is saved with no shard at all, and `load_from_disk` then fails with an `IndexError`.
"""

from __future__ import annotations

from hfpatch import _decisions
from hfpatch._engine.call import Call


def save(call: Call) -> object:
    if call.get("num_shards") is None and not len(call.get("self").data):
        _decisions.fired("right-rows", "it saved an empty dataset with one shard")
        call.set("num_shards", 1)
        call.set("max_shard_size", None)
    return call()
