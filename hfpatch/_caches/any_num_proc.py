"""any-num-proc: a `map` reuses a finished cache from another `num_proc`, as it does from 4.0.

It is opt-in because batches then end where they did in that run. Once stock has named its cache file and
a whole set of another size is found, the call starts again with that `num_proc`, and only loads.
See https://github.com/huggingface/datasets/issues/7433
"""

from __future__ import annotations

import glob
import os
import re
from typing import Any, Mapping

from datasets import fingerprint

from hfpatch import _decisions
from hfpatch._caches.transform_call import OtherCache, current
from hfpatch._engine.call import Call
from hfpatch._faults import or_stock


def choose(call: Call) -> bool:
    """Return whether the choice has to wait until stock has named the cache file."""
    reuse = call.get("load_from_cache_file")
    named = call.get("cache_file_name")
    if not (fingerprint.is_caching_enabled() if reuse is None else reuse):
        return False
    if named and (num_proc := _other_cache(call.arguments(), named)):
        use(call, num_proc)
    return not named


def use(call: Call, num_proc: int) -> None:
    _decisions.fired("any-num-proc", f"it took the cache of num_proc={num_proc}")
    call.set("num_proc", num_proc)


def cache_path(call: Call) -> object:
    """Stock names the cache file of the `map` that is running."""
    path = call()
    transform = current.get()
    num_proc = None
    if transform is not None and transform.may_change_num_proc:
        transform.may_change_num_proc = False
        with or_stock("look for a cache of another num_proc"):
            num_proc = _other_cache(transform.arguments, path)
    if num_proc is not None:
        raise OtherCache(num_proc)
    return path


def _other_cache(arguments: Mapping[str, Any], path: str) -> int | None:
    stem, ending = os.path.splitext(path)
    template = arguments.get("suffix_template", "_{rank:05d}_of_{num_proc:05d}")
    wanted = arguments.get("num_proc") or 1
    names = {
        name[len(stem) : len(name) - len(ending)] for name in glob.glob(glob.escape(stem) + "*" + ending)
    }
    counts = {int(number) for name in names for number in re.findall(r"\d+", name)}
    whole = [
        count
        for count in counts
        if 1 < count <= len(names)
        and len(names & {template.format(rank=r, num_proc=count) for r in range(count)}) == count
    ]
    if "" in names:
        whole.append(1)
    if not whole or wanted in whole:
        return None
    return min(whole, key=lambda count: (abs(count - wanted), count))
