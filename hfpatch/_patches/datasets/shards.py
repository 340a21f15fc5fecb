"""Runs the shards of a `map`: which of them, who runs them, and where they are published.

    Dataset.map ---- no num_proc ----------------------------------------> _map_single   `_run_shard`
         |                                                                      ^        find it, or
         '--> iflatmap_unordered --> claim a shard --> ours --> worker ---------'        compute and publish
              `_run_shards`                '--> another rank's --> `load`    `_in_worker`

With map-resume a shard is computed in pieces. A process that would only wait for it, or that has finished
its own, takes some of them.

From 2.10 a shard is a generator that yields ``(rank, False, rows)`` and ends with ``(rank, True,
dataset)``. Builders and `save_to_disk` stream their shards through the same stock function. They,
and every map while cache-lock is off, have no `CachedCall` and go straight to the pool.
"""

from __future__ import annotations

import os
import sys
import time
from contextlib import ExitStack, closing
from contextvars import ContextVar
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Callable, ContextManager, Iterable, Iterator

from hfpatch import _filenames
from hfpatch._engine.hooks import stock
from hfpatch._engine.patch import Call, Hook, Release
from hfpatch._mechanisms.workers import child
from hfpatch._mechanisms.workers.pool import Admission, Pool, Task
from hfpatch._patches.datasets import ARROW, PY_UTILS

if TYPE_CHECKING:
    from hfpatch._mechanisms.leases.transform import Terms
    from hfpatch._patches.datasets.caches.map_resume import Shard
    from hfpatch._patches.datasets.caches.transforms import CachedCall

# The innermost one that this thread is in. cache-lock sets it.
current: ContextVar[CachedCall | None] = ContextVar("current", default=None)

# worker-watch plugs in a function that watches the steps of a shard in the rank's own process.
WATCHERS: list[Callable[[Iterable[Any]], Iterator[Any]]] = []
# map-resume plugs in a function that gives a shard in pieces, or None if it cannot be cut.
CUTTERS: list[Callable[[Callable[..., Any], dict[str, Any], Terms], Shard | None]] = []
# ranks-help plugs in a function that is told one file of each map that other ranks could join.
LISTENERS: list[Callable[[str], None]] = []

_OWN = (
    "shard",
    "cache_file_name",
    "rank",
    "offset",
    "new_fingerprint",
)  # the arguments that shards differ in


def hooks(release: Release) -> list[Hook]:
    needs = ("pool", "func", "kwargs_iterable" if release >= (2, 8) else "iterable")
    return [
        *([Hook(PY_UTILS, "iflatmap_unordered", _run_shards, needs)] if release >= (2, 7) else []),
        Hook(ARROW, "Dataset._map_single", _run_shard, ("shard", "cache_file_name", "features", "rank"))
        if release >= (2, 10)
        else Hook(ARROW, "logging.tqdm", _count_rows),
    ]


# Which shards, and who runs them


def _run_shards(call: Call) -> Any:
    pool, function, cached = call.get("pool"), call.get("func"), current.get()
    if isinstance(pool, Pool):
        pool.context.Process()  # Stock starts a Manager here, which takes the next process number.
    if cached is not None and cached.sharded and function is sys.modules[ARROW].Dataset._map_single:
        return _run_cached_shards(call, cached)
    if not isinstance(pool, Pool):
        return call()
    if "iterable" in call.positional:
        return pool.stream([Task(function, (argument,)) for argument in call.get("iterable")])
    return pool.stream([task(function, kwargs) for kwargs in call.get("kwargs_iterable")])


def _run_cached_shards(call: Call, cached: CachedCall) -> Iterator[Any]:
    pool, shards = call.get("pool"), {shard.get("rank"): shard for shard in call.get("kwargs_iterable")}
    terms = {rank: cached.terms(shard, in_process=False) for rank, shard in shards.items()}
    # With our pool this process claims the shards, so that it can pass over those that other ranks
    # hold. In a stock pool each worker waits for its own.
    shared = {shards[rank]["cache_file_name"]: agreed for rank, agreed in terms.items() if agreed is not None}
    claims = cached.transform.claims(shared if isinstance(pool, Pool) else {})
    paths = {rank: shard["cache_file_name"] for rank, shard in shards.items()}
    ranks, loaded = list(shards), []
    put_off: set[str] = set()
    began = dict.fromkeys(shards, time.monotonic())
    if len(shared) > 1 or (shared and CUTTERS):
        _announce(next(iter(shared)))

    def admit(index: int) -> Admission:
        path = paths[ranks[index]]
        if path in claims and claims.poll(path) is None:
            # Once every shard that was free has been started, a worker may as well take pieces.
            helps = CUTTERS and path in put_off and os.path.isdir(_filenames.pieces(path))
            put_off.add(path)
            if not helps:
                return Admission.LATER
            claims.leave(path)
        if path not in claims or not claims[path].found:
            began[ranks[index]] = time.monotonic()
            return Admission.RUN
        try:  # At once: another rank may clean the cache up before this map has ended.
            loaded.extend(list(load(shards[ranks[index]])))
        except FileNotFoundError:
            return Admission.LATER
        return Admission.SKIP

    others = _pickle_shards(shards, terms) if CUTTERS else None
    tasks = [
        {
            **shard,
            "_map_single": call.get("func"),
            "_scope": cached.for_worker(terms[rank], claims.get(paths[rank])),
            "_others": others,
        }
        for rank, shard in shards.items()
    ]
    call.set("func", _in_worker)
    call.set("kwargs_iterable", tasks)
    if isinstance(pool, Pool):
        pause = cached.transform.backoff.longest
        items: Any = pool.stream(
            _weighed([task(_in_worker, each) for each in tasks]), admit=admit, longest_pause=pause
        )
    else:
        items = call()
    with ExitStack() as cleanup:
        for claim in claims.values():
            cleanup.callback(claim.lease.release)
        for rank, done, content in cleanup.enter_context(closing(items)):
            if done:
                cached.note_shard(rank, began[rank])
            if paths[rank] in claims and done:
                claims[paths[rank]].lease.release()
            elif paths[rank] in claims:
                claims[paths[rank]].lease.progress += 1
            yield rank, done, content
    yield from loaded
    cached.fill_bars()


def task(function: Callable[..., Any], kwargs: dict[str, Any]) -> Task:
    number = kwargs.get("rank", kwargs.get("job_id"))
    return Task(function, (), kwargs, None if number is None else f"shard {number}")


def _weighed(tasks: list[Task]) -> list[Task]:
    """A shard with far more input than most starts first, or the others would end long before it."""
    inputs = [each.kwargs["shard"] for each in tasks]
    # Measuring reads a page of every batch, and says nothing of rows that are picked by indices.
    if sum(len(shard.data._batches) for shard in inputs) > 1000 or inputs[0]._indices is not None:
        return tasks
    sizes = [shard.data.nbytes for shard in inputs]
    limit = 1.5 * sorted(sizes)[(len(sizes) - 1) // 2]
    return [replace(each, heavy=size > limit) for each, size in zip(tasks, sizes)]


def _announce(path: str) -> None:
    for listener in LISTENERS:
        listener(path)


def _pickle_shards(shards: dict[Any, dict[str, Any]], terms: dict[Any, Terms | None]) -> dict[str, bytes]:
    """By their files. A worker unpickles only those that it helps with."""
    dumps = sys.modules["dill"].dumps
    return {
        shard["cache_file_name"]: dumps(({name: shard[name] for name in _OWN if name in shard}, terms[rank]))
        for rank, shard in shards.items()
        if terms[rank] is not None
    }


def _in_worker(
    _map_single: Any,
    _scope: Callable[[], ContextManager[Any]],
    _others: dict[str, bytes] | None,
    **shard: Any,
) -> Iterator[Any]:
    with _scope():
        yield from _map_single(**shard)
    for path, pickled in (_others or {}).items() if CUTTERS else ():
        if os.path.isdir(_filenames.pieces(path)):
            own, terms = sys.modules["dill"].loads(pickled)
            other = CUTTERS[0](stock(_map_single), {**shard, **own}, terms)
            while other is not None and (other.help() or other.will_need_help()):
                time.sleep(0.005)


# One shard, in the rank's own process or in a worker


def _run_shard(call: Call) -> Any:
    cached = current.get()
    ours = cached is not None and cached.sharded and cached.transform.lease is None
    return _run_cached_shard(call, cached) if cached and ours else _watched(call())


def _watched(steps: Any) -> Any:
    return WATCHERS[0](steps) if WATCHERS and not child.in_worker() else steps


def _run_cached_shard(call: Call, cached: CachedCall) -> Iterator[Any]:
    """Stock writes and moves the file, and `caches/transforms.py` makes that a publication."""
    shard, transform, cut = call.arguments(), cached.transform, None
    with transform:
        if (path := shard.get("cache_file_name")) is not None and not shard.get("keep_in_memory"):
            transform.about(path)
            terms = cached.terms(shard, in_process=True)
            cut = CUTTERS[0](call.function, shard, terms) if CUTTERS and terms is not None else None
            if cut is not None:
                _announce(path)
            if terms is not None and transform.find(path, terms, cut.help if cut else None):
                yield from load(shard)
                return
        cut = None if transform.parted else cut
        began = time.monotonic()
        for rank, done, content in _watched(cut.compute(transform) if cut else call()):
            if done and not child.in_worker():
                cached.note_shard(rank, began)
            elif not done and content:
                transform.advance(writes=cut is not None)
            yield rank, done, content


def load(kwargs: dict[str, Any]) -> Iterator[Any]:
    """Load a shard that another process has computed, as stock loads a cached one."""
    shard, rank = kwargs["shard"], kwargs.get("rank")
    info = shard.info.copy()
    info.features = kwargs.get("features")
    if hasattr(info, "task_templates"):
        info.task_templates = None
    size = kwargs.get("batch_size") if kwargs.get("batched") and kwargs.get("drop_last_batch") else None
    yield rank, False, len(shard) - (len(shard) % size if size and size > 0 else 0)
    loaded = sys.modules[ARROW].Dataset.from_file(kwargs["cache_file_name"], info=info, split=shard.split)
    yield rank, True, loaded


def _count_rows(call: Call) -> Any:
    """Before 2.10 a shard is a plain function, and only its progress bar shows that it moves."""

    def counted(rows: Any, cached: CachedCall | None) -> Iterator[Any]:
        for row in _watched(rows):
            yield row
            child.report_progress()
            if cached is not None:
                cached.transform.advance()

    if call.args and (child.in_worker() or current.get() is not None or WATCHERS):
        call.args = (counted(call.args[0], current.get()), *call.args[1:])
    return call()
