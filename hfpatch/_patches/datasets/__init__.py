"""The patches for `datasets`, in a folder for each concern.

An attribute that several patches need has one owner: `map_owner.py` for `Dataset.map`,
`stream_owners.py` for streams, `value_owners.py` for casts and features, `loader_owners.py` for loaders,
and `owners.py` for the rest.
"""

from __future__ import annotations

import functools
import inspect
import sys
from typing import Any, Iterator, Optional, Protocol, Tuple

from hfpatch._engine.patch import Shared
from hfpatch._engine.registry import is_applied

ARROW = "datasets.arrow_dataset"
BUILDER = "datasets.builder"
PY_UTILS = "datasets.utils.py_utils"

MAP = Shared(f"{__name__}.map_owner", "hooks")
POOLS = Shared(f"{__name__}.owners", "pool_hooks")
SHARDS = Shared(f"{__name__}.owners", "shard_hooks")
SAVES = Shared(f"{__name__}.owners", "save_hooks")
SPLIT_SAVES = Shared(f"{__name__}.owners", "split_save_hooks")
SORTS = Shared(f"{__name__}.owners", "sort_hooks")
BUILDS = Shared(f"{__name__}.owners", "build_hooks")
STREAM_READS = Shared(f"{__name__}.stream_owners", "read_hooks")

# From 2.10 a shard yields its number, whether it is done, and then the dataset or else a count of rows.
Step = Tuple[Optional[int], bool, Any]


class Dataset(Protocol):
    """What hfpatch uses of stock's `Dataset`. Its tables are stock's wrappers of Arrow's."""

    _fingerprint: str
    _format_type: str | None
    _format_columns: list[str] | None
    _format_kwargs: dict[str, object]
    _output_all_columns: bool
    _indices: Any
    data: Any
    info: Any
    features: object
    split: object
    cache_files: list[dict[str, str]]

    def __len__(self) -> int: ...


def follows_maps() -> bool:
    """Whether a patch is applied that looks at the cache files of a `map`."""
    return is_applied("cache-lock") or is_applied("stable-fingerprint")


def load_shard(arguments: dict[str, Any]) -> Iterator[Step]:
    """Load a shard that another process has computed, as stock loads a cached one."""
    shard, number = arguments["shard"], arguments.get("rank")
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


def uses_rank(kwargs: dict[str, Any]) -> bool:
    """Whether the user asked for `with_rank`, which usually means one device per shard."""
    function = kwargs.get("function")
    if isinstance(function, functools.partial) and getattr(function.func, "__module__", None) == ARROW:
        # `filter` always passes with_rank to `map`, and keeps the user's choice in this partial.
        return bool(dict(zip(inspect.signature(function.func).parameters, function.args)).get("with_rank"))
    return bool(kwargs.get("with_rank"))
