"""Warns if a `map` of a concatenation is served a cache that cannot be its result.

A `map` by rows gives as many rows as it gets. A cache that another job wrote after the other axis does not:
see `axis_fingerprint.py`.
"""

from __future__ import annotations

from contextlib import contextmanager
from typing import Iterator

import datasets.table

from hfpatch._engine.call import Call
from hfpatch._faults import or_stock
from hfpatch._log import warn_once
from hfpatch._stock import Dataset


def _is_wrong(call: Call, mapped: Dataset) -> bool:
    dataset = call.get("self")
    if call.get("batched") or call.get("cache_file_name") or call.get("new_fingerprint"):
        return False
    if dataset._format_type in ("arrow", "pandas") or not isinstance(
        dataset.data, datasets.table.ConcatenationTable
    ):
        return False  # A function that returns a table may give it any rows.
    return bool(mapped.cache_files and mapped.column_names and len(mapped) != len(dataset))


@contextmanager
def check(call: Call) -> Iterator[None]:
    yield
    mapped = call.result
    with or_stock("check the cache of a map"):
        if _is_wrong(call, mapped):
            warn_once(
                f"a map of {len(call.get('self'))} rows was served {len(mapped)} from "
                f"{mapped.cache_files[0]['filename']}, as this release of datasets gives a concatenation one "
                "fingerprint for both axes. Delete that cache and those of the later steps.",
                "cache of another axis",
            )
