"""Builds the JSON that stock has failed at. One pass finds the features, and another writes the rows.

The build is outside stock's folders for the dataset. Without hfpatch an old release fails on a folder that
has `Json` in its features, also for a stream or an offline load that would otherwise work.
"""

from __future__ import annotations

import copy
import functools
import hashlib
import os
import re
from contextlib import contextmanager
from typing import Any, Callable, Iterator, Mapping

import datasets
import pyarrow

from hfpatch import _decisions, _filenames
from hfpatch._engine.call import Call
from hfpatch._engine.loading import is_applied
from hfpatch._faults import raise_if_from_signal_handler
from hfpatch._fixes.loaders.mixed import reading, shapes

_SHAPES = "_hfpatch_shapes"  # on a builder that is to give our tables, and so in its workers
_IS_SCANNING = "_hfpatch_is_scanning"  # on one that is to find those shapes
_OF_SHARDS = re.compile("Unable to merge|Schema at index")


def _is_curable(builder: Any) -> bool:
    """newer-data supplies the feature `Json`."""
    return (
        reading.is_loader(builder)
        and bool(builder.config.data_files)
        and builder.config.features is None
        and is_applied("newer-data")
    )


def _our_folder(builder: Any) -> str:
    """Its name follows the files, since stock's name may not."""
    sources = [
        (str(split), list(map(str, files)), getattr(files, "origin_metadata", None))
        for split, files in builder.config.data_files.items()
    ]
    stocks = os.path.relpath(builder._cache_dir, builder._cache_dir_root)
    digest = hashlib.sha256(repr(sources).encode()).hexdigest()[:16]
    return os.path.join(builder._cache_dir_root, f"{_filenames.MIXED_JSON}{stocks}-{digest}")


def _is_built(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "dataset_info.json"))


def _is_ours(builder: Any) -> bool:
    return str(os.path.relpath(builder._cache_dir, builder._cache_dir_root)).startswith(_filenames.MIXED_JSON)


def prepare(call: Call) -> object:
    builder = call.args[0]
    if not _is_curable(builder) or call.get("output_dir") or "://" in builder._cache_dir:
        return call()
    if _is_ours(builder):
        with _scanning(builder):
            return call()
    if _is_built(_our_folder(builder)):
        return _in_our_folder(builder, call, None)
    if builder.info.features is not None:  # They are from a card, or from stock's build.
        return call()
    info = copy.deepcopy(builder.info)
    try:
        return call()
    except Exception as error:
        raise_if_from_signal_handler(error)
        if not reading.is_of_parsing(error):
            raise
        failure = error
    builder.info = info
    return _in_our_folder(builder, call, failure)


def as_dataset(call: Call) -> object:
    """Each of stock's workers types its own files, so its build can succeed and then not be readable."""
    builder = call.args[0]
    try:
        return call()
    except (pyarrow.ArrowException, FileNotFoundError) as error:
        if not _is_curable(builder) or _is_ours(builder):
            raise
        # Another process may have prepared what this new builder is to read.
        is_prepared = not _is_built(builder._cache_dir) and _is_built(_our_folder(builder))
        if not (is_prepared or _OF_SHARDS.search(str(error))):
            raise
        failure = error
    builder.info.splits = None
    manager = getattr(builder, "dl_manager", None)
    _in_our_folder(builder, functools.partial(builder.download_and_prepare, dl_manager=manager), failure)
    return call()


def _in_our_folder(builder: Any, build: Callable[[], object], failure: Exception | None) -> object:
    """If the files cannot be loaded this way either, stock's `failure` is raised."""
    stocks_folder, builder._cache_dir = builder._cache_dir, _our_folder(builder)
    try:
        with _scanning(builder):
            return build()
    except Exception as error:
        raise_if_from_signal_handler(error)
        builder._cache_dir = stocks_folder
        if failure is None or not reading.is_of_parsing(error):
            raise
        problem = error.__cause__ if isinstance(error.__cause__, reading.Unloadable) else error
    if isinstance(problem, reading.Unloadable):
        reading.explain(failure, problem)
    raise failure


@contextmanager
def _scanning(builder: object) -> Iterator[None]:
    vars(builder)[_IS_SCANNING] = True
    try:
        yield
    finally:
        vars(builder).pop(_IS_SCANNING, None)
        vars(builder).pop(_SHAPES, None)


def split(call: Call) -> object:
    """Stock has downloaded and extracted the files, and is about to write each split."""
    builder = call.args[0]
    if _IS_SCANNING not in vars(builder):
        return call()
    splits = call()
    columns: dict[str, shapes.Shape] = {}
    known: set[str] = set()  # the columns of the first file that has rows
    for each in splits:
        count = 0
        for _, file in reading.files_of(each.gen_kwargs):
            for row in reading.rows_of(builder.config, file):
                if known and not known.issuperset(row.fields):
                    name = next(name for name in row.fields if name not in known)
                    raise row.problem(f"has the field {name!r}, which no row of the first file has")
                shapes.add_row(columns, row)
                count += 1
            known = set(columns)
        if not count:
            raise reading.Unloadable(f"The split {str(each.name)!r} has no rows.")
    described = {name: shapes.description(shape) for name, shape in columns.items()}
    builder.info.features = datasets.Features.from_dict(described)
    vars(builder)[_SHAPES] = columns
    _decisions.fired("mixed-json", "it built JSON that stock cannot")
    return splits


def tables(call: Call) -> object:
    return _our_tables(call.args[0], call.arguments()) if _SHAPES in vars(call.args[0]) else call()


def _our_tables(builder: Any, arguments: Mapping[str, Any]) -> Iterator[tuple[object, pyarrow.Table]]:
    columns, schema = vars(builder)[_SHAPES], builder.info.features.arrow_schema
    for source, file in reading.files_of(arguments):
        batches = reading.batches(reading.rows_of(builder.config, file), builder.config.chunksize)
        for number, rows in enumerate(batches):
            arrays = [_as(shapes.column(each.name, columns[each.name], rows), each.type) for each in schema]
            yield reading.key(source, number), pyarrow.Table.from_arrays(arrays, schema=schema)


def _as(array: pyarrow.Array, kind: pyarrow.DataType) -> pyarrow.Array:
    """From pyarrow 19, `Json` is a type of its own over the same strings."""
    return array if array.type == kind else array.view(kind)
