"""The part of worker-watch that keeps `os.environ` the same object through a parallel `map`.

Stock copies it, sets TOKENIZERS_PARALLELISM, and puts the copy in its place. Here the "copy" is the
real one. The variable is restored when the last such `map` ends, as our workers start all through it.
"""

from __future__ import annotations

import os
import threading
from typing import Any

from hfpatch._engine.patch import Call, Hook
from hfpatch._patches.datasets import ARROW

_PARALLELISM = "TOKENIZERS_PARALLELISM"

_environ_lock = threading.Lock()
_parallel_maps: set[object] = set()
_saved: dict[str, str | None] = {}
_this = threading.local()


def _map(call: Call) -> Any:
    outer, _this.map = getattr(_this, "map", None), object()
    try:
        return call()
    finally:
        if _this.map in _parallel_maps:
            with _environ_lock:
                _parallel_maps.remove(_this.map)
                if not _parallel_maps:
                    os.environ.pop(_PARALLELISM, None)
                    if (value := _saved.pop(_PARALLELISM)) is not None:
                        os.environ[_PARALLELISM] = value
        _this.map = outer


def _keep_environ(call: Call) -> Any:
    if not call.args or call.args[0] is not os.environ or getattr(_this, "map", None) is None:
        return call()
    with _environ_lock:
        _saved.setdefault(_PARALLELISM, os.environ.get(_PARALLELISM))
        _parallel_maps.add(_this.map)
    return os.environ


HOOKS = (Hook(ARROW, "Dataset.map", _map, layer=0), Hook(ARROW, "deepcopy", _keep_environ))
