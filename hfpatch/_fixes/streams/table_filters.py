"""A stream in the Arrow or pandas format can be filtered.

From 3.3 to 5.0 the filter refuses its source, which `map` would have cut into tables of the batch's size.
"""

from __future__ import annotations

from typing import Any, Callable, Sized

import pandas
import pyarrow
from datasets import iterable_dataset

from hfpatch import _decisions
from hfpatch._engine.call import Call


def make_filter(call: Call) -> object:
    source, formatting = call.get("ex_iterable"), call.get("formatting")
    if formatting is None or not formatting.is_table:
        return call()
    if not isinstance(source, iterable_dataset.RebatchedArrowExamplesIterable):
        _decisions.fired("failed-calls", "it filtered a stream of tables")
        size = call.get("batch_size", 1000) if call.get("batched") else 1
        rebatched = iterable_dataset.RebatchedArrowExamplesIterable(source, batch_size=size)
        if hasattr(rebatched, "force_convert_to_arrow"):
            rebatched.force_convert_to_arrow = True
        call.set("ex_iterable", rebatched)
    return call()


def adding_masks(stock: Callable[..., object]) -> Callable[..., object]:
    def add_mask(rows: object, mask: Any, mask_column_name: str) -> object:
        if isinstance(rows, pandas.DataFrame):
            rows = pyarrow.Table.from_pandas(rows, preserve_index=False)
        if isinstance(rows, pyarrow.Table) and not isinstance(mask, (pyarrow.Array, pyarrow.ChunkedArray)):
            mask = pyarrow.array(
                mask if isinstance(mask, Sized) else [mask], pyarrow.bool_(), from_pandas=True
            )
        return stock(rows, mask, mask_column_name)

    return add_mask


def tables(call: Call) -> object:
    """Asked for small chunks, stock gets record batches, which it takes for tables."""
    if call.get("max_chunksize") is None:
        return call()
    node = call.args[0]
    masked = iterable_dataset.MappedExamplesIterable._iter_arrow(node, call.get("max_chunksize"))
    name = node.mask_column_name
    kept = ((key, pyarrow.table(rows).drop([name]).filter(rows[name])) for key, rows in masked)
    return ((key, rows) for key, rows in kept if len(rows))
