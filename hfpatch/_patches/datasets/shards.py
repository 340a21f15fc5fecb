"""Runs the shards of a `map`: which of them, who runs them, and where they are published.

    Dataset.map ---- no num_proc ----------------------------------------> _map_single   `_run_shard`
         |                                                                      ^        find it, or
         '--> iflatmap_unordered --> claim a shard --> ours --> worker ---------'        compute and publish
              `_run_shards`                '--> another rank's --> `_load`   `_in_worker`

From 2.10 a shard is a generator that yields ``(rank, False, rows)`` and ends with ``(rank, True,
dataset)``. Builders and `save_to_disk` stream their shards through the same stock function. They,
and every map while cache-lock is off, have no `CachedCall` and go straight to the pool.
"""

from __future__ import annotations

import sys
from contextlib import ExitStack, closing
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Callable, ContextManager, Iterable, Iterator

from hfpatch._engine.patch import Call, Hook, Release
from hfpatch._mechanisms.workers import child
from hfpatch._mechanisms.workers.pool import Admission, Pool, Task
from hfpatch._patches.datasets import ARROW, PY_UTILS

if TYPE_CHECKING:
    from hfpatch._patches.datasets.caches.transforms import CachedCall

# The innermost one that this thread is in. cache-lock sets it.
current: ContextVar[CachedCall | None] = ContextVar("current", default=None)

# worker-watch plugs in a function that watches the steps of a shard in the rank's own process.
WATCHERS: list[Callable[[Iterable[Any]], Iterator[Any]]] = []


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

    def admit(index: int) -> Admission:
        path = paths[ranks[index]]
        if path in claims and claims.poll(path) is None:
            return Admission.LATER
        if path not in claims or not claims[path].found:
            return Admission.RUN
        try:  # At once: another rank may clean the cache up before this map has ended.
            loaded.extend(list(_load(shards[ranks[index]])))
        except FileNotFoundError:
            return Admission.LATER
        return Admission.SKIP

    tasks = [
        {
            **shard,
            "_map_single": call.get("func"),
            "_scope": cached.for_worker(terms[rank], claims.get(paths[rank])),
        }
        for rank, shard in shards.items()
    ]
    call.set("func", _in_worker)
    call.set("kwargs_iterable", tasks)
    if isinstance(pool, Pool):
        pause = cached.transform.backoff.longest
        items: Any = pool.stream([task(_in_worker, each) for each in tasks], admit=admit, longest_pause=pause)
    else:
        items = call()
    with ExitStack() as cleanup:
        for claim in claims.values():
            cleanup.callback(claim.lease.release)
        for rank, done, content in cleanup.enter_context(closing(items)):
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


def _in_worker(_map_single: Any, _scope: Callable[[], ContextManager[Any]], **shard: Any) -> Iterator[Any]:
    with _scope():
        yield from _map_single(**shard)


# One shard, in the rank's own process or in a worker


def _run_shard(call: Call) -> Any:
    cached = current.get()
    ours = cached is not None and cached.sharded and cached.transform.lease is None
    return _run_cached_shard(call, cached) if cached and ours else _watched(call())


def _watched(steps: Any) -> Any:
    return WATCHERS[0](steps) if WATCHERS and not child.in_worker() else steps


def _run_cached_shard(call: Call, cached: CachedCall) -> Iterator[Any]:
    """Stock writes and moves the file, and `caches/transforms.py` makes that a publication."""
    shard, transform = call.arguments(), cached.transform
    with transform:
        if shard.get("cache_file_name") is not None and not shard.get("keep_in_memory"):
            transform.about(shard["cache_file_name"])
            terms = cached.terms(shard, in_process=True)
            if terms is not None and transform.find(shard["cache_file_name"], terms):
                yield from _load(shard)
                return
        for rank, done, content in _watched(call()):
            if not done and content:
                transform.advance()
            yield rank, done, content


def _load(kwargs: dict[str, Any]) -> Iterator[Any]:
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
