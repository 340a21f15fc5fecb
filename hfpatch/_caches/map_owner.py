"""The step on `Dataset.map` that several patches share. A part is loaded only if its patch is applied.

    run_map
      '-> stock's map
            |-> hashes the function            transforms.py notes the hash
            |-> looks for each cache file      transforms.py takes a cut one for missing
            '-> runs the missing shards        shards.py asks sharing.py whether the function is pure,
                                               then computes or loads each

Stock names the cache files inside the call. So the decision on sharing is made there, at the first miss.
"""

from __future__ import annotations

import os
import time
from contextlib import ExitStack
from typing import cast

from hfpatch._caches import journaling, transforms
from hfpatch._caches.transform_call import OtherCache, TransformCall, current, follows_maps, inside
from hfpatch._engine.call import Call
from hfpatch._engine.loading import find, is_applied
from hfpatch._faults import or_stock
from hfpatch._stock import Dataset


def run_filter(stock: Call) -> object:
    """Stock's `filter` hashes the job's function, and then calls `map`, which needs that hash."""
    call = TransformCall("filter", stock.arguments())
    if _looks_at_calls():
        transforms.begin(call)
    with inside(call):
        return stock()


def run_map(stock: Call) -> Dataset:
    call = TransformCall("map", stock.arguments())
    outer = current.get()
    began = time.monotonic()
    result: Dataset | None = None
    depends_on = None
    with ExitStack() as afterwards:
        entry = afterwards.enter_context(journaling.entry(call)) if _looks_at_calls() else None

        # A rank that was let into `main_process_first` early waits for the main process after each map.
        if is_applied("ranks-help"):
            with or_stock("count the maps of main_process_first"):
                afterwards.enter_context(find("_sharing.ranks.ranks_help").in_step_with_main())

        # Choose num_proc. A cache of another size is found once stock has named the file.
        if is_applied("any-num-proc"):
            with or_stock("look for a cache of another num_proc"):
                call.may_change_num_proc = find("_caches.any_num_proc").choose(stock)

        # Set up the process.
        if is_applied("daemon-workers") and stock.get("num_proc"):
            with or_stock("let a daemonic process have workers"):
                afterwards.enter_context(find("_pools.daemon_workers").allowed_children())
        if is_applied("worker-watch"):
            afterwards.callback(find("_caches.environ").give_back, call)

        # Decide on sharing, as far as the arguments show.
        if _looks_at_calls():
            transforms.begin(call, outer)
        used = os.times() if is_applied("observer") else None
        if entry is not None:
            with or_stock("read the function for the journal"):
                depends_on = journaling.parts(call, outer)

        # Run the shards.
        try:
            with inside(call):
                while True:
                    try:
                        result = cast(Dataset, stock())
                        return result
                    except OtherCache as found:
                        find("_caches.any_num_proc").use(stock, found.num_proc)

        finally:
            # Record.
            if follows_maps():
                transforms.end(call, result)
            if entry is not None and used is not None and result is not None:
                with or_stock("note what hfpatch would have done"):
                    find("_caches.observer").end(call, entry, result, used)
            if entry is not None and depends_on is not None:
                with or_stock("write the journal"):
                    journaling.record(call, entry, depends_on, result, began)


def _looks_at_calls() -> bool:
    return follows_maps() or is_applied("observer")
