"""HFPATCH_OBSERVE: the job runs as on stock, and the journal says what hfpatch would have done.

These steps only look. They take no lease, start no thread, and pickle nothing of the job's once more.
"""

from __future__ import annotations

import os
from contextlib import contextmanager
from typing import ContextManager, Iterator

from hfpatch import _decisions
from hfpatch._caches import journaling
from hfpatch._caches.transform_call import TransformCall, current
from hfpatch._engine import gates, settings
from hfpatch._engine.call import Call
from hfpatch._faults import or_stock
from hfpatch._host import cpus
from hfpatch._stock import Dataset, uses_rank


def exists(stock: Call) -> object:
    """As with cache-lock, the function is proven at the first file that is missing."""
    found, call, path = stock(), current.get(), stock.args[0]
    if call is not None and call.method == "map" and (sharing := call.sharing) is not None:
        with sharing.or_stock("look at the map"):
            if (
                not (call.looks.setdefault(path, found) and sharing.reads_cache)
                and path not in sharing.missed
            ):
                sharing.missed.append(path)
                sharing.decide(os.fspath(path))
                if (call.arguments.get("num_proc") or 1) == 1:
                    sharing.note_run_here()
    return found


def note_pool(stock: Call) -> object:
    size = getattr(stock.get("pool"), "_processes", 0)
    _decisions.workers(size, size)
    return stock()


def end(call: TransformCall, entry: _decisions.Entry, result: Dataset, before: os.times_result) -> None:
    if (sharing := call.sharing) is None:
        return
    # From 4.0 stock first looks for the file of a map without workers, which it does not miss.
    files = journaling.files_of(result)
    sharing.missed = [path for path in sharing.missed if os.path.abspath(path) in files]
    if journaling.outcome_of(call, result) == "hit":
        return
    if gates.loaded("datasets") < (2, 10) and (asked := call.arguments.get("num_proc") or 1) > 1:
        _decisions.workers(asked, min(asked, len(call.arguments["self"])))
    _note_surplus(entry, before, is_capped=not uses_rank(call.arguments))
    sharing.check(None)
    if sharing.reason is None and files == journaling.files_of(call.arguments["self"]):
        sharing.refuse("the function returns nothing")
    if sharing.shared is not None:
        entry.facts["key"] = sharing.key


def load(call: Call) -> ContextManager[None]:
    return _measured(_decisions.current("load"))


def save(call: Call) -> ContextManager[None]:
    return _measured(_decisions.current("save"))


@contextmanager
def _measured(entry: _decisions.Entry | None) -> Iterator[None]:
    before = os.times()
    yield
    if entry is not None:
        with or_stock("note what hfpatch would have done"):
            _note_surplus(entry, before)


def _note_surplus(entry: _decisions.Entry, before: os.times_result, is_capped: bool = True) -> None:
    """About what the workers cost that hfpatch would not have started at once."""
    if (ran := entry.facts.get("workers", {}).get("ran", 0)) < 2:
        return
    now, machine, config = os.times(), cpus.measure(), settings.current()
    automatic = machine.share if is_capped else ran
    would = min(ran, config.max_workers or min(automatic, config.worker_limit or ran))
    # What each worker costs whatever its rows: this process pickles and forks for it, and the kernel
    # copies its pages. The workers' share of that is spread over the CPUs.
    own = now.user + now.system - before.user - before.system
    overhead = own + (now.children_system - before.children_system) / machine.share
    entry.facts["surplus"] = {
        "cpus": machine.share,
        "would_run": would,
        "seconds": overhead * (1 - would / ran),
    }
