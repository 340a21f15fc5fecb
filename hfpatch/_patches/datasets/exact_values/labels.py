"""A cast to `ClassLabel` takes large strings for names, and takes a batch that has no label at all.

Before 5.2 a large string is read as a label's number, so ``"cat"`` fails and ``"1"`` gets another label.
Where names are numbers, one batch cannot tell a name from a label's number. So such a column is read by name
only where all of it is at hand, and each of its values is a name.
Before 2.14 an empty or all-null batch raises `TypeError`.
See https://github.com/huggingface/datasets/pull/5521
"""

from __future__ import annotations

from typing import Any, Iterator, Mapping

import pyarrow
from datasets import ClassLabel, Features, Value
from datasets.table import InMemoryTable

from hfpatch import _decisions
from hfpatch._engine.patch import Call, Change, Hook, Release, Shared
from hfpatch._faults import or_stock
from hfpatch._patches.datasets.exact_values import OWNERS, PATCH

_WHAT = "it took large strings for the names of labels"


def _misread(labels: Any) -> dict[str, int]:
    """The names that stock reads as the number of another label, each with its own number."""
    names = enumerate(map(str, labels.names))
    return {name: number for number, name in names if name.lstrip("-").isdecimal() and int(name) != number}


def cast(call: Call) -> object:
    labels, storage = call.args[0], call.get("storage")
    if pyarrow.types.is_large_string(storage.type) and not _misread(labels):
        # What is no name, such as "-100", is still read as a number.
        numbers = {str(name): str(number) for number, name in enumerate(labels.names)}
        texts = storage.to_pylist()
        if (numbered := [numbers.get(text, text) for text in texts]) != texts:
            _decisions.fired(PATCH, _WHAT)
            call.set("storage", pyarrow.array(numbered, storage.type))
    try:
        return call()
    except TypeError:
        if storage.null_count < len(storage):
            raise
    _decisions.fired(PATCH, "it cast a batch that has no label")
    return pyarrow.nulls(len(storage), labels.pa_type)


def _columns_of_names(rows: Any, features: Mapping[str, object]) -> Iterator[str]:
    for field in (field for field in rows.schema if pyarrow.types.is_large_string(field.type)):
        labels: Any = features.get(field.name)
        if isinstance(labels, ClassLabel) and (misread := _misread(labels)):
            found = set(rows[field.name].unique().to_pylist()) - {None}
            if found <= set(labels.names) and (name := min(found & misread.keys(), default=None)):
                change = f"{name!r} is the label {misread[name]}, where stock reads it as the number {name}"
                subject = f"the column {field.name!r}"
                _decisions.corrected(PATCH, _WHAT, "cast", change, _decisions.NEW_NAME, subject)
                yield field.name


def cast_dataset(call: Call) -> object:
    """Stock reads plain strings as names."""
    dataset, names = call.args[0], []
    with or_stock("look for the names of labels"):
        if isinstance(features := call.get("features"), Mapping):
            names = list(_columns_of_names(dataset.data.table, features))
    for name in names:
        dataset = dataset.cast_column(name, Value("string"))
    call.args = (dataset, *call.args[1:])
    return call()


def _cast_table(call: Call) -> object:
    """`from_pandas` and its like cast a whole table."""
    rows = call.args[0].table
    with or_stock("look for the names of labels"):
        if any(map(pyarrow.types.is_large_string, rows.schema.types)) and len(call.args) > 1:
            for name in list(_columns_of_names(rows, Features.from_arrow_schema(call.args[1]))):
                rows = rows.set_column(rows.column_names.index(name), name, rows[name].cast(pyarrow.string()))
                call.args = (InMemoryTable(rows), *call.args[1:])
    return call()


def changes(release: Release) -> list[Change]:
    """`cached_casts.py` has the hook on `Dataset.cast`."""
    return [Shared(OWNERS, "label_hooks"), Hook("datasets.table", "InMemoryTable.cast", _cast_table)]
