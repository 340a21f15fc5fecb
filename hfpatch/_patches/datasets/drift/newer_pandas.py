"""newer-pandas: `datasets` stops passing arguments that pandas no longer takes.

The CSV loader passes every option of `read_csv` that it knows, such as `mangle_dupe_cols` and `verbose`.
One that pandas has dropped is now left out, unless the user has set it. From 2.11 `to_json` passes
``index=True`` for records, which have no index, and pandas 2.1 refuses that. Before 4.6 the
folder loaders refuse a metadata.csv, since pandas 3 reads its file names as large strings.
"""

from __future__ import annotations

import inspect
from typing import Any

import pandas
import pyarrow
from datasets.packaged_modules.csv import csv

from hfpatch._engine import gates
from hfpatch._engine.patch import Assign, Call, Change, Hook, Release

_FOLDERS = "datasets.packaged_modules.folder_based_builder.folder_based_builder"


def _batch_json(call: Call) -> object:
    writer, options = call.args
    if len(options) == 5 and options[1] in ("records", "values"):  # offset, orient, lines, index, the rest
        call.args = (writer, (*options[:3], None, options[4]))
    return call()


def _read_metadata(call: Call) -> object:
    def narrow(table: Any) -> object:
        kinds = {field.name: field.type for field in table.schema}
        return table.cast(
            pyarrow.schema({n: "string" if k == "large_string" else k for n, k in kinds.items()})
        )

    read = call()
    if not str(call.get("metadata_ext") or call.get("metadata_file")).endswith(".csv"):
        return read
    return narrow(read) if isinstance(read, pyarrow.Table) else map(narrow, read)


def _changes(release: Release) -> list[Change]:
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
