"""An upload embeds the files of a `Sequence` of images or audio. It and a save keep null lists.

From 2.4 to 2.16 stock reads those files and then stores only their paths, so the copy is of no use elsewhere.
A save stays so, with a warning: it works where the files are, and a job may use their paths or lack the room.
Up to 4.0 it also makes each list of media or labels anew, with the faults of its casts.
See https://github.com/huggingface/datasets/pull/6283
"""

from __future__ import annotations

import functools
from typing import Any

import pyarrow
from datasets import table
from datasets.features import features as stock

from hfpatch import _decisions
from hfpatch._engine import gates
from hfpatch._engine.call import Call
from hfpatch._faults import or_stock
from hfpatch._fixes.arrow_types import is_list
from hfpatch._fixes.values import arrays
from hfpatch._fixes.values.miscasts import BREAKS_SLICES, LOSES_NULLS
from hfpatch._log import warn_once

_CHANGE = "lists keep their nulls and files, where stock may lose them"


def _embed(array: pyarrow.Array, kind: object, feature: Any, **options: object) -> object:
    return feature.embed_storage(array, **options) if hasattr(feature, "embed_storage") else array


def _embed_column(column: pyarrow.ChunkedArray, feature: object, is_save: bool, **options: object) -> object:
    if not stock.require_storage_embed(feature):
        return column
    if not any(_is_at_risk(chunk, feature, is_save) for chunk in column.chunks):
        return table.embed_array_storage(column, feature, **options)
    return arrays.rebuilt(column, column.type, feature, functools.partial(_embed, **options))


def _is_slice_with_nulls(array: pyarrow.Array) -> bool:
    if pyarrow.types.is_struct(array.type):
        return any(_is_slice_with_nulls(array.field(index)) for index in range(array.type.num_fields))
    return bool(is_list(array.type) and array.null_count and arrays.offsets(array)[0])


def _is_at_risk(array: pyarrow.Array, feature: object, is_save: bool) -> bool:
    """Whether stock may embed the array wrongly.

    Before 2.17, it does so for a list that holds media to upload, has a fixed size, or would lose its nulls.
    """
    if gates.loaded("datasets") >= (2, 17):
        return BREAKS_SLICES and _is_slice_with_nulls(array)
    if isinstance(feature, stock.Sequence) and pyarrow.types.is_struct(array.type):
        feature = {name: stock.Sequence(inner) for name, inner in feature.feature.items()}
    if isinstance(feature, dict):
        return any(_is_at_risk(array.field(name), inner, is_save) for name, inner in feature.items())
    if isinstance(feature, stock.Sequence):  # Stock returns one of any length as it is.
        has_media = not is_save and stock.require_decoding(feature, ignore_decode_attribute=True)
        return bool(has_media or pyarrow.types.is_fixed_size_list(array.type))
    if not isinstance(feature, list):
        return False
    loses_nulls = array.null_count and (LOSES_NULLS or array.offset)
    return bool(loses_nulls or _is_at_risk(array.values, feature[0], is_save))


def _columns_at_risk(rows: pyarrow.Table, is_save: bool) -> list[str]:
    nested = [field.name for field in rows.schema if field.type.num_fields]
    features = stock.Features.from_arrow_schema(rows.schema) if nested else {}
    embedded = (name for name in nested if stock.require_storage_embed(features[name]))
    return [
        name
        for name in embedded
        if any(_is_at_risk(each, features[name], is_save) for each in rows[name].chunks)
    ]


def look(call: Call, is_save: bool = False) -> None:
    if at_risk := _columns_at_risk(call.get("table"), is_save):
        _decisions.foresee(
            "exact-values", "save or upload", _CHANGE, f"the columns {at_risk}", is_certain=False
        )


look_at_writer = functools.partial(look, is_save=True)


def embed_table(call: Call, is_save: bool = False) -> object:
    options = call.arguments()
    rows = options.pop("table")
    # If a file cannot be read, stock raises the same error.
    with or_stock("embed the files of a list", passes=(OSError,)):
        if at_risk := _columns_at_risk(rows, is_save):
            features = stock.Features.from_arrow_schema(rows.schema)
            columns = [
                _embed_column(rows[name], feature, is_save, **options) for name, feature in features.items()
            ]
            what, subject = "it embedded the files and kept the nulls of a list", f"the columns {at_risk}"
            _decisions.corrected("exact-values", what, "save or upload", _CHANGE, _decisions.OUTPUT, subject)
            return pyarrow.Table.from_arrays(columns, schema=stock.Features(features).arrow_schema)
    return call()


def _has_bare_paths(array: pyarrow.Array) -> bool:
    if is_list(array.type):
        return arrays.is_nested(array.type.value_type) and _has_bare_paths(arrays.items(array))
    if not pyarrow.types.is_struct(array.type):
        return False
    fields = {field.name: child for field, child in zip(array.type, array.flatten())}
    if fields.keys() == {"bytes", "path"}:
        return bool((arrays.present(fields["path"]) & ~arrays.present(fields["bytes"])).any())
    return any(map(_has_bare_paths, fields.values()))


def embed_for_writer(call: Call) -> object:
    rows: Any = embed_table(call, is_save=True)
    with or_stock("look for files that are not embedded"):
        lists = [column for column in rows.columns if any(map(is_list, arrays.parts(column.type)))]
        if gates.loaded("datasets") < (2, 17) and any(
            _has_bare_paths(chunk) for column in lists for chunk in column.chunks
        ):
            warn_once(
                "this release of datasets saves only the paths of a Sequence of images or audio, "
                "so the copy needs those files. A list feature, such as [Image()], has them embedded."
            )
    return rows
