"""Foresees where offline-cache would give other rows than the revision that stock takes from its cache.

That depends on what the same call gets online once hfpatch is on, so it is never certain.
"""

from __future__ import annotations

import os
import sys

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._fixes.hub import entries
from hfpatch._stock import is_of_script

_CHANGE = "it has the revision that it last had online, where stock takes the one that was cached last"

_without_hub: set[str] = set()  # the modules of the builders that stock has found in its cache


def note_module(call: Call) -> None:
    _without_hub.add(call.result.module_path)


def look(call: Call) -> None:
    builder = call.result
    if type(builder).__module__ not in _without_hub:
        return
    if is_of_script(builder):  # Each revision of a script is in a folder of its own.
        script = str(sys.modules[type(builder).__module__].__file__)
        count = sum(len(name) == 64 for name in os.listdir(os.path.dirname(os.path.dirname(script))))
    else:
        count = len(entries.revisions(builder._cache_dir_root, entries.folder_of(builder)))
    if count > 1:
        _decisions.foresee("offline-cache", "offline load", _CHANGE, str(call.get("path")), is_certain=False)
