"""Each pass has a position of its own, and a loaded state serves only its own epoch.

On stock, streams that are made from one another share nodes, so reading or deriving one resets the position
of the others. Before 3.4 a loaded state is applied to the passes of every epoch, and from 3.4
`state_dict` forgets it until the first row.

A `copy.copy` of a stream shares its loaded state. Before 3.4, if the pass in epoch 0 is left unfinished, the
loaded state is used for the next epoch too.

See https://github.com/huggingface/datasets/issues/7447
"""

from __future__ import annotations

import functools
import sys
from typing import Callable, Iterator

from hfpatch import _decisions
from hfpatch._engine import gates
from hfpatch._engine.call import Call
from hfpatch._engine.loading import is_applied
from hfpatch._fixes import nodes
from hfpatch._fixes.streams import lost_shuffles, preparing, states
from hfpatch._fixes.streams.states import State
from hfpatch._log import warn_once
from hfpatch._stock import Node, Stream

_NAMES_EPOCH = gates.loaded("datasets") >= (3, 4)
_COPIES_SLOWLY = gates.loaded("datasets") < (5, 1)
_COUNTS_ROWS = (3, 4) <= gates.loaded("datasets") < (5, 0, 1)  # `formatted_rows.py` then adds keys of ours.
_TREE = "examples_iterable"

# Attributes that we give a stream
_BEGUN = "_hfpatch_begun"  # It has had a pass.
_RESUMED_IN = "_hfpatch_resumed_in"  # the epoch in which it used its loaded state
_UNREAD = "_hfpatch_unread"  # A pass has been made from the loaded state, and has not been started.


def quick_state(stock: Callable[[Stream], State]) -> Callable[[Stream], State]:
    """A loader may ask for the state after each row."""

    @functools.wraps(stock)
    def state_dict(self: Stream) -> State:
        if not (_NAMES_EPOCH or _BEGUN in vars(self) or self._starting_state_dict):
            return _start(self)  # Stock's is of epoch 0, whose sources may be in another order.
        state: State = states.copied(self._state_dict) if _COPIES_SLOWLY else stock(self)
        return states.exported(state) if _COUNTS_ROWS or is_applied("stream-shuffle") else state

    return state_dict


def load_state_dict(call: Call) -> None:
    stream = call.args[0]
    state = states.copied(call.get("state_dict"))
    if state:
        state = states.imported(state)
        # Without stream-shuffle nothing would move its marks, and a later job would trust them.
        if not is_applied("stream-shuffle"):
            state = states.without_marks(state)
        if not _NAMES_EPOCH:  # as stock does, this raises at once for a state that does not fit
            _fresh(stream)._prepare_ex_iterable_for_iteration().load_state_dict(state)
        lost_shuffles.warn_of_resume(stream)
    stream._starting_state_dict = state
    for name in (_RESUMED_IN, _UNREAD):
        vars(stream).pop(name, None)
    stream._state_dict = states.copied(state) or _start(stream)


def _fresh(stream: Stream) -> Stream:
    """A copy that can prepare a pass from the start without a trace in `stream`."""
    made = object.__new__(type(stream))
    vars(made).update(vars(stream), _starting_state_dict=None, _ex_iterable=nodes.copied(stream._ex_iterable))
    return made


def _start(stream: Stream) -> State:
    made = _fresh(stream)
    root = made._prepare_ex_iterable_for_iteration()
    return made._state_dict if _NAMES_EPOCH else root._init_state_dict()


def _show_start(stream: Stream) -> None:
    """Until its first row, the position of the next pass is where that will start."""
    stream._state_dict = states.copied(_due(stream)) or _start(stream)


def _due(stream: Stream) -> State | None:
    """The loaded state, if it is for a pass in this epoch."""
    state = stream._starting_state_dict
    epoch = int(stream._epoch)
    if state and _NAMES_EPOCH and ("epoch" not in state or (state["epoch"] == epoch and _TREE not in state)):
        raise KeyError(  # as stock does, at the first row
            f"This state does not fit the stream: it has the keys {sorted(state)}, and not {_TREE!r} and "
            "'epoch'. It may have been saved by a DataLoader, or by datasets 3.3 or older."
        )
    if vars(stream).get(_RESUMED_IN, epoch) != epoch and not _NAMES_EPOCH:
        _decisions.corrected(
            "stream-resume",
            "it began the next epoch at its start",
            "pass",
            f"epoch {epoch} has all rows, where stock starts it from the loaded state too",
            _decisions.STREAM,
            "a resumed stream",
        )
        state = stream._starting_state_dict = None
    return state if state and (not _NAMES_EPOCH or state["epoch"] == epoch) else None


def prepare(call: Call) -> Node:
    stream = call.args[0]
    is_for_worker = preparing.is_for_worker.get()
    vars(stream)[_BEGUN] = True
    vars(stream).pop(_UNREAD, None)
    due = _due(stream)
    loaded = stream._starting_state_dict
    if due and int(stream._epoch):
        vars(stream)[_RESUMED_IN] = int(stream._epoch)
    elif not due and loaded and loaded["epoch"] > int(stream._epoch):
        warn_once(
            f"a stream starts from its first row, since its loaded state is of epoch {loaded['epoch']} "
            f"and it is in epoch {int(stream._epoch)}. Call set_epoch({loaded['epoch']}) to resume."
        )
    if due and is_for_worker and due == _start(stream):
        due = loaded = None  # It was taken before the worker's first row, so it is not of its shards.
    stream._starting_state_dict = None
    try:
        root = nodes.copied(call())
    finally:
        stream._starting_state_dict = loaded
    tree = root._init_state_dict()
    stream._state_dict = {_TREE: tree, "epoch": int(stream._epoch)} if _NAMES_EPOCH else tree
    if due and not is_for_worker:  # A worker's state fits only its own shards, into which stock loads it.
        root.load_state_dict(due[_TREE] if _NAMES_EPOCH else due)
    return root


def read(call: Call) -> object:
    stream = call.args[0]
    rows = call()
    data = sys.modules.get("torch.utils.data")
    if data is not None and data.get_worker_info() is not None and _BEGUN in vars(stream):
        _show_start(stream)  # A persistent worker is asked for its state before its first row of an epoch.
    if _NAMES_EPOCH or not stream._starting_state_dict:
        return rows
    follows_unread_pass = vars(stream).get(_UNREAD)
    vars(stream)[_UNREAD] = True
    if not int(stream._epoch):
        return _in_first_epoch(stream, rows)
    return _or_anew(call, rows) if follows_unread_pass else rows


def _in_first_epoch(stream: Stream, rows: Iterator[object]) -> Iterator[object]:
    """A job may peek at a row before its `set_epoch`. Only a whole pass ties the state to epoch 0."""
    state = stream._starting_state_dict
    yield from rows
    if stream._starting_state_dict is state:
        vars(stream)[_RESUMED_IN] = 0


def _or_anew(call: Call, rows: Iterator[object]) -> Iterator[object]:
    """Before 3.4 a state has no epoch, so one from the end of an epoch would leave the next one empty.

    A `StatefulDataLoader` that was saved there makes a pass, drops that unread, and makes another.
    """
    for first in rows:
        yield first
        yield from rows
        return
    what = "it began the next epoch at its start"
    change = "it has all rows, where stock gives it none"
    _decisions.corrected("stream-resume", what, "pass", change, _decisions.STREAM, "a resumed stream")
    call.args[0]._starting_state_dict = None
    yield from call()


def set_epoch(call: Call) -> object:
    stream = call.args[0]
    if _NAMES_EPOCH or _BEGUN not in vars(stream):
        return call()
    before = int(stream._epoch)
    result = call()
    if int(stream._epoch) != before:
        _show_start(stream)  # Otherwise the end of the last epoch would be taken for the end of this one.
    return result
