"""What hfpatch uses of `datasets`' own modules and objects, in every release."""

from __future__ import annotations

import functools
import inspect
from typing import Any, Optional, Protocol, Tuple

ARROW = "datasets.arrow_dataset"
BUILDER = "datasets.builder"
PY_UTILS = "datasets.utils.py_utils"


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


def uses_rank(kwargs: dict[str, Any]) -> bool:
    """Whether the user asked for `with_rank`, which usually means one device per shard."""
    function = kwargs.get("function")
    if isinstance(function, functools.partial) and getattr(function.func, "__module__", None) == ARROW:
        # `filter` always passes with_rank to `map`, and keeps the user's choice in this partial.
        return bool(dict(zip(inspect.signature(function.func).parameters, function.args)).get("with_rank"))
    return bool(kwargs.get("with_rank"))


def reuses_build(download_mode: object) -> bool:
    """Whether a load with this `download_mode` takes a build that is in the cache."""
    return getattr(download_mode, "value", download_mode) in (None, "reuse_dataset_if_exists")
