"""`save_to_disk` makes no more shards than there are rows.

From 2.8 to 4.4 it fails with an `IndexError` if the rows are larger than `max_shard_size`, or fewer than
`num_proc`.
See https://github.com/huggingface/datasets/pull/7912
"""

from __future__ import annotations

from datasets import config
from datasets.utils import py_utils

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._faults import or_stock


def _has_too_many_shards(call: Call) -> bool:
    dataset = call.get("self")
    if call.get("num_shards") is not None or not len(dataset):
        return False
    if (call.get("num_proc") or 1) > len(dataset):
        return True
    limit = py_utils.convert_file_size_to_int(call.get("max_shard_size") or config.MAX_SHARD_SIZE)
    # The first test is cheap. Stock's estimate also asks for the size of each image and sound.
    return bool(
        dataset.data.nbytes >= limit * len(dataset.data)
        and dataset._estimate_nbytes() >= limit * len(dataset)
    )


def save(call: Call) -> object:
    with or_stock("count the shards of a save"):
        if _has_too_many_shards(call):
            _decisions.fired("right-rows", "it saved one row in each shard")
            call.set("num_shards", len(call.get("self")))
            call.set("max_shard_size", None)
    return call()
