"""What hfpatch adds to a stream's state, and how that is kept apart from stock's part.

docs/formats.md describes the format, which other hfpatch releases also read.
"""

from __future__ import annotations

import copy
from typing import Any, Dict

from hfpatch._log import warn_once
from hfpatch._stock import Node

State = Dict[str, Any]

FORMAT = 1
OURS = "hfpatch"  # the key at the top of a state, and the start of those in a node's
_PLAIN = frozenset((int, str, bool, float, type(None)))


def copied(value: Any) -> Any:
    """As `copy.deepcopy`, and several times as fast. Some nodes copy a state for each row."""
    if type(value) is dict:
        return {key: each if type(each) in _PLAIN else copied(each) for key, each in value.items()}
    if type(value) is list:
        return [each if type(each) in _PLAIN else copied(each) for each in value]
    return copy.deepcopy(value)


def slot(node: Node) -> str:
    """The key for a node that has no dict of its own, but shares its child's, perhaps with others like it."""
    depth = 0
    while hasattr(node, "ex_iterable") and node._state_dict is node.ex_iterable._state_dict:
        depth = depth + 1
        node = node.ex_iterable
    return f"{OURS}_{depth}"


def below(node: Node, own: str) -> State:
    """The state of the child of a node whose `slot` is `own`."""
    state = node._state_dict
    return {key: copied(value) for key, value in state.items() if not is_above(key, own)}


def is_above(key: str, own: str) -> bool:
    return key.startswith(OURS) and (len(key), key) >= (len(own), own)


def stocks(value: Any) -> Any:
    """A copy with nothing of ours."""
    if isinstance(value, dict):
        return {key: stocks(each) for key, each in value.items() if not str(key).startswith(OURS)}
    return [stocks(each) for each in value] if isinstance(value, list) else value


def without_marks(value: Any) -> Any:
    """A copy with none of `stream-shuffle`'s keys."""
    if isinstance(value, dict):
        marks = [key for key, each in value.items() if str(key).startswith(OURS) and "mark" in each]
        return {key: without_marks(each) for key, each in value.items() if key not in marks}
    return [without_marks(each) for each in value] if isinstance(value, list) else value


def _has_ours(value: Any) -> bool:
    if type(value) is dict:
        for key, each in value.items():
            if type(each) not in _PLAIN and (str(key).startswith(OURS) or _has_ours(each)):
                return True
    return type(value) is list and any(map(_has_ours, value))


def exported(state: State) -> State:
    """The state as the job gets it, with ours under one key at the top.

    From 3.4 stock ignores an unknown key there, but nowhere else.
    """
    return {**stocks(state), OURS: {"version": FORMAT, "state": state}} if _has_ours(state) else state


def imported(state: State) -> State:
    if OURS not in state:
        return state
    ours = state[OURS]
    if not isinstance(ours, dict) or ours.get("version") != FORMAT:
        warn_once(
            "this stream's state has a part that only a newer hfpatch reads, so it resumes as on stock."
        )
        return stocks(state)  # type: ignore[no-any-return]
    # The job may have edited stock's part, such as its epoch.
    return ours["state"] if stocks(ours["state"]) == stocks(state) else stocks(state)  # type: ignore[no-any-return]
