"""Before 2.12 the columns of a JSON array are the keys of its first row, and the others are silently lost.

With `field`, a later row that lacks one of those is a `KeyError`.
"""

from __future__ import annotations

import re
from typing import Any

import pyarrow
import pyarrow.parquet

from hfpatch._engine.call import Call
from hfpatch._fixes.loaders import json_heads, rebuilds
from hfpatch._log import warn_once
from hfpatch._stock import Builder, Features, data_files


def load(call: Call) -> object:
    document = call()
    builder = json_heads.reading.get()
    if builder is None:
        return document
    field = builder.config.field
    rows = _rows(document, field)
    if (late := _late_keys(rows)) is not None:
        taken = _to_take(late, rows, builder)
        if lost := [key for key in late if key not in taken and builder.config.features is None]:
            warn_once(f"the JSON keys {lost} are left out, as the first row lacks them. Pass `features`.")
        if taken:
            rebuilds.say_as_it_is_read(_fault(builder, taken))
        rows[0].update(dict.fromkeys(taken))
        if field is not None:
            for row in rows:
                row.update(dict.fromkeys(rows[0].keys() - row.keys()))
    return document


def look(call: Call) -> None:
    if (builder := json_heads.reading.get()) is not None:
        rows = _rows(call.result, builder.config.field)
        if taken := _to_take(_late_keys(rows) or [], rows, builder):
            rebuilds.foresee_as_it_is_read(_fault(builder, taken).change, rebuilds.source(builder))


def _rows(document: object, field: str | None) -> list[Any]:
    rows = document.get(field) if isinstance(document, dict) and field is not None else document
    return rows if isinstance(rows, list) else []


def _late_keys(rows: list[Any]) -> list[str] | None:
    """The keys that the first row lacks. None if all rows have the same keys, or if some are not objects."""
    if not rows or set(map(type, rows)) != {dict}:
        return None
    first = rows[0].keys()
    others = [row for row in rows if row.keys() != first]
    return list({key: None for row in others for key in row if key not in first}) if others else None


def _to_take(late: list[str], rows: list[Any], builder: Builder) -> list[str]:
    """The late keys that are safe to add.

    A key could fail a load that works on stock, as when another file lacks it.
    """
    if builder.config.features is not None:
        features = builder.config.features
        return [key for key in late if _fits_feature(key, rows, features)]
    if not _is_one_file(builder):
        return []
    if builder.info.features is not None:  # From a card, or from the build that is being replaced
        return [key for key in late if _fits_feature(key, rows, builder.info.features)]
    return [key for key in late if _fits_arrow(key, [row.get(key) for row in rows])]


def _is_one_file(builder: Builder) -> bool:
    """Whether the load has one JSON file.

    The name must say JSON, since any other file may be an archive of several.
    """
    files = data_files(builder)
    return len(files) == 1 and bool(re.search(r"\.jsonl?(\.(gz|bz2|xz|zst|lz4))?$", files[0]))


def _fits_feature(key: str, rows: list[Any], features: Features) -> bool:
    from datasets.table import table_cast

    try:
        column = pyarrow.table({key: [row.get(key) for row in rows]})
        table_cast(column, type(features)({key: features[key]}).arrow_schema)
    except Exception:  # There is no such feature, or it refuses, each kind in its own way.
        return False
    return True


def _fits_arrow(key: str, values: list[object]) -> bool:
    """Whether the column can be written to the cache, and to Parquet for an export or a push."""
    try:
        column = pyarrow.table({key: values}).combine_chunks()  # Over 2 GB, text stays in several chunks.
        empty = column.to_batches()[0].slice(0, 0)
        empty.serialize()
        pyarrow.parquet.write_table(pyarrow.Table.from_batches([empty]), pyarrow.BufferOutputStream())
    except (pyarrow.ArrowException, OverflowError, UnicodeError):
        return False
    return True


@rebuilds.finds_wrong_builds
def _loses_keys(builder: Builder, folder: str) -> rebuilds.Fault | None:
    for rows in json_heads.of_documents(builder):
        if taken := _to_take(_late_keys(rows) or [], rows, builder):
            return _fault(builder, taken)
    return None


def _fault(builder: Builder, keys: list[str]) -> rebuilds.Fault:
    change = f"it has the values of {keys}, which stock drops as the first row lacks them"
    return rebuilds.Fault("late keys", change, rebuilds.source(builder))
