"""Persistent DataLoader workers see `set_epoch`. On stock they keep the epoch in which they were started.

See https://github.com/huggingface/datasets/issues/6673
"""

from __future__ import annotations

import sys

from hfpatch._engine.call import Call
from hfpatch._fixes import nodes

_SHARED = "_hfpatch_epoch"  # a tensor in shared memory, which torch passes on to forked and spawned workers


def send_epoch(call: Call) -> None:
    call()
    stream = call.args[0]
    if (torch := sys.modules.get("torch")) is not None and nodes.shuffles(stream._ex_iterable):
        vars(stream).setdefault(_SHARED, torch.tensor(0)).share_memory_().fill_(int(stream._epoch))


def receive_epoch(call: Call) -> object:
    stream = call.args[0]
    if _SHARED in vars(stream) and sys.modules["torch"].utils.data.get_worker_info() is not None:
        stream._epoch = int(vars(stream)[_SHARED])
    return call()
