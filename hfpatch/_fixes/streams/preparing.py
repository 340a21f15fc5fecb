"""The first step whenever stock prepares a pass. It tells the later steps whom that pass is for."""

from __future__ import annotations

from contextvars import ContextVar

from hfpatch._engine.call import Call, setting
from hfpatch._engine.loading import is_applied
from hfpatch._fixes.streams import lost_shuffles

_FOR_WORKER = "_hfpatch_for_worker"  # on a stream, from a DataLoader worker's call until its pass is prepared

is_for_worker: ContextVar[bool] = ContextVar("is_for_worker", default=False)


def read_in_worker(call: Call) -> object:
    """Stock prepares the pass as for one process, and then takes the worker's shards of that."""
    if len(call.args) == 1:  # Before 2.13 it is given the prepared pass.
        vars(call.args[0])[_FOR_WORKER] = True
    return call()


def prepare(call: Call) -> object:
    stream = call.args[0]
    if "_starting_state_dict" in vars(stream) and "_state_dict" not in vars(stream):
        # The stream is being made, and not read. A job may hash it, so no later step may leave a trace.
        return call.function(*call.args, **call.kwargs)
    with setting(is_for_worker, vars(stream).pop(_FOR_WORKER, False)):
        if not is_applied("stream-shuffle"):
            lost_shuffles.warn(stream)
        return call()
