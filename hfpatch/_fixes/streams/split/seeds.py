"""Warns if ranks shuffle a split stream with different seeds, and so miss rows.

Stock shuffles before it splits, in whichever order they are called. Ranks compare their seeds through the
store of torch's process group, without waiting for each other.
See https://github.com/huggingface/datasets/issues/5696
"""

from __future__ import annotations

import collections
import hashlib
import os
import sys

from hfpatch._engine.call import Call
from hfpatch._faults import or_stock
from hfpatch._fixes import nodes
from hfpatch._log import warn_once
from hfpatch._sharing.ranks import process_group
from hfpatch._stock import Distributed, Node, Stream

_unseeded: set[str] = set()  # the first states of generators that had no seed
_compared: collections.Counter[str] = collections.Counter()  # how many streams of each shape


def _seed(node: Node) -> str:
    return hashlib.sha256(repr(node.generator.bit_generator.state).encode()).hexdigest()


def shuffle(call: Call) -> object:
    made = call()
    if call.get("seed") is None and call.get("generator") is None:
        _unseeded.add(_seed(made._ex_iterable))
    return _checked(made)


def split(call: Call) -> object:
    return _checked(call())


def _drawing(stream: Stream, split: Distributed) -> list[Node]:
    """The nodes whose seeds must agree.

    A random interleave counts only where each rank takes every n-th row, and not whole shards.
    """
    root = stream._ex_iterable
    is_uneven = nodes.shards(root) % split.world_size
    kinds = ("BufferShuffled", "RandomlyCyclingMultiSources") if is_uneven else ("BufferShuffled",)
    return [node for node in nodes.walk(root) if nodes.kind(node) in kinds]


def _checked(stream: Stream) -> object:
    with or_stock("compare the seeds of the ranks"):
        split = stream._distributed
        if split is None or split.world_size <= 1:
            return stream
        seeds = [_seed(node) for node in _drawing(stream, split)]
        if seeds and (not _unseeded.isdisjoint(seeds) or _differ(stream, split, " ".join(seeds))):
            warn_once(
                "the ranks shuffle or interleave a stream with different seeds, so some rows go to several "
                "of them and others to none. Use one seed on all ranks, and vary the order with set_epoch."
            )
    return stream


def _differ(stream: Stream, split: Distributed, seeds: str) -> bool:
    """Ranks compare their n-th streams of one shape."""
    group = process_group.distributed()
    if group is None or sys.modules["multiprocessing"].current_process().daemon:
        return False  # A DataLoader worker shares its rank's connection to the store.
    shape = (
        f"{split.world_size}/{nodes.shards(stream._ex_iterable)}/{len(list(nodes.walk(stream._ex_iterable)))}"
    )
    _compared[shape] += 1
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    key = f"hfpatch/seeds/{attempt}/{shape}/{_compared[shape]}"
    return bool(group.distributed_c10d._get_default_store().compare_set(key, "", seeds).decode() != seeds)
