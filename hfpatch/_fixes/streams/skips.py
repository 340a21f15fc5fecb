"""`skip` passes over as many rows of a stream of Arrow tables as it is told to.

On 4.8, a table that is to be skipped as a whole is counted and then used as if it were the next one.
See https://github.com/huggingface/datasets/pull/8236
"""

from __future__ import annotations

from typing import Iterator

from hfpatch import _decisions
from hfpatch._engine.call import Call


def remaining_tables(call: Call) -> Iterator[tuple[object, object]]:
    node = call.args[0]
    left = max(node.n - (node._state_dict["skipped"] if node._state_dict else 0), 0)
    for key, table in node.ex_iterable.iter_arrow():
        dropped = min(left, len(table))
        left -= dropped
        if dropped and node._state_dict:
            node._state_dict["skipped"] = node.n - left
        if dropped < len(table):
            yield key, table.slice(dropped) if dropped else table
        elif dropped:
            _decisions.corrected(
                "right-rows",
                "it skipped a whole table of a stream",
                "skip",
                f"it passes over {node.n} rows, where stock passes over fewer",
                _decisions.STREAM,
                "a stream",
            )


def look(call: Call) -> None:
    change = f"it passes over {call.args[0].n} rows, where stock passes over fewer if they fill a table"
    _decisions.foresee("right-rows", "skip", change, "a stream", is_certain=False)
