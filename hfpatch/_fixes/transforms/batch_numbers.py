"""A batched `map` or `filter` knows which rows each batch has.

2.6.0 takes the number of a batch for that of its first row, so `filter` keeps the wrong rows. It also ends a
batch at each chunk of the table, and then leaves out the last batches.
See https://github.com/huggingface/datasets/pull/5113
"""

from __future__ import annotations

import copy
import functools
import itertools
from contextvars import ContextVar
from typing import Any, Iterable, Iterator

from datasets import fingerprint

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._log import warn_once
from hfpatch._stock import Dataset

_CALL = "batched map or filter"
_CHANGE = "datasets 2.6.0 may give a batch the numbers of other rows, or leave it out"

_step: ContextVar[int] = ContextVar("step", default=1)  # from stock's call for batches until it numbers them
_renamed: set[str] = set()


def batches(call: Call) -> Iterator[object]:
    dataset = call.get("self")
    size = call.get("batch_size")
    decoded = call.get("decoded", True)
    _step.set(size)
    starts = range(0, len(dataset), size)
    return (dataset._getitem(slice(start, start + size), decoded=decoded) for start in starts)


def enumerate_batches(items: Iterable[object]) -> Iterator[tuple[int, object]]:
    """Stock's module calls this in place of the built-in `enumerate`.

    Each batch gets the number of its first row.
    """
    step = _step.get()
    _step.set(1)
    return zip(itertools.count(0, step), items)


def _cuts_a_batch(dataset: Dataset, size: int, workers: int) -> bool:
    if dataset._indices is not None:
        return False
    rows, more = divmod(len(dataset), workers)
    shards = [rows * number + min(number, more) for number in range(workers)]
    chunks = dataset.data._offsets[:-1]
    return any((chunk - max(start for start in shards if start <= chunk)) % size for chunk in chunks)


def _may_go_wrong(call: Call, is_filter: bool) -> bool:
    dataset = call.get("self")
    if not (is_filter or call.get("batched")) or not len(dataset) or dataset._fingerprint in _renamed:
        return False
    # With a format or `input_columns`, stock reads the other columns by row number.
    uses_numbers = is_filter or call.get("with_indices") or call.get("input_columns") or dataset._format_type
    size = max(call.get("batch_size", 1000) or 0, 0) or len(dataset)
    workers = max(call.get("num_proc") or 1, 1)
    return bool(uses_numbers and len(dataset) > size * workers) or _cuts_a_batch(dataset, size, workers)


def _rename(call: Call, is_filter: bool) -> object:
    """Give the input another fingerprint, so that neither this step nor a later one finds stock's cache."""
    if not _may_go_wrong(call, is_filter):
        return call()
    dataset: Any = call.get("self")
    what = "it gave each batch its own rows"
    cause = _decisions.corrected("right-rows", what, _CALL, _CHANGE, _decisions.NEW_NAME)
    if call.get("cache_file_name") or (call.get("new_fingerprint") and dataset.cache_files):
        warn_once(
            "datasets 2.6.0 gets a batched map or filter wrong, and this one has a cache with a fixed name. "
            "If that was written without hfpatch, delete it and the caches of the later steps."
        )
    renamed = copy.copy(dataset)
    renamed._fingerprint = fingerprint.update_fingerprint(dataset._fingerprint, "right-rows", {})
    _renamed.add(renamed._fingerprint)
    _decisions.mark(renamed._fingerprint, cause)
    call.set("self", renamed)
    result = call()
    return dataset if result is renamed else result


def _look(call: Call, is_filter: bool) -> None:
    if _may_go_wrong(call, is_filter):
        cause = _decisions.foresee("right-rows", _CALL, _CHANGE, is_certain=False)
        _decisions.mark(call.result._fingerprint, cause)


map_rows = functools.partial(_rename, is_filter=False)
filter_rows = functools.partial(_rename, is_filter=True)
look_at_map = functools.partial(_look, is_filter=False)
look_at_filter = functools.partial(_look, is_filter=True)
