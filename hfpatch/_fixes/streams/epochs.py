"""A stream with a `skip` or `take` can be read after `set_epoch`.

5.0 tries to shuffle its shards for the epoch and raises `DataSourcesShufflingDisallowed`. As in 5.1, the
shards keep their order and only the seeds of the shuffles change.
See https://github.com/huggingface/accelerate/issues/4080
"""

from __future__ import annotations

from types import SimpleNamespace

from datasets import iterable_dataset

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._fixes import nodes
from hfpatch._stock import Node


def _copied(node: Node) -> Node:
    """Stock changes the seeds in the nodes that it is given, and the next epoch must not see that."""
    return nodes.copy_over(node, _copied)


def prepare(call: Call) -> object:
    try:
        return call()
    except iterable_dataset.DataSourcesShufflingDisallowed:
        _decisions.fired("right-rows", "it kept the order of the shards under a skip or take")
    stream = call.args[0]
    root = stream._ex_iterable
    stream._ex_iterable = SimpleNamespace(shuffle_data_sources=lambda generator: _copied(root))
    try:
        return call()
    finally:
        stream._ex_iterable = root
