"""A stream with fewer shards than there are workers is cut into as many parts as it has shards.

Stock cuts it into one part for each worker, and then stops the workers that are too many. Their parts are
lost where they are not empty: in the larger of two combined streams, and in the count of a `take` or `skip`.
See https://github.com/huggingface/datasets/pull/6582
"""

from __future__ import annotations

import copy
import functools
import sys

from datasets import iterable_dataset

from hfpatch import _decisions
from hfpatch._engine import gates
from hfpatch._engine.call import Call
from hfpatch._fixes import nodes
from hfpatch._fixes.streams import preparing
from hfpatch._stock import Node

_RELEASE = gates.loaded("datasets")


def _change(root: Node, workers: int) -> str | None:
    shards = nodes.shards(root)
    steps = list(nodes.walk(root))
    counts = any(
        nodes.kind(node) in ("Take", "Skip") and getattr(node, "split_when_sharding", True) for node in steps
    )
    if workers > shards and (
        counts or any(nodes.shards(node) > shards for node in steps if nodes.kind(node) != "?")
    ):
        return f"it has all rows, where stock loses the parts of {workers - shards} workers that it stops"
    return None


def look(call: Call) -> None:
    """Stock is about to take this rank's shards of the stream, and then this worker's."""
    root, ranks = call.args[0]._ex_iterable, getattr(call.args[0]._distributed, "world_size", 1)
    if nodes.kind(root) != "?":
        workers = sys.modules["torch"].utils.data.get_worker_info().num_workers
        if change := _change(root, workers * ranks if nodes.shards(root) % ranks == 0 else workers):
            _decisions.foresee("stream-split", "DataLoader's pass", change, "a stream", is_certain=False)


def _share(root: Node, *args: int, **kwargs: int) -> Node:
    if change := _change(root, kwargs.get("num_shards") or kwargs.get("num_workers") or args[1]):
        what = "it cut a stream into as many parts as it has shards"
        _decisions.corrected("stream-split", what, "DataLoader's pass", change, _decisions.STREAM, "a stream")
    if _RELEASE >= (3, 1):
        return root.shard_data_sources(
            **{**kwargs, "num_shards": min(kwargs["num_shards"], nodes.shards(root))}
        )
    worker, workers = args or (kwargs["worker_id"], kwargs["num_workers"])
    # Before 2.18 stock counts the shards of all ranks, and so does not stop a worker that has none.
    if worker >= nodes.shards(root):
        empty: Node = iterable_dataset.ExamplesIterable(tuple, {})
        return empty
    return root.shard_data_sources(worker, min(workers, nodes.shards(root)))


def _for_workers(root: Node) -> Node:
    """Only the root is changed, since the job's own `shard` must go on counting as it does."""
    if nodes.kind(root) == "?":
        return root
    made = copy.copy(root)
    made.shard_data_sources = functools.partial(_share, root)
    return made


def prepare(call: Call) -> Node:
    return _for_workers(call()) if preparing.is_for_worker.get() else call()


def read_in_worker(call: Call) -> object:
    """Before 2.13 a worker is given the prepared pass."""
    if len(call.args) > 1:
        call.args = (call.args[0], _for_workers(call.args[1]))
    return call()
