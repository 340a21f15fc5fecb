"""The part of worker-watch that keeps `os.environ` the same object through a parallel `map`.

Stock copies it, sets TOKENIZERS_PARALLELISM, and puts the copy in its place. Here the "copy" is the
real one. The variable is restored when the last such `map` ends, as our workers start all through it.
"""

from __future__ import annotations

import os
import threading

from hfpatch._caches.transform_call import TransformCall, current
from hfpatch._engine.call import Call

_PARALLELISM = "TOKENIZERS_PARALLELISM"

_lock = threading.Lock()
_borrowers = 0  # the parallel maps that are running, in any thread
_saved: str | None = None


def borrow(copy: Call) -> object:
    global _borrowers, _saved
    call = current.get()
    if call is None or call.method != "map" or not copy.args or copy.args[0] is not os.environ:
        return copy()
    with _lock:
        if not call.has_borrowed_environ:
            call.has_borrowed_environ = True
            if not _borrowers:
                _saved = os.environ.get(_PARALLELISM)
            _borrowers += 1
    return os.environ


def give_back(call: TransformCall) -> None:
    global _borrowers
    if call.has_borrowed_environ:
        with _lock:
            _borrowers -= 1
            if not _borrowers:
                os.environ.pop(_PARALLELISM, None)
                if _saved is not None:
                    os.environ[_PARALLELISM] = _saved
