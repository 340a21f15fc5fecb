"""An async `map` or `filter` that was resumed counts the rows that it passed over once, and not twice."""

from __future__ import annotations

import inspect
import itertools
from typing import Iterator

from hfpatch._engine.call import Call
from hfpatch._fixes.streams import states

_COUNT = "num_examples_since_previous_state"


def each_row(call: Call) -> object:
    node = call.args[0]
    is_resumed = node._state_dict and node._state_dict["previous_state"] and node._state_dict[_COUNT]
    return _recounted(call) if is_resumed and inspect.iscoroutinefunction(node.function) else call()


def _recounted(call: Call) -> Iterator[object]:
    state = call.args[0]._state_dict
    rows = call()
    loaded = states.copied(state)
    first = list(itertools.islice(rows, 1))
    if state["previous_state"] == loaded["previous_state"]:  # Otherwise it has begun to count anew.
        state[_COUNT] -= loaded[_COUNT]
    yield from first
    yield from rows
