"""The part of cache-lock that sends the file operations of stock's transforms through a `Transform`."""

from __future__ import annotations

import sys
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Iterator

from hfpatch._engine import settings
from hfpatch._engine.patch import Call, Hook
from hfpatch._mechanisms.leases.transform import Transform, is_reusable
from hfpatch._patches._datasets import ARROW


@dataclass
class Scope:
    """The innermost transform that this thread is running."""

    transform: Transform
    method: str
    share: bool  # another process's result will do for ours
    bars: list[Any] = field(default_factory=list)


current: ContextVar[Scope | None] = ContextVar("scope", default=None)


def new_scope(method: str, share: bool) -> Scope:
    outer = current.get()
    return Scope(Transform(settings.current(), outer.transform.busy if outer else frozenset()), method, share)


@contextmanager
def inside(scope: Scope) -> Iterator[None]:
    token = current.set(scope)
    try:
        yield
    finally:
        current.reset(token)


def _run(call: Call, method: str, share: bool) -> Any:
    scope = new_scope(method, share)
    with scope.transform, inside(scope):
        return call()


def _may_share(call: Call) -> bool:
    reuse = call.get("load_from_cache_file")
    if reuse is None:
        reuse = sys.modules[ARROW].is_caching_enabled()
    # Loading another's result would leave the caller's generator in another state than computing does.
    return bool(reuse) and not any(call.get(name) for name in ("keep_in_memory", "cache_only", "generator"))


def around(method: str, *needs: str) -> Hook:
    """The hook that runs this method of `Dataset` as a transform."""
    needs = ("load_from_cache_file", "keep_in_memory", *needs)
    return Hook(ARROW, f"Dataset.{method}", lambda call: _run(call, method, _may_share(call)), needs)


def around_select(call: Call) -> Any:
    """It never reads its file, so it only takes its turn to publish."""
    scope = current.get()
    for_another_transform = scope is not None and scope.method in ("sort", "shuffle", "train_test_split")
    if call.get("indices_cache_file_name") is None or for_another_transform:
        return call()
    return _run(call, "select", share=False)


def exists(call: Call) -> Any:
    scope, path = current.get(), call.args[0]
    if scope is None or path in scope.transform.temporary:
        return call()
    leases = scope.share and scope.method != "map"  # `map` leases shard by shard, later.
    if leases:
        scope.transform.about(path)
    return is_reusable(path) or (leases and scope.transform.find(path))


def temporary_file(call: Call) -> Any:
    scope = current.get()
    if scope is None:
        return call()
    return scope.transform.create(
        lambda prefix: call.function(*call.args, **{"prefix": prefix, **call.kwargs}), call.get("dir")
    )


def move(call: Call) -> Any:
    scope = current.get()
    if scope is None or call.args[0] not in scope.transform.temporary:
        return call()
    return scope.transform.publish(*call.args)


def chmod(call: Call) -> None:
    # The file that was kept may be another user's, and ours had its mode before it was published.
    with suppress(*([PermissionError] if current.get() else [])):
        call()


def progress_bar(call: Call) -> Any:
    scope = current.get()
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
