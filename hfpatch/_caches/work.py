"""Names the work of a transform by its key: the proof of its function, its arguments and its input."""

from __future__ import annotations

import functools
import hashlib
import inspect
import os
import stat
import sys
import zlib
from types import FunctionType, MethodType
from typing import Any, Collection, Iterator, Mapping, Optional, Sequence

from hfpatch._caches import tables
from hfpatch._engine import gates
from hfpatch._engine.loading import is_applied
from hfpatch._host import processes
from hfpatch._sharing.leases.cache_file import Work
from hfpatch._sharing.proofs import listed, objects, proof
from hfpatch._stock import ARROW, Dataset

Parts = Mapping[str, Optional[str]]  # digests, by names that a message can use

_SAY_NOTHING_OF_ROWS = (
    *("self", "function", "fn_kwargs", "desc", "num_proc", "suffix_template", "load_from_cache_file"),
    *("cache_file_name", "new_fingerprint", "train_new_fingerprint", "test_new_fingerprint"),
)
_CHANGE_ROWS = ("exact-values", "right-rows", "null-columns", "large-batches", "newer-data", "newer-pandas")
# The features that are decoded without a file, and the formats whose objects are on the list.
_FEATURES = "Array2D Array3D Array4D Array5D ClassLabel Json Translation TranslationVariableLanguages Value"
_FORMATS = {None: (), "python": (), "numpy": ("numpy",), "arrow": ("pyarrow",), "custom": ()}
_FORMATS.update({"np": _FORMATS["numpy"], "pa": _FORMATS["arrow"], "pyarrow": _FORMATS["arrow"]})
_PLACES = 128  # in an outline, each of two hexadecimal digits


def subject(arguments: Mapping[str, Any]) -> proof.Subject:
    """What a call of `map` runs, with stock's own wrapper of `filter` or `cast` taken off."""
    dataset = arguments["self"]
    function: Any = arguments.get("function")
    settings = {f"the format's {name}": value for name, value in dataset._format_kwargs.items()}
    for name, value in sorted(arguments.items()):
        if name == "remove_columns" and isinstance(value, Collection) and not isinstance(value, str):
            value = sorted(value)
        default = _defaults().get(name, objects.MISSING)
        if name not in _SAY_NOTHING_OF_ROWS and not (type(value) is type(default) and value == default):
            settings[f"the argument {name}"] = _described(value) if name == "features" else value
    if type(function) is functools.partial and _is_stocks(function.func, "get_indices_from_mask_function"):
        # Its last argument is the input's indices.
        settings["the arguments of filter"] = function.args[1:-1]
        function = function.args[0]
    elif type(function) is functools.partial and function.func is sys.modules[ARROW].table_cast:
        settings["the arguments of cast"] = (function.args, function.keywords)
        function = None
    keywords = arguments.get("fn_kwargs") or {}
    rows_from = _FORMATS.get(dataset._format_type, ())
    return proof.Subject(function, keywords, settings, rows_from, has_workers(arguments))


@functools.lru_cache(maxsize=1)
def _defaults() -> dict[str, object]:
    """The default of each parameter of `map`. Passing a default counts as leaving the argument out."""
    parameters = inspect.signature(sys.modules[ARROW].Dataset.map).parameters
    return {name: each.default for name, each in parameters.items()}


def _described(features: object) -> str:
    """The features as text, with their schema's metadata, since `repr` leaves a feature's `id` out."""
    return ascii((features, getattr(getattr(features, "arrow_schema", None), "metadata", None)))


def _is_stocks(function: object, name: str) -> bool:
    return (
        type(function) is FunctionType and function.__module__ == ARROW and function.__name__.endswith(name)
    )


def has_workers(arguments: Mapping[str, Any]) -> bool:
    """From 4.1, `num_proc=1` starts a worker. Before it, stock lowers `num_proc` to the count of rows."""
    return bool(arguments.get("num_proc")) and (
        min(arguments["num_proc"], len(arguments["self"])) > 1 or gates.loaded("datasets") >= (4, 1)
    )


def obstacle(arguments: Mapping[str, Any], called: proof.Subject) -> str | None:
    """What, beside the function, makes the rows of a `map` depend on more than its key."""
    dataset: Dataset = arguments["self"]
    if type(dataset) is not sys.modules[ARROW].Dataset:
        return f"the input is a {type(dataset).__name__}, whose own methods may decide its rows"
    if called.function is None and dataset._format_type in (None, "arrow"):  # No row is decoded.
        return None
    if dataset._format_type not in _FORMATS:
        return f"the format {dataset._format_type} is not on the list of what is pure"
    decoded = None if _FORMATS[dataset._format_type] == ("pyarrow",) else dataset.features
    for name in _leaves([decoded, arguments.get("features")]):
        if name not in _FEATURES.split():
            return f"a column of the type {name} may open files"
    starts = sys.modules["multiprocess"]
    if called.is_copied and (starts.get_start_method(True) or starts.get_all_start_methods()[0]) != "fork":
        return "its workers are not forked, so they may find other values in its modules"
    return None


def _leaves(feature: object) -> Iterator[str]:
    if isinstance(feature, (dict, list, tuple)):
        for inner in feature.values() if isinstance(feature, dict) else feature:
            yield from _leaves(inner)
    elif type(feature).__name__ in ("Sequence", "List", "LargeList"):
        yield from _leaves(vars(feature)["feature"])
    elif feature is not None:
        yield type(feature).__name__


def of_input(arguments: Mapping[str, Any], folder: str) -> Parts:
    """The parts of the key that do not come from the function.

    Raises `Unproven`. `folder` holds the cache files.
    """
    dataset: Dataset = arguments["self"]
    rows = [
        tables.digest(each, len(dataset)) for each in (dataset.data, dataset._indices) if each is not None
    ]
    form = (
        _described(dataset.features),
        dataset._format_type,
        dataset._format_columns,
        dataset._output_all_columns,
    )
    releases = [listed.version(name) for name in ("datasets", "pyarrow", "numpy", "pandas")]
    parts = {
        "the input dataset": f"{rows} {form!r}",
        "its use of workers": str(has_workers(arguments)),
        "the versions of datasets and of what it writes with": str(releases),
        "the version of hfpatch": listed.version("hfpatch"),
        "the patches that correct rows": str(list(filter(is_applied, _CHANGE_ROWS))),
    }
    if processes.umask() & stat.S_IRGRP or (os.path.isdir(folder) and os.stat(folder).st_mode & stat.S_ISVTX):
        parts["its user, whose files are private or in a sticky folder"] = str(os.geteuid())
    return parts


def function_name(function: Any) -> str:
    while type(function) is functools.partial:
        # `filter` gives `map` a function of its own, with the job's as the first argument.
        is_filters = _is_stocks(function.func, "get_indices_from_mask_function")
        function = function.args[0] if is_filters else function.func
    is_named = type(function) in (FunctionType, MethodType)
    return str(function.__qualname__) if is_named else objects.class_name(type(function))[1]


def named(found: proof.Proof, others: Parts) -> Work:
    places = [0] * _PLACES
    for name, digest in {**found.parts, **others}.items():
        places[_place(name)] ^= zlib.crc32(ascii((name, digest)).encode()) % 255 + 1
    key = hashlib.sha256(ascii((found.key, sorted(others.items()))).encode()).hexdigest()[:32]
    return Work(key, bytes(places).hex())


def difference(parts: Parts, ours: str, theirs: str) -> str:
    """In words, which of our `parts` another process does not have, by the outlines of the two."""
    spans = {name: slice(2 * _place(name), 2 * _place(name) + 2) for name in parts}
    return in_words([name for name, span in spans.items() if ours[span] != theirs[span]])


def in_words(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) or "what the function reaches"


def _place(name: str) -> int:
    return zlib.crc32(ascii(name).encode()) % _PLACES
