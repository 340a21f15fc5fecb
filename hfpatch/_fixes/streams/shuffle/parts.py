"""The shuffled parts of an interleaved or concatenated stream are shuffled, anew in each epoch.

Before 4.6 stock forgets that they are. From then to 5.0 each pass reseeds nodes that later passes use too, so
the order of an epoch depends on how many passes the process has made.
See https://github.com/huggingface/datasets/issues/7156
"""

from __future__ import annotations

import copy
import functools
import sys
import types

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._fixes import nodes
from hfpatch._fixes.streams import STREAMS, lost_shuffles
from hfpatch._stock import Node


def _shuffled(epoch: int, node: Node) -> Node:
    if nodes.kind(node) == "BufferShuffled":
        alone = types.SimpleNamespace(
            _shuffling=types.SimpleNamespace(generator=copy.deepcopy(node.generator)),
            epoch=epoch,
            _epoch=epoch,
        )
        return node.shuffle_data_sources(sys.modules[STREAMS].IterableDataset._effective_generator(alone))
    # What is skipped or taken must be the same rows in every epoch, as it often parts training from testing.
    return nodes.with_children(
        node, functools.partial(_shuffled, 0 if nodes.kind(node) in ("Skip", "Take") else epoch)
    )


def prepare(call: Call) -> object:
    stream = call.args[0]
    root = stream._ex_iterable
    if lost_shuffles.has_forgotten_shuffle(stream):
        _decisions.fired("stream-shuffle", "it shuffled the parts of a combined stream")
        stream._ex_iterable = _shuffled(int(stream._epoch), root)
    else:
        stream._ex_iterable = nodes.copied(root)
    try:
        return call()
    finally:
        stream._ex_iterable = root
