"""newer-python: `datasets`, and the dill that it pins, on Python 3.11 to 3.14.

- Before 2.7 the import fails on 3.11, whose dataclasses refuse a default that cannot be hashed.
- dill before 0.3.6 cannot pickle 3.11's code for a worker.
- dill finds a function's globals by reading `dis`'s text, which has changed. It then misses the helpers
  that the function calls, and two different functions get one fingerprint.
- Before 4.4, hashing and pickling for a worker fail on 3.14, whose `_batch_setitems` has another argument.

Spawning workers with a `multiprocess` that is older than the Python is untested.
"""

from __future__ import annotations

import marshal
import pickle
import sys
import traceback
from types import CodeType
from typing import Any

from hfpatch import _decisions
from hfpatch._engine.call import Call

_HASHERS = ("datasets.utils.py_utils", "datasets.utils._dill")


def reduce_code(pickler: object, value: object) -> object:
    return (marshal.loads, (marshal.dumps(value),)) if type(value) is CodeType else NotImplemented


def global_names(call: Call) -> object:
    names = call()
    if any(frame.f_globals.get("__name__") in _HASHERS for frame, _ in traceback.walk_stack(sys._getframe())):
        _decisions.fired("newer-python", "it found a function's globals for dill")
        return sorted({part for name in names for part in name.split(" + ")} - {"NULL"})
    return names


def set_items(pickler: object, items: object, obj: object = None) -> None:
    _decisions.fired("newer-python", "it pickled a dict for this Python")
    pickle._Pickler._batch_setitems(pickler, items, obj)  # type: ignore[attr-defined]


def set_sorted_items(pickler: object, items: Any, obj: object = None) -> None:
    if not getattr(pickler, "_legacy_no_dict_keys_sorting", False):
        items = list(items)
        try:
            items = sorted(items)
        except Exception:  # keys that have no order
            items.sort(key=lambda item: sys.modules["datasets.fingerprint"].Hasher.hash(item[0]))
    set_items(pickler, items, obj)


def hash_version(version: Any) -> int:
    return hash(version.tuple)
