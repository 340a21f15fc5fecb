"""any-num-proc: a `map` reuses a finished cache from another `num_proc`, as it does from 4.0.

It is opt-in because batches then end where they did in that run. Once stock has named its cache file and
a whole set of another size is found, the call starts again with that `num_proc`, and only loads.
See https://github.com/huggingface/datasets/issues/7433
"""

from __future__ import annotations

import glob
import os
import re
from contextvars import ContextVar
from typing import Any

from datasets import is_caching_enabled

from hfpatch._engine.patch import Call, Hook

_asked: ContextVar[Call | None] = ContextVar("asked", default=None)  # a map whose cache has no name yet


class _Found(Exception):
    """Its argument is the `num_proc` to load."""


def _look(call: Call, path: str) -> None:
    stem, ending = os.path.splitext(path)
    template, wanted = call.get("suffix_template", "_{rank:05d}_of_{num_proc:05d}"), call.get("num_proc") or 1
    names = {
        name[len(stem) : len(name) - len(ending)] for name in glob.glob(glob.escape(stem) + "*" + ending)
    }
    counts = {int(number) for name in names for number in re.findall(r"\d+", name)}
    whole = [1] * ("" in names) + [
        count
        for count in counts
        if 1 < count <= len(names)
        and all(template.format(rank=r, num_proc=count) in names for r in range(count))
    ]
    if whole and wanted not in whole:
        raise _Found(min(whole, key=lambda count: (abs(count - wanted), count)))


def _map(call: Call) -> Any:
    reuse = call.get("load_from_cache_file")
    if not (is_caching_enabled() if reuse is None else reuse):
        return call()
    reset = _asked.set(None if call.get("cache_file_name") else call)
    try:
        if call.get("cache_file_name"):
            _look(call, call.get("cache_file_name"))
        return call()
    except _Found as found:
        call.set("num_proc", found.args[0])
    finally:
        _asked.reset(reset)
    return call()


def _cache_path(call: Call) -> Any:
    path, asked = call(), _asked.get()
    if asked is not None:
        _asked.set(None)
        _look(asked, path)
    return path


CHANGES = {
    "datasets": lambda release: [
        Hook("datasets.arrow_dataset", "Dataset.map", _map, ("num_proc", "suffix_template"), layer=-2),
        Hook("datasets.arrow_dataset", "Dataset._get_cache_file_path", _cache_path, layer=0),
    ]
}
