"""Builders that stand in for the one that a call gave online, and need no network."""

from __future__ import annotations

import copy
import functools
import glob
import importlib
import os
from types import ModuleType
from typing import cast

import datasets.info

from hfpatch._engine import gates
from hfpatch._fixes.hub.entries import Entry
from hfpatch._stock import Builder

CAN_STREAM = gates.loaded("datasets") >= (2, 16)
_ASK_FOR_ROWS = ("download_and_prepare", "as_dataset", "as_streaming_dataset")


def reader(entry: Entry) -> Builder:
    """A builder that only reads the entry's Arrow files.

    Stock has a class for this from 2.16, and before that the Parquet builder serves.
    """
    info = datasets.info.DatasetInfo.from_dict(copy.deepcopy(dict(entry.info)))
    name = str(info.builder_name)
    # The files start with the dataset's name, or before 2.14 with the builder's.
    prefix = getattr(info, "dataset_name", None) or name
    files = os.path.join(glob.escape(entry.path), f"{glob.escape(prefix)}-*.arrow")
    if entry.is_built() and not glob.glob(files):
        prefix = name
    if CAN_STREAM:
        made = _packaged("cache").Cache(cache_dir=entry.cache, dataset_name=prefix)
    else:
        made = _packaged("parquet").Parquet(cache_dir=entry.cache)
        made.download_and_prepare = _nothing_to_prepare
        made.as_streaming_dataset = _cannot_stream
    made.info = info
    made.name = name
    made.dataset_name = prefix
    made.config.name = info.config_name
    made.config.version = info.version
    levels = entry.folder.split("/")  # dataset, config id, version, hash
    made.config_id = levels[1] if len(levels) > 1 else None
    made.hash = levels[3] if len(levels) > 3 else None
    made._cache_dir = made._output_dir = entry.path
    made._relative_data_dir = functools.partial(_folder, entry.folder)
    return cast(Builder, made)


def _packaged(name: str) -> ModuleType:
    return importlib.import_module(f"datasets.packaged_modules.{name}.{name}")


def _folder(folder: str, *_: object, **__: object) -> str:
    return folder


def _nothing_to_prepare(*places: object, **options: object) -> None:
    if gates.loaded("datasets") >= (2, 5) and (any(places[:1]) or options.get("output_dir")):
        raise ConnectionError("A dataset that is loaded offline cannot be built into another output_dir.")


def _cannot_stream(*_: object, **__: object) -> None:
    raise ConnectionError("Before datasets 2.16, a dataset that is loaded offline cannot be streamed.")


def unbuilt(
    entry: Entry, last_built: Entry | None, stocks: Builder | None, error: Exception | None
) -> Builder:
    """A builder of an entry with no rows. Asked for rows, it reads `last_built`, or does as stock did."""
    made = reader(entry)
    if stocks is not None:
        # A job that works offline on stock can count on these, which a builder lacks until it has built.
        made.info.splits = made.info.splits or stocks.info.splits
        made.info.features = made.info.features or stocks.info.features
    source = reader(last_built) if last_built is not None else stocks
    for name in _ASK_FOR_ROWS:
        if source is None and error is not None:
            setattr(made, name, functools.partial(_fail, error))
        else:
            setattr(made, name, functools.partial(_ask, made, source, name))
    return made


def _fail(error: Exception, *_: object, **__: object) -> None:
    raise error


def _ask(builder: Builder, source: Builder | None, method: str, *args: object, **kwargs: object) -> object:
    """Call a method of `source`.

    No method of `builder` is called, so the job may have kept or wrapped those.
    """
    result = getattr(source, method)(*args, **kwargs)
    if method != "as_streaming_dataset":  # From here on the builder describes the rows that it gives.
        vars(builder).update(
            {name: value for name, value in vars(source).items() if name not in _ASK_FOR_ROWS}
        )
    return result


def turn_into(builder: Builder, other: Builder) -> None:
    """Change `builder` in place, since the caller goes on using that object."""
    builder.__class__, builder.__dict__ = type(other), dict(vars(other))
