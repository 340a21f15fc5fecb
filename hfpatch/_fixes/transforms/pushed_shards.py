"""`push_to_hub` uploads all rows when it has more workers than shards.

From 4.0 each worker gets a share of the rows, but one that has no shard to write drops its share. 4.7
corrects that for a single shard, and 5.2 for the rest.
See https://github.com/huggingface/datasets/pull/8044
"""

from __future__ import annotations

from hfpatch import _decisions
from hfpatch._engine.call import Call


def _change(call: Call) -> str | None:
    shards = call.get("num_shards")
    workers = call.get("num_proc")
    if shards and workers and workers > shards:
        return f"it uploads all rows, where stock drops those of {workers - shards} workers"
    return None


def push(call: Call) -> object:
    if change := _change(call):
        what = "it gave a push one worker for each shard"
        _decisions.corrected("right-rows", what, "push_to_hub", change, _decisions.OUTPUT)
        call.set("num_proc", call.get("num_shards"))
    return call()


def look(call: Call) -> None:
    if change := _change(call):
        _decisions.foresee("right-rows", "push_to_hub", change)
