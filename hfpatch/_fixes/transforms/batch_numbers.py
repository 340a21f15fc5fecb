"""A batched `map` or `filter` knows which rows each batch has.

2.6.0 takes the number of a batch for that of its first row, so `filter` keeps the wrong rows. It also ends a
batch at each chunk of the table, and then leaves out the last batches.
See https://github.com/huggingface/datasets/pull/5113
"""

from __future__ import annotations

import copy
import itertools
from contextvars import ContextVar
from typing import Any, Iterable, Iterator

from datasets import fingerprint

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._log import warn_once
from hfpatch._stock import Dataset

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


def _rename(call: Call, uses_numbers: bool) -> object:
    """Give the input another fingerprint, so that neither this step nor a later one finds stock's cache."""
    dataset: Any = call.get("self")
    size = max(call.get("batch_size", 1000) or 0, 0) or len(dataset)
    workers = max(call.get("num_proc") or 1, 1)
    if not len(dataset) or dataset._fingerprint in _renamed:
        return call()
    if not (uses_numbers and len(dataset) > size * workers) and not _cuts_a_batch(dataset, size, workers):
        return call()
    _decisions.corrected(
        "right-rows",
        "it gave each batch its own rows",
        "batched map or filter",
        "datasets 2.6.0 may give a batch the numbers of other rows, or leave it out",
        _decisions.NEW_NAME,
    )
    if call.get("cache_file_name") or (call.get("new_fingerprint") and dataset.cache_files):
        warn_once(
            "datasets 2.6.0 gets a batched map or filter wrong, and this one has a cache with a fixed name. "
            "If that was written without hfpatch, delete it and the caches of the later steps."
        )
    renamed = copy.copy(dataset)
    renamed._fingerprint = fingerprint.update_fingerprint(dataset._fingerprint, "right-rows", {})
    _renamed.add(renamed._fingerprint)
    call.set("self", renamed)
    result = call()
    return dataset if result is renamed else result


def map_rows(call: Call) -> object:
    if not call.get("batched"):
        return call()
    # With a format or `input_columns`, stock reads the other columns by row number.
    uses_numbers = call.get("with_indices") or call.get("input_columns") or call.get("self")._format_type
    return _rename(call, bool(uses_numbers))


def filter_rows(call: Call) -> object:
    return _rename(call, uses_numbers=True)
