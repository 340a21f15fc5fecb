"""tfds-workers: ``tfds build ./folder --num-processes N`` works for a builder that is not installed.

Stock imports the builder with its folder on `sys.path` only for that moment, so the workers cannot
unpickle it, and the pool replaces them for ever. A pickled builder also forgets ``--file_format``.
Here the workers repeat the parent's import, in a pool that reports a worker's failure.
"""

from __future__ import annotations

import multiprocessing
import sys

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._pools.workers.pool import Policy, Pool

_local_modules: list[tuple[str, list[str]]] = []  # each builder's module, and `sys.path` when it was imported


def note_import(call: Call) -> object:
    builder_class = call()
    _local_modules.append((builder_class.__module__, list(sys.path)))
    return builder_class


def keep_file_format(call: Call) -> object:
    builder = call()
    if call.kwargs.get("file_format"):  # Unpickling calls the constructor with this state.
        builder._original_state["file_format"] = call.kwargs["file_format"]
    return builder


def open_pool(call: Call) -> Pool:
    # Workers start only once the builders are made, so by then the list is complete.
    context = multiprocessing.get_context()
    _decisions.fired("tfds-workers", "it had the workers repeat the builder's import")
    return Pool(context, call.args[0], lambda size, tasks: Policy(size), _repeat_imports, (_local_modules,))


def _repeat_imports(modules: list[tuple[str, list[str]]]) -> None:
    from tensorflow_datasets.core.community import load

    usual = list(sys.path)
    for name, path in modules:
        sys.path[:] = path
        try:
            load.builder_cls_from_module(name)
        finally:
            sys.path[:] = usual
