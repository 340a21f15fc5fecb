"""`push_to_hub` uploads all rows when it has more workers than shards.

From 4.0 each worker gets a share of the rows, but one that has no shard to write drops its share. 4.7
corrects that for a single shard, and 5.2 for the rest.
See https://github.com/huggingface/datasets/pull/8044
"""

from __future__ import annotations

from hfpatch import _decisions
from hfpatch._engine.call import Call


def push(call: Call) -> object:
    shards = call.get("num_shards")
    workers = call.get("num_proc")
    if shards and workers and workers > shards:
        _decisions.corrected(
            "right-rows",
            "it gave a push one worker for each shard",
            "push_to_hub",
            f"it uploads all rows, where stock drops those of {workers - shards} workers",
            _decisions.OUTPUT,
        )
        call.set("num_proc", shards)
    return call()
