"""Says once what a shuffled stream loses without `stream-shuffle`."""

from __future__ import annotations

import sys

from hfpatch._engine import gates
from hfpatch._engine.loading import is_applied
from hfpatch._fixes import nodes
from hfpatch._log import warn_once
from hfpatch._stock import Stream

_REMEDY = "Set HFPATCH_ENABLE=stream-shuffle to mend that."
_READ_IN_WORKER = "_hfpatch_read_in_worker"  # on a worker's copy of a stream


def has_forgotten_shuffle(stream: Stream) -> bool:
    """Before 4.6, interleaving or concatenating keeps each part's buffer and forgets that it is shuffled."""
    return getattr(stream, "_shuffling", True) is None and bool(nodes.shuffles(stream._ex_iterable))


def warn(stream: Stream) -> None:
    if has_forgotten_shuffle(stream) and (int(stream._epoch) or gates.loaded("datasets") >= (2, 21)):
        warn_once(
            "shuffled streams were interleaved or concatenated, so their shards come in the same order with "
            f"every seed, and set_epoch has no effect. {_REMEDY}"
        )
    data = sys.modules.get("torch.utils.data")
    if (
        gates.loaded("datasets") < (2, 21)
        and stream._shuffling
        and data
        and (worker := data.get_worker_info())
    ):
        if _READ_IN_WORKER in vars(stream) and worker.id == 0:
            warn_once(f"persistent workers do not see set_epoch, so every epoch has one order. {_REMEDY}")
        vars(stream)[_READ_IN_WORKER] = True


def warn_of_resume(stream: Stream) -> None:
    if not is_applied("stream-shuffle") and (found := nodes.shuffles(stream._ex_iterable)):
        rows = sum(node.buffer_size for node in found)
        warn_once(
            f"a shuffled stream resumes without the up to {rows} rows that were in its buffer. {_REMEDY}"
        )
