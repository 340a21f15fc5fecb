"""cache-lock: processes that ask for the same cached transform compute it once, together.

Stock checks whether the cache file exists, writes a temporary file and moves it into place, with
no lock. Every rank does the work and replaces the others' file, and a file that was cut short is
taken for whole. Those three steps go through a `Transform` here, which leases the file.
"""

from __future__ import annotations

import sys
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Iterator

from hfpatch._engine import settings
from hfpatch._engine.patch import Call, Hook, Patch, Release
from hfpatch._mechanisms.backoff import Backoff
from hfpatch._mechanisms.leases.claim import Claim, Outcome
from hfpatch._mechanisms.leases.lease import Lease
from hfpatch._mechanisms.leases.transform import Transform, is_reusable, is_whole
from hfpatch._mechanisms.workers.pool import Pool
from hfpatch._mechanisms.workers.supervisor import Turn
from hfpatch._patches import _datasets, _save_to_disk
from hfpatch._patches._datasets import ARROW, PY_UTILS

_REUSE = ("load_from_cache_file", "keep_in_memory")


def _hooks(release: Release) -> list[Hook]:
    if release < (2, 10):  # `_map_single` looks in the cache itself, as `sort` does.
        mapping = [Hook(ARROW, "Dataset._map_single", _transform, (*_REUSE, "cache_only"))]
    else:  # `map` looks, and `_map_single` is a generator that computes a missing shard.
        mapping = [
            Hook(ARROW, "Dataset.map", _map, _REUSE),
            Hook(ARROW, "Dataset._map_single", _shard, ("shard", "cache_file_name", "features", "rank")),
            Hook(PY_UTILS, "iflatmap_unordered", _shards, ("pool", "func", "kwargs_iterable")),
        ]
    return [
        *mapping,
        *(
            Hook(ARROW, f"Dataset.{name}", _transform, _REUSE)
            for name in ("sort", "shuffle", "train_test_split")
        ),
        Hook(ARROW, "Dataset.select", _select, ("indices_cache_file_name",)),
        Hook(ARROW, "os.path.exists", _exists),
        Hook(ARROW, "tempfile.NamedTemporaryFile", _temporary_file),
        Hook(ARROW, "shutil.move", _move),
        Hook(ARROW, "os.chmod", _chmod),
        Hook(ARROW, "hf_tqdm.__init__" if release >= (2, 16) else "logging.tqdm", _progress_bar),
        *_save_to_disk.HOOKS,
    ]


PATCH = Patch(
    name="cache-lock",
    cures="races and repeated work in map and the other cached transforms",
    targets=(_datasets.target(_hooks),),
)


@dataclass
class _Scope:
    """The innermost transform that this thread is running."""

    transform: Transform
    method: str
    share: bool  # another process's result will do for ours
    bars: list[Any] = field(default_factory=list)


_scope: ContextVar[_Scope | None] = ContextVar("scope", default=None)


def _new_scope(method: str, share: bool) -> _Scope:
    outer = _scope.get()
    return _Scope(
        Transform(settings.current(), outer.transform.busy if outer else frozenset()), method, share
    )


@contextmanager
def _inside(scope: _Scope) -> Iterator[None]:
    token = _scope.set(scope)
    try:
        yield
    finally:
        _scope.reset(token)


def _run(call: Call, method: str, share: bool) -> Any:
    scope = _new_scope(method, share)
    with scope.transform, _inside(scope):
        return call()


def _may_share(call: Call) -> bool:
    reuse = call.get("load_from_cache_file")
    if reuse is None:
        reuse = sys.modules[ARROW].is_caching_enabled()
    # Loading another's result would leave the caller's generator in another state than computing does.
    return bool(reuse) and not any(call.get(name) for name in ("keep_in_memory", "cache_only", "generator"))


def _transform(call: Call) -> Any:
    return _run(call, call.function.__name__, _may_share(call))


def _map(call: Call) -> Any:
    return _run(call, "map", _may_share(call))


def _select(call: Call) -> Any:
    """It never reads its file, so it only takes its turn to publish."""
    scope = _scope.get()
    for_another_transform = scope is not None and scope.method in ("sort", "shuffle", "train_test_split")
    if call.get("indices_cache_file_name") is None or for_another_transform:
        return call()
    return _run(call, "select", share=False)


# The file operations of stock's transforms.


def _exists(call: Call) -> Any:
    scope, path = _scope.get(), call.args[0]
    if scope is None or path in scope.transform.temporary:
        return call()
    leases = scope.share and scope.method != "map"  # `map` leases shard by shard, later.
    if leases:
        scope.transform.about(path)
    return is_reusable(path) or (leases and scope.transform.find(path))


def _temporary_file(call: Call) -> Any:
    scope = _scope.get()
    if scope is None:
        return call()
    return scope.transform.create(
        lambda prefix: call.function(*call.args, **{"prefix": prefix, **call.kwargs}), call.get("dir")
    )


def _move(call: Call) -> Any:
    scope = _scope.get()
    if scope is None or call.args[0] not in scope.transform.temporary:
        return call()
    return scope.transform.publish(*call.args)


def _chmod(call: Call) -> None:
    # The file that was kept may be another user's, and ours had its mode before it was published.
    with suppress(*([PermissionError] if _scope.get() else [])):
        call()


def _progress_bar(call: Call) -> Any:
    scope = _scope.get()
    if scope is not None and scope.method == "_map_single" and call.args:
        call.args = (_advancing(call.args[0], scope.transform), *call.args[1:])
    bar = call()
    if scope is not None and scope.method == "map":
        scope.bars.append(call.args[0] if bar is None else bar)  # From 2.16 this is its `__init__`.
    return bar


def _advancing(rows: Any, transform: Transform) -> Iterator[Any]:
    for row in rows:
        yield row
        transform.advance()


# The shards of `map`, from 2.10. A shard yields (rank, False, rows) and ends with (rank, True, dataset).


def _shard(call: Call) -> Any:
    outer = _scope.get()
    if outer is None or outer.method != "map":
        return call()
    return _leased_shard(outer.share, None, **dict(zip(call.positional, call.args)), **call.kwargs)


def _leased_shard(share: bool, token: str | None, **kwargs: Any) -> Iterator[Any]:
    """Compute or collect one shard, here or in a worker. With `token`, our parent has claimed it."""
    scope = _new_scope("shard", share)
    path = kwargs.get("cache_file_name")
    with scope.transform as transform:
        if path is not None and not kwargs.get("keep_in_memory"):
            transform.about(path, token)
            if share and transform.find(path):
                yield from _collect(kwargs)
                return
        with _inside(scope):
            items = sys.modules[ARROW].Dataset._map_single(**kwargs)
        while True:
            with _inside(scope):  # For one step only: the caller runs between our yields.
                item = next(items, None)
            if item is None:
                return
            if not item[1] and item[2]:
                transform.advance()
            yield item


def _shards(call: Call) -> Any:
    scope = _scope.get()
    if (
        scope is None
        or scope.method != "map"
        or call.get("func") is not sys.modules[ARROW].Dataset._map_single
    ):
        return call()
    return _share_shards(call, scope)


def _share_shards(call: Call, scope: _Scope) -> Iterator[Any]:
    pool, shards = call.get("pool"), list(call.get("kwargs_iterable"))
    claims: dict[int | None, Claim] = {}
    turns: dict[int, Turn] = {}

    def gate(index: int) -> Turn:
        if turns.get(index, Turn.LATER) is Turn.LATER:
            outcome = claims[shards[index].get("rank")].poll()
            turns[index] = (
                Turn.LATER if outcome is None else Turn.SKIP if outcome is Outcome.DONE else Turn.RUN
            )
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
    yield (
        rank,
        True,
        sys.modules[ARROW].Dataset.from_file(kwargs["cache_file_name"], info=info, split=shard.split),
    )
