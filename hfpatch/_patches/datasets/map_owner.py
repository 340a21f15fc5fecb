"""The one hook on `Dataset.map`. Each step belongs to a patch, and runs only if that patch is applied.

    _map, then _run_map
      '-> stock's map
            |-> hashes the function            caches/transforms.py notes the hash
            |-> looks for each cache file      caches/transforms.py takes a cut one for missing
            '-> runs the missing shards        caches/shards.py asks caches/sharing.py whether the
                                               function is pure, then computes or loads each

Stock names the cache files inside the call. So the decision on sharing is made there, at the first miss.
"""

from __future__ import annotations

import os
import time
from contextlib import ExitStack
from typing import cast

from hfpatch._engine.patch import Call, Hook, Release
from hfpatch._engine.registry import is_applied
from hfpatch._faults import or_stock
from hfpatch._patches.datasets import ARROW, Dataset, environ, exact_values, follows_maps, right_rows
from hfpatch._patches.datasets.backports import any_num_proc, daemon_workers
from hfpatch._patches.datasets.caches import journaling, observer, transforms
from hfpatch._patches.datasets.call import TransformCall, current, inside
from hfpatch._patches.datasets.ranks import ranks_help


def hooks(release: Release) -> list[Hook]:
    needs = ("function", "fn_kwargs", "num_proc", "load_from_cache_file", "keep_in_memory", "suffix_template")
    return [Hook(ARROW, "Dataset.map", _map, needs), Hook(ARROW, "Dataset.filter", _filter, needs)]


def _filter(stock: Call) -> object:
    call = stock.through(_run_filter)
    if right_rows.corrects("empty_selections"):
        from hfpatch._patches.datasets.right_rows import empty_selections

        call = call.through(empty_selections.filter_rows)
    if right_rows.corrects("batch_numbers"):
        from hfpatch._patches.datasets.right_rows import batch_numbers

        call = call.through(batch_numbers.filter_rows)
    return call()


def _run_filter(stock: Call) -> object:
    """It hashes the job's function itself, and then calls `map`."""
    call = TransformCall("filter", stock.arguments())
    if _looks_at_calls():
        transforms.begin(call)
    with inside(call):
        return stock()


def _map(stock: Call) -> object:
    corrected = _with_corrected_input(stock)
    mapped = _run_map(stock) if corrected is None else corrected()
    if right_rows.corrects("cached_maps"):
        from hfpatch._patches.datasets.right_rows import cached_maps

        cached_maps.check(stock, mapped)
    if exact_values.corrects("corrupt_maps"):
        from hfpatch._patches.datasets.exact_values import corrupt_maps

        corrupt_maps.check(mapped)
    return mapped


def _with_corrected_input(stock: Call) -> Call | None:
    """A correction may change the input, so it runs before any other step has looked at the arguments."""
    if right_rows.corrects("empty_selections"):
        from hfpatch._patches.datasets.right_rows import empty_selections

        return stock.through(_run_map).through(empty_selections.map_rows)
    if right_rows.corrects("batch_numbers"):  # Its release is later than those of the other.
        from hfpatch._patches.datasets.right_rows import batch_numbers

        return stock.through(_run_map).through(batch_numbers.map_rows)
    return None


def _run_map(stock: Call) -> Dataset:
    call, outer, began = TransformCall("map", stock.arguments()), current.get(), time.monotonic()
    result: Dataset | None = None
    depends_on = None
    with ExitStack() as afterwards:
        entry = afterwards.enter_context(journaling.entry(call)) if _looks_at_calls() else None

        # A rank that was let into `main_process_first` early waits for the main process after each map.
        if is_applied("ranks-help"):
            with or_stock("count the maps of main_process_first"):
                afterwards.enter_context(ranks_help.in_step_with_main())

        # Choose num_proc. A cache of another size is found once stock has named the file.
        if is_applied("any-num-proc"):
            with or_stock("look for a cache of another num_proc"):
                call.may_change_num_proc = any_num_proc.choose(stock)

        # Set up the process.
        if is_applied("daemon-workers") and stock.get("num_proc"):
            with or_stock("let a daemonic process have workers"):
                afterwards.enter_context(daemon_workers.allowed_children())
        if is_applied("worker-watch"):
            afterwards.callback(environ.give_back, call)

        # Decide on sharing, as far as the arguments show.
        if _looks_at_calls():
            transforms.begin(call, outer)
        used = os.times() if is_applied("observer") else None
        if entry is not None:
            with or_stock("read the function for the journal"):
                depends_on = journaling.parts(call)

        # Run the shards.
        try:
            with inside(call):
                while True:
                    try:
                        result = cast(Dataset, stock.function(*stock.args, **stock.kwargs))
                        return result
                    except any_num_proc.OtherCache as found:
                        any_num_proc.use(stock, found.num_proc)

        finally:
            # Record.
            if follows_maps():
                transforms.end(call, result)
            if entry is not None and used is not None and result is not None:
                with or_stock("note what hfpatch would have done"):
                    observer.end(call, entry, result, used)
            if entry is not None and depends_on is not None:
                with or_stock("write the journal"):
                    journaling.record(call, entry, depends_on, result, began)


def _looks_at_calls() -> bool:
    return follows_maps() or is_applied("observer")
