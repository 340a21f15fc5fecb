"""A column that passes through a `map` is joined before the writer casts it, and not after.

Only a cast to the type that the column has already is known to give the same bytes either way.
"""

from __future__ import annotations

import pyarrow
from datasets.features import features as stock

from hfpatch._engine.call import Call
from hfpatch._faults import or_stock
from hfpatch._fixes.selections import chunks


def write_batch(call: Call) -> object:
    batch = call.get("batch_examples")
    features = call.args[0]._features
    if type(batch) is dict and features:
        for name, column in batch.items():
            if (
                type(column) is pyarrow.ChunkedArray
                and column.num_chunks >= chunks.FEWEST
                and name in features
            ):
                with or_stock("join the rows of a batch"):
                    joined = {name: _joined(column, features[name])}
                    call.set("batch_examples", {**call.get("batch_examples"), **joined})
    return call()


def _joined(column: pyarrow.ChunkedArray, feature: object) -> object:
    if not chunks.is_plain(column.type) or stock.get_nested_type(feature) != column.type:
        return column
    whole = chunks.joined(column)
    # A cast builds a list or a struct that has nulls anew. What it leaves under them depends on the chunks.
    if whole is None or any(layer.type.num_fields and layer.null_count for layer in chunks.layers(whole)):
        return column
    return pyarrow.chunked_array([whole])
