"""newer-pandas: exports, folder loaders, casts and joins work with a newer pandas.

From 2.11 `to_json` passes
``index=True`` for records, which have no index, and pandas 2.1 refuses that. Before 4.6 the
folder loaders refuse a metadata.csv, since pandas 3 reads its file names as large strings.
Such strings are also mistaken by the casts to `ClassLabel` and to media, and cannot be joined to plain ones.
"""

from __future__ import annotations

import pyarrow
from datasets import arrow_dataset
from datasets.features import features as stock

from hfpatch import _decisions
from hfpatch._engine.call import Call


def batch_json(call: Call) -> object:
    writer, options = call.args
    if len(options) == 5 and options[1] in ("records", "values"):  # offset, orient, lines, index, the rest
        _decisions.fired("newer-pandas", "it left out an index that pandas refuses")
        call.args = (writer, (*options[:3], None, options[4]))
    return call()


def read_metadata(call: Call) -> object:
    def narrow(table: pyarrow.Table) -> object:
        kinds = {field.name: field.type for field in table.schema}
        _decisions.fired("newer-pandas", "it took a large string for a plain one")
        return table.cast(
            pyarrow.schema({n: "string" if k == "large_string" else k for n, k in kinds.items()})
        )

    read = call()
    if not str(call.get("metadata_ext") or call.get("metadata_file")).endswith(".csv"):
        return read
    return narrow(read) if isinstance(read, pyarrow.Table) else map(narrow, read)


def cast_storage(call: Call) -> object:
    if pyarrow.types.is_large_string((storage := call.get("storage")).type):
        _decisions.fired("newer-pandas", "it took a large string for a plain one")
        call.set("storage", storage.cast(pyarrow.string()))
    return call()


def concatenate(call: Call) -> object:
    """A column that is a plain string in some parts and a large one in others becomes plain in all."""
    try:
        return call()
    except ValueError:
        parts = list(call.get("dsets"))
        if call.get("axis") or not all(isinstance(part, arrow_dataset.Dataset) for part in parts):
            raise
        plain = {
            name for part in parts for name, kind in part.features.items() if kind == stock.Value("string")
        }
        large = [
            (index, name)
            for index, part in enumerate(parts)
            for name, kind in part.features.items()
            if name in plain and kind == stock.Value("large_string")
        ]
        if not large:
            raise
    for index, name in large:
        parts[index] = parts[index].cast_column(name, stock.Value("string"))
    _decisions.fired("newer-pandas", "it took a large string for a plain one")
    call.set("dsets", parts)
    return call()
