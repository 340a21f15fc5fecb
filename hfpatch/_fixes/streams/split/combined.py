"""Warns if split streams are interleaved or concatenated, since stock then gives every rank every row.

Keeping their split would lose rows in a job that makes up for this by hand, or that mixes them at random with
a seed for each rank. Its checkpoints would no longer fit, either.
"""

from __future__ import annotations

from hfpatch._engine.call import Call
from hfpatch._log import warn_once


def combine(call: Call) -> object:
    made = call()
    splits = [part._distributed for part in call.get("dsets") or call.get("datasets")]
    if made._distributed is None and any(split and split.world_size > 1 for split in splits):
        warn_once(
            "split streams were interleaved or concatenated, which undoes their split: every rank gets all "
            "of their rows. Call split_dataset_by_node on the combined stream instead."
        )
    return made
