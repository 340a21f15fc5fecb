"""A random interleave of streams keeps `all_exhausted` when it is shuffled.

From 2.6 to 2.12 it falls back to `first_exhausted`, and the rest of the longer streams is lost.
See https://github.com/huggingface/datasets/pull/5816
"""

from __future__ import annotations

from hfpatch import _decisions
from hfpatch._engine.call import Call


def shuffle(call: Call) -> object:
    old = call.args[0]
    new = call()
    if new.stopping_strategy != old.stopping_strategy:
        _decisions.corrected(
            "right-rows",
            "it kept the stopping strategy of a shuffled interleave",
            "shuffle",
            "it goes on until all streams are used up, where stock stops with the shortest",
            _decisions.STREAM,
            "interleaved streams",
        )
        new.stopping_strategy = old.stopping_strategy
        new.bool_strategy_func = old.bool_strategy_func
    return new
