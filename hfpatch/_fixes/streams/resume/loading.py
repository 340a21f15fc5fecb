"""A state is loaded by copying it into the node's own dicts, and one that does not fit says so.

Before 5.0.1 stock keeps parts of the given state and then counts in them. From 5.0 it makes new dicts, which
the nodes above do not see, so a second resume starts again.
See https://github.com/huggingface/datasets/issues/8308
"""

from __future__ import annotations

from typing import Any, Callable

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._fixes import nodes
from hfpatch._fixes.streams import states
from hfpatch._log import warn_once
from hfpatch._stock import Node

_ADVICE = "Make the stream with the same steps, files, ranks and workers, and the same release of datasets."


def _misfit(what: str) -> str:
    """The message for a state that does not fit.

    It is raised where stock fails too, and is otherwise a warning.
    """
    return f"This state does not fit the stream: {what}. {_ADVICE}"


def _fill(own: Any, given: Any, place: str) -> Any:
    if given is None or not isinstance(own, (dict, list)) or "previous_state" in place.rpartition("/")[2]:
        return states.copied(given)
    if isinstance(own, list):
        if len(own) != len(given):
            misfit = _misfit(f"it has {len(given)} sources at {place}, and the stream has {len(own)}")
            if len(own) > len(given):
                raise IndexError(misfit)
            warn_once(misfit)  # Stock passes over the others.
        own[:] = [_fill(mine, each, place) for mine, each in zip(own, given)]
        return own
    for key, value in given.items():
        if key not in own and not key.startswith(states.OURS):
            raise KeyError(_misfit(f"it has {place}/{key}, where the stream has only {', '.join(own)}"))
        own[key] = (
            states.copied(value) if key.startswith(states.OURS) else _fill(own[key], value, f"{place}/{key}")
        )
    # An interleave may have lost the source whose turn it was.
    if "is_exhausted" in own and "ex_iterable_idx" in own:
        own["ex_iterable_idx"] %= len(own["is_exhausted"])
    return own


def load(call: Call) -> object:
    node = call.args[0]
    state = node._state_dict or node._init_state_dict()
    for each in nodes.walk(node):  # Our own key in a node describes its former position.
        (each._state_dict or {}).pop(states.slot(each), None)
    _fill(state, call.get("state_dict"), "")
    for source in (each for each in nodes.walk(node) if nodes.kind(each) != "?" and not nodes.children(each)):
        if (shard := (source._state_dict or {}).get("shard_idx", 0)) > nodes.shards(source):
            warn_once(_misfit(f"it is at shard {shard}, and the stream has {nodes.shards(source)}"), "shard")
    return state


def quick_state(original: Callable[[Node], object]) -> Callable[[Node], object]:
    def state_dict(node: Node) -> object:
        return states.copied(node._state_dict) if node._state_dict else original(node)

    return state_dict


def look(call: Call) -> None:
    """Only reading the stream both ways would show whether stock goes on at the right row."""
    change = "it goes on at the very next row, where stock can skip or repeat some"
    _decisions.foresee("stream-resume", "resume", change, "a stream", is_certain=False)
