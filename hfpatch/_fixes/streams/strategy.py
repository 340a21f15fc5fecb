"""A random interleave of streams keeps `all_exhausted` when it is shuffled.

From 2.6 to 2.12 it falls back to `first_exhausted`, and the rest of the longer streams is lost.
See https://github.com/huggingface/datasets/pull/5816
"""

from __future__ import annotations

from hfpatch import _decisions
from hfpatch._engine.call import Call

_CHANGE = "it goes on until all streams are used up, where stock stops with the shortest"


def look(call: Call) -> None:
    if call.result.stopping_strategy != call.args[0].stopping_strategy:
        _decisions.foresee("right-rows", "shuffle", _CHANGE, "interleaved streams")


def shuffle(call: Call) -> object:
    old = call.args[0]
    new = call()
    if new.stopping_strategy != old.stopping_strategy:
        what = "it kept the stopping strategy of a shuffled interleave"
        _decisions.corrected("right-rows", what, "shuffle", _CHANGE, _decisions.STREAM, "interleaved streams")
        new.stopping_strategy = old.stopping_strategy
        new.bool_strategy_func = old.bool_strategy_func
    return new
