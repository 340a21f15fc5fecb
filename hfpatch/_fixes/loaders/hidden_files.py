"""From 2.4 to 2.14 a loader silently skips a data file whose name starts with `.` or `__`.

Beside other data it may be a stray `.meta.json` that a listing took along, and reading that would fail a load
that works. So it is read only where it is all the data there is, and is otherwise warned of.
"""

from __future__ import annotations

import os
from typing import Any

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._fixes.loaders import rebuilds
from hfpatch._log import warn_once
from hfpatch._stock import Builder

_DATA = (".arrow", ".csv", ".json", ".jsonl", ".parquet", ".tsv", ".txt")

_only_data: set[str] = set()  # the files of the loads that have no others


def _is_skipped(path: object) -> bool:
    """Whether stock skips this data file.

    `__init__.py`, macOS's `._a.csv` and Spark's `.a.csv.crc` are not data.
    """
    name = os.path.basename(path) if isinstance(path, (str, os.PathLike)) else ""
    return name.startswith((".", "__")) and not name.startswith("._") and name.endswith(_DATA)


def each_file(call: Call) -> object:
    """The loaders pass one file at a time. A script that passes a list may count on the skipping."""
    files = call.args[0]
    path: Any = files.args[0] if type(files).__name__ == "FilesIterable" and files.args else None
    if not _is_skipped(path) or not os.path.isfile(path):
        return call()
    if os.fspath(path) not in _only_data:
        warn_once("data files whose names start with `.` or `__` are skipped. Rename any that hold rows.")
        return call()
    _decisions.fired("right-rows", "it read a hidden file that was asked for")
    return iter([path])


@rebuilds.finds_wrong_builds
def _has_hidden_file(builder: Builder, folder: str) -> rebuilds.Fault | None:
    files = rebuilds.local_files(builder)
    is_all_there_is = rebuilds.has_only_local_files(builder) and all(
        _is_skipped(file) and os.path.basename(file).startswith(".") for file in files
    )
    if is_all_there_is:
        _only_data.update(files)
    else:
        _only_data.difference_update(files)
    change = "it has the rows of files that start with a dot, where stock has none"
    return rebuilds.Fault("a hidden file", change, rebuilds.source(builder)) if is_all_there_is else None
