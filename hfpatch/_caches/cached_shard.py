"""Stands in for stock's work on a shard that another process has computed."""

from __future__ import annotations

import sys
from typing import Any, Iterator

from hfpatch._stock import ARROW, Step


def load_shard(arguments: dict[str, Any]) -> Iterator[Step]:
    """Load a shard that another process has computed, as stock loads a cached one."""
    shard = arguments["shard"]
    number = arguments.get("rank")
    info = shard.info.copy()
    info.features = arguments.get("features")
    if hasattr(info, "task_templates"):
        info.task_templates = None
    size = (
        arguments.get("batch_size") if arguments.get("batched") and arguments.get("drop_last_batch") else None
    )
    yield number, False, len(shard) - (len(shard) % size if size and size > 0 else 0)
    stock = sys.modules[ARROW].Dataset
    yield number, True, stock.from_file(arguments["cache_file_name"], info=info, split=shard.split)
