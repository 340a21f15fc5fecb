"""The part of cache-lock that lets ranks share the shards of a `map`, from `datasets` 2.10.

A shard is a generator that yields ``(rank, False, rows)`` and ends with ``(rank, True, dataset)``.
"""

from __future__ import annotations

import sys
from contextlib import ExitStack, closing
from typing import Any, Iterator

from hfpatch._engine import settings
from hfpatch._engine.patch import Call
from hfpatch._mechanisms.backoff import Backoff
from hfpatch._mechanisms.leases.claim import Claim, Outcome
from hfpatch._mechanisms.leases.lease import Lease
from hfpatch._mechanisms.leases.transform import is_whole
from hfpatch._mechanisms.workers.pool import Pool
from hfpatch._mechanisms.workers.supervisor import Turn
from hfpatch._patches._cache_files import Scope, current, inside, new_scope
from hfpatch._patches._datasets import ARROW

_TURNS = {None: Turn.LATER, Outcome.DONE: Turn.SKIP, Outcome.HELD: Turn.RUN, Outcome.ALONE: Turn.RUN}


def one(call: Call) -> Any:
    outer = current.get()
    if outer is None or outer.method != "map":
        return call()
    return _leased_shard(outer.share, None, **dict(zip(call.positional, call.args)), **call.kwargs)


def _leased_shard(share: bool, token: str | None, **kwargs: Any) -> Iterator[Any]:
    """Compute or collect one shard, here or in a worker. With `token`, our parent has claimed it."""
    scope = new_scope("shard", share)
    path = kwargs.get("cache_file_name")
    with scope.transform as transform:
        if path is not None and not kwargs.get("keep_in_memory"):
            transform.about(path, token)
            if share and transform.find(path):
                yield from _collect(kwargs)
                return
        with inside(scope):
            items = sys.modules[ARROW].Dataset._map_single(**kwargs)
        while True:
            with inside(scope):  # For one step only: the caller runs between our yields.
                item = next(items, None)
            if item is None:
                return
            if not item[1] and item[2]:
                transform.advance()
            yield item


def many(call: Call) -> Any:
    scope = current.get()
    if (
        scope is None
        or scope.method != "map"
        or call.get("func") is not sys.modules[ARROW].Dataset._map_single
    ):
        return call()
    return _share_shards(call, scope)


def _share_shards(call: Call, scope: Scope) -> Iterator[Any]:
    pool, shards = call.get("pool"), list(call.get("kwargs_iterable"))
    claims: dict[int | None, Claim] = {}
    turns: dict[int, Turn] = {}

    def gate(index: int) -> Turn:
        if turns.get(index, Turn.LATER) is Turn.LATER:
            turns[index] = _TURNS[claims[shards[index].get("rank")].poll()]
        return turns[index]

    # With our own pool this process claims the shards, so that it can pass over those that others
    # hold. In a stock pool each worker waits for its own.
    if isinstance(pool, Pool) and scope.share and shards[0]["cache_file_name"] is not None:
        backoff = Backoff()
        claims.update({shard.get("rank"): _claim(shard["cache_file_name"], backoff) for shard in shards})
        pool.gate = gate
    tokens = {rank: claim.lease.token for rank, claim in claims.items()}
    call.set("func", _leased_shard)
    call.set(
        "kwargs_iterable", [{"share": scope.share, "token": tokens.get(s.get("rank")), **s} for s in shards]
    )
    with ExitStack() as cleanup:
        for claim in claims.values():
            cleanup.callback(claim.lease.release)
        for rank, done, content in cleanup.enter_context(closing(call())):
            if rank in claims and done:
                claims[rank].lease.release()
            elif rank in claims:
                claims[rank].lease.progress += 1
            yield rank, done, content
    for index, turn in turns.items():
        if turn is Turn.SKIP:
            yield from _collect(shards[index])
    for bar in scope.bars:  # Stock does not count the shards that were cached when the call began.
        if getattr(bar, "total", None) and not bar.disable:
            bar.update(max(0, bar.total - bar.n))


def _claim(path: str, backoff: Backoff) -> Claim:
    return Claim(Lease(path, settings.current()), lambda: is_whole(path), impatient=True, backoff=backoff)


def _collect(kwargs: dict[str, Any]) -> Iterator[Any]:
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
