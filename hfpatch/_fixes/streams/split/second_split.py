"""A second split divides the first one's share. Before 2.21 stock miscounts the rank, and some get no rows.

See https://github.com/huggingface/datasets/pull/6994
"""

from __future__ import annotations

from hfpatch import _decisions
from hfpatch._engine.call import Call


def _share(call: Call) -> object:
    return call.get("dataset")._distributed.rank * call.get("world_size") + call.get("rank")


def split(call: Call) -> object:
    made = call()
    if call.get("dataset")._distributed is not None and (share := _share(call)) != made._distributed.rank:
        what = "it divided a share of a stream"
        change = f"it has share {share}, and not {made._distributed.rank}"
        _decisions.corrected("stream-split", what, "second split", change, _decisions.STREAM, "a stream")
        made._distributed.rank = share
    return made


def look(call: Call) -> None:
    if call.get("dataset")._distributed is not None and _share(call) != call.result._distributed.rank:
        _decisions.foresee("stream-split", "second split", "each rank has a share of its own", "a stream")
