"""A second split divides the first one's share. Before 2.21 stock miscounts the rank, and some get no rows.

See https://github.com/huggingface/datasets/pull/6994
"""

from __future__ import annotations

from hfpatch import _decisions
from hfpatch._engine.call import Call


def split(call: Call) -> object:
    earlier = call.get("dataset")._distributed
    made = call()
    if earlier is not None:
        stocks = made._distributed.rank
        made._distributed.rank = earlier.rank * call.get("world_size") + call.get("rank")
        if made._distributed.rank != stocks:
            what = "it divided a share of a stream"
            change = f"it has share {made._distributed.rank}, and not {stocks}"
            _decisions.corrected("stream-split", what, "second split", change, _decisions.STREAM, "a stream")
    return made
