"""Names the work of a transform: stock's hash, its input, and a snapshot of what that hash leaves out."""

from __future__ import annotations

import functools
import hashlib
import os
import stat
import sys
import zlib
from types import FunctionType, MethodType
from typing import Any, Mapping, Sequence

from hfpatch._mechanisms.host import processes
from hfpatch._mechanisms.leases.cache_file import Work
from hfpatch._mechanisms.snapshots import objects, walk
from hfpatch._mechanisms.snapshots.libraries import Unknown
from hfpatch._patches.datasets import ARROW, Dataset
from hfpatch._patches.datasets.caches import tables
from hfpatch._patches.datasets.caches.stock_hashes import StockHashes

Parts = Mapping[str, str]  # digests, by names that a message can use

_HASHED = "what stock has hashed of the function and its fn_kwargs"
_SAY_NOTHING_OF_ROWS = ("self", "function", "fn_kwargs", "desc", "cache_file_name", "load_from_cache_file")
_PLACES = 128  # in an outline, each of two hexadecimal digits


def of_input(arguments: Mapping[str, Any], folder: str) -> Parts:
    """Raises `Unknown` with a whole sentence. `folder` is that of the cache files."""
    dataset: Dataset = arguments["self"]
    try:
        rows = [tables.digest(each, folder) for each in (dataset.data, dataset._indices) if each is not None]
    except Unknown as reason:
        raise Unknown(f"the input dataset {reason}") from None
    form = (dataset.features, dataset._format_type, dataset._format_columns, dataset._output_all_columns)
    parts = {"the input dataset": f"{rows} {dataset._fingerprint} {form!r}"}
    if processes.umask() & stat.S_IRGRP:
        parts["its user, whose umask keeps the files private"] = str(os.geteuid())
    return parts


def of_function(arguments: Mapping[str, object], hashes: StockHashes, folder: str) -> Parts:
    """Raises `Unknown` with a whole sentence."""
    roots = given(arguments)
    if any(
        value and name.endswith(("new_fingerprint", "cache_file_name")) for name, value in arguments.items()
    ):
        # The caller has chosen the file's name, so it does not stand for the other arguments.
        for name in sorted(arguments.keys() - _SAY_NOTHING_OF_ROWS):
            roots[f"the argument {name}"] = repr(arguments[name]) if name == "features" else arguments[name]
    # Stock's hash can take seconds to repeat, so it is relied on only where the walk cannot do without it.
    if not hashes.is_relied_on:
        snapshot = walk.take(roots, (), functools.partial(describe, folder), walk.BUDGET / 2)
        hashes.is_relied_on = snapshot.problem is not None
    if hashes.is_relied_on:
        snapshot = walk.take(roots, hashes.memos, functools.partial(describe, folder))
    hashes.memos.clear()
    if snapshot.problem is not None:
        raise Unknown(snapshot.problem)
    return {
        **{name: str(digest) for name, digest in snapshot.parts.items()},
        _HASHED: " ".join(hashes.digests),
    }


def given(arguments: Mapping[str, Any]) -> dict[str, object]:
    """What the job has handed to the call, by name."""
    roots: dict[str, object] = {"the function": arguments.get("function")}
    for values in (arguments["self"]._format_kwargs, arguments.get("fn_kwargs") or {}):
        roots.update({name if name not in roots else f"{name} of fn_kwargs": values[name] for name in values})
    return roots


def function_name(function: Any) -> str:
    while type(function) is functools.partial:
        # `filter` gives `map` a function of its own, with the job's as the first argument.
        is_filters = type(function.func) is FunctionType and function.func.__module__ == ARROW
        function = function.args[0] if is_filters and function.args else function.func
    is_named = type(function) in (FunctionType, MethodType)
    return str(function.__qualname__) if is_named else objects.class_name(type(function))[1]


def describe(folder: str, value: object, is_hashed: bool) -> Sequence[object] | None:
    """Plain data that stands for a dataset or a table that the function holds."""
    if issubclass(type(value), sys.modules[ARROW].Dataset):
        state = vars(value)
        held = [state[name] for name in ("_data", "_indices", "_format_kwargs", "_indexes")]
        return [*held, repr((state["_info"].features, state["_format_type"], state["_format_columns"]))]
    if not tables.is_table(value):
        return None
    tables.check_files(value)
    return [] if is_hashed else [tables.digest(value, folder)]


def named(parts: Parts) -> Work:
    places = [0] * _PLACES
    for name, digest in parts.items():
        places[_place(name)] ^= zlib.crc32(ascii((name, digest)).encode()) % 255 + 1
    return Work(hashlib.sha256(ascii(sorted(parts.items())).encode()).hexdigest()[:32], bytes(places).hex())


def difference(parts: Parts, other_outline: str) -> str:
    """In words, which of our `parts` another process does not have."""
    ours = named(parts).outline
    spans = {name: slice(2 * _place(name), 2 * _place(name) + 2) for name in parts}
    return listed([name for name, span in spans.items() if ours[span] != other_outline[span]])


def listed(names: Sequence[str]) -> str:
    """Stock's hash differs whenever a variable that it covers does, which is then the better clue."""
    return ", ".join([name for name in names if name != _HASHED][:3] or names) or "what the function reaches"


def _place(name: str) -> int:
    return zlib.crc32(ascii(name).encode()) % _PLACES
