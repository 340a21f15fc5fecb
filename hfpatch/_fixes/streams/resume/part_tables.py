"""A source of Arrow tables resumes in the middle of a table. Stock gives that whole table again.

This fix is for 2.20 and 3.3, whose states have no room for a key of ours. If stock is given a state that
was saved in the middle of a table, it repeats that table, and an `add_column` then runs out of values.
"""

from __future__ import annotations

from typing import Any, Iterator, Tuple

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._fixes import nodes
from hfpatch._fixes.streams.states import State
from hfpatch._stock import Node

ROW = "shard_example_idx"
Tables = Iterator[Tuple[object, Any]]


def source_of(node: Node) -> State | None:
    """The state of the source whose table `node` has just passed on, with all of its rows and no others."""
    while True:
        kind = nodes.kind(node)
        if kind in ("Arrow", "ShuffledDataSourcesArrow"):
            return node._state_dict  # type: ignore[no-any-return]
        if kind in ("Formatted", "Typed", "SelectColumns", "Json"):
            node = node.ex_iterable
        elif kind == "VerticallyConcatenatedMultiSources":
            parts = node.ex_iterables
            number = node._state_dict["ex_iterable_idx"]
            if number >= len(parts):
                return None
            node = parts[number]
        else:
            return None


def tables(call: Call) -> Tables:
    node = call.args[0]
    if not node._state_dict or not node._state_dict[ROW]:
        yield from call()
        return
    # Stock passes over whole tables without saying how long they were. So here it starts the shard again.
    state = node._state_dict
    left = node._state_dict[ROW]
    shard = state["shard_idx"]
    state[ROW] = 0
    for key, table in (found := call()):
        if state["shard_idx"] != shard or left < len(table):
            if state["shard_idx"] == shard and left:
                what = "it resumed in the middle of a table"
                change = f"stock would repeat {left} rows"
                _decisions.corrected("stream-resume", what, "resume", change, _decisions.STREAM, "a stream")
            yield key, table.slice(left) if state["shard_idx"] == shard and left else table
            break
        left -= len(table)
    yield from found
