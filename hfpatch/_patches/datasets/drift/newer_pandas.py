"""newer-pandas: `datasets` stops passing arguments that pandas no longer takes.

The CSV loader passes every option of `read_csv` that it knows, such as `mangle_dupe_cols` and `verbose`.
One that pandas has dropped is now left out, unless the user has set it. From 2.11 `to_json` passes
``index=True`` for records, which have no index, and pandas 2.1 refuses that. Before 4.6 the
folder loaders refuse a metadata.csv, since pandas 3 reads its file names as large strings.
Such strings are also mistaken by the casts to `ClassLabel` and to media, and cannot be joined to plain ones.
"""

from __future__ import annotations

import inspect
from typing import Any

import pandas
import pyarrow
from datasets import Dataset, Value, features
from datasets.packaged_modules.csv import csv

from hfpatch import _decisions
from hfpatch._engine import gates
from hfpatch._engine.patch import Assign, Call, Change, Hook, Release, Shared

_FOLDERS = "datasets.packaged_modules.folder_based_builder.folder_based_builder"


def _batch_json(call: Call) -> object:
    writer, options = call.args
    if len(options) == 5 and options[1] in ("records", "values"):  # offset, orient, lines, index, the rest
        _decisions.fired("newer-pandas", "it left out an index that pandas refuses")
        call.args = (writer, (*options[:3], None, options[4]))
    return call()


def _read_metadata(call: Call) -> object:
    def narrow(table: Any) -> object:
        kinds = {field.name: field.type for field in table.schema}
        _decisions.fired("newer-pandas", "it took a large string for a plain one")
        return table.cast(
            pyarrow.schema({n: "string" if k == "large_string" else k for n, k in kinds.items()})
        )

    read = call()
    if not str(call.get("metadata_ext") or call.get("metadata_file")).endswith(".csv"):
        return read
    return narrow(read) if isinstance(read, pyarrow.Table) else map(narrow, read)


def _cast_storage(call: Call) -> object:
    if pyarrow.types.is_large_string((storage := call.get("storage")).type):
        _decisions.fired("newer-pandas", "it took a large string for a plain one")
        call.set("storage", storage.cast(pyarrow.string()))
    return call()


def cast_labels(call: Call) -> object:
    """Stock reads a large string as a label's number. A name that is no number would fail there."""
    labels, storage = call.args[0], call.get("storage")
    if not pyarrow.types.is_large_string(storage.type):
        return call()
    numbers = {str(name): str(number) for number, name in enumerate(labels.names or ())}
    if any(name.lstrip("-").isdecimal() and name != number for name, number in numbers.items()):
        return call()
    _decisions.fired("newer-pandas", "it took a large string for a plain one")
    texts = [numbers.get(text, text) for text in storage.to_pylist()]
    call.set("storage", pyarrow.array(texts, storage.type))
    return call()


def concatenate(call: Call) -> object:
    """A column that is a plain string in some parts and a large one in others becomes plain in all."""
    try:
        return call()
    except ValueError:
        parts = list(call.get("dsets"))
        if call.get("axis") or not all(isinstance(part, Dataset) for part in parts):
            raise
        plain = {name for part in parts for name, kind in part.features.items() if kind == Value("string")}
        large = [
            (index, name)
            for index, part in enumerate(parts)
            for name, kind in part.features.items()
            if name in plain and kind == Value("large_string")
        ]
        if not large:
            raise
    for index, name in large:
        parts[index] = parts[index].cast_column(name, Value("string"))
    _decisions.fired("newer-pandas", "it took a large string for a plain one")
    call.set("dsets", parts)
    return call()


def _changes(release: Release) -> list[Change]:
    changes = _for_arguments(release) if release < (4, 6) else []
    if gates.release(pandas.__version__) >= (3,):
        changes.append(Shared("hfpatch._patches.datasets.owners", "concatenation_hooks"))
        if release < (5, 2) and hasattr(features.ClassLabel, "cast_storage"):
            changes.append(Shared("hfpatch._patches.datasets.value_owners", "label_hooks"))
        for name in ("Image", "Audio", "Video", "Pdf", "Nifti"):
            if hasattr(getattr(features, name, None), "cast_storage"):
                changes.append(Hook(features.__name__, f"{name}.cast_storage", _cast_storage, ("storage",)))
    return changes


def _for_arguments(release: Release) -> list[Change]:
    config = csv.CsvConfig()
    passed = config.pd_read_csv_kwargs if hasattr(config, "pd_read_csv_kwargs") else config.read_csv_kwargs
    dropped = sorted(passed.keys() - inspect.signature(pandas.read_csv).parameters.keys())
    found = gates.release(pandas.__version__)
    # Stock leaves out each option in this list that has its default value.
    left_out = [*csv._PANDAS_READ_CSV_DEPRECATED_PARAMETERS, *dropped]
    changes: list[Change] = [Assign(csv.__name__, "_PANDAS_READ_CSV_DEPRECATED_PARAMETERS", left_out)]
    if (2, 11) <= release < (2, 15) and found >= (2, 1):
        changes.append(Hook("datasets.io.json", "JsonDatasetWriter._batch_json", _batch_json))
    if release >= (2, 5) and found >= (3,):
        changes.append(
            Hook(_FOLDERS, "FolderBasedBuilder._read_metadata", _read_metadata, ("metadata_file",))
        )
    return changes


CHANGES = {"datasets": _changes}
