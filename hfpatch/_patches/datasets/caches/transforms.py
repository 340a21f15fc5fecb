"""Sends the file operations of stock's transforms through a `Transform`.

Each method that caches its result runs inside a `CachedCall`. Stock's own look for the file,
temporary file and move, which lie in between, then find, create and publish it.
"""

from __future__ import annotations

import functools
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Callable, ContextManager, Iterator

from hfpatch._engine import settings
from hfpatch._engine.patch import Call, Hook, Release
from hfpatch._mechanisms.leases.transform import Transform, is_reusable
from hfpatch._mechanisms.workers import child
from hfpatch._patches.datasets import ARROW
from hfpatch._patches.datasets.shards import current


@dataclass
class CachedCall:
    transform: Transform
    share: bool  # another process's result will do for ours
    sharded: bool = False  # a `map` from 2.10, whose files `shards.py` leases
    selects: bool = False  # it has `select` write its files
    bars: list[Any] = field(default_factory=list)

    def for_worker(self, token: str | None) -> Callable[[], ContextManager[None]]:
        """Continues this call in a worker. With `token`, this process holds the shard's lease for it."""
        return functools.partial(_scope, self.share, token, sharded=True)

    def fill_bars(self) -> None:
        """Stock does not count the shards that were cached when the call began."""
        for bar in self.bars:
            if getattr(bar, "total", None) and not bar.disable:
                bar.update(max(0, bar.total - bar.n))


def hooks(release: Release) -> list[Hook]:
    def around(method: str, *needs: str, **kind: Any) -> Hook:
        needs = ("load_from_cache_file", "keep_in_memory", *needs)
        return Hook(ARROW, f"Dataset.{method}", functools.partial(_run, **kind), needs, layer=1)

    bar = Hook(ARROW, "hf_tqdm.__init__" if release >= (2, 16) else "logging.tqdm", _note_bar)
    return [
        # Before 2.10 `_map_single` looks in the cache itself, as `sort` does.
        *(
            [around("map", sharded=True), bar]
            if release >= (2, 10)
            else [around("_map_single", "cache_only")]
        ),
        *(around(method, selects=True) for method in ("sort", "shuffle", "train_test_split")),
        Hook(ARROW, "Dataset.select", _select, ("indices_cache_file_name",)),
        Hook(ARROW, "os.path.exists", _exists),
        Hook(ARROW, "tempfile.NamedTemporaryFile", _temporary_file, layer=0),
        Hook(ARROW, "shutil.move", _move),
        Hook(ARROW, "os.chmod", _chmod),
    ]


@contextmanager
def _scope(share: bool, token: str | None = None, **kind: Any) -> Iterator[None]:
    outer = current.get()
    transform = Transform(settings.current(), outer.transform if outer else None, token, child.report_scratch)
    reset = current.set(CachedCall(transform, share, **kind))
    try:
        with transform:
            yield
    finally:
        current.reset(reset)


def _run(call: Call, **kind: Any) -> Any:
    reuse = call.get("load_from_cache_file")
    if reuse is None:
        reuse = sys.modules[ARROW].is_caching_enabled()
    # Loading another's result would leave the caller's generator in another state than computing does.
    private = any(call.get(name) for name in ("keep_in_memory", "cache_only", "generator"))
    with _scope(bool(reuse) and not private, **kind):
        return call()


def _select(call: Call) -> Any:
    """It never reads its file, so it only takes its turn to publish."""
    cached = current.get()
    if call.get("indices_cache_file_name") is None or (cached is not None and cached.selects):
        return call()
    with _scope(share=False):
        return call()


def _exists(call: Call) -> Any:
    cached, path = current.get(), call.args[0]
    if cached is None or path in cached.transform.temporary:
        return call()
    leases = cached.share and not cached.sharded
    if leases:
        cached.transform.about(path)
    return is_reusable(path) or (leases and cached.transform.find(path))


def _temporary_file(call: Call) -> Any:
    cached = current.get()
    if cached is None:
        return call()

    def make(prefix: str) -> Any:
        call.kwargs.setdefault("prefix", prefix)
        return call()

    return cached.transform.create(make, call.get("dir"))


def _move(call: Call) -> Any:
    cached = current.get()
    if cached is None or call.args[0] not in cached.transform.temporary:
        return call()
    child.report_finishing()
    return cached.transform.publish(*call.args)


def _chmod(call: Call) -> None:
    # The file that was kept may be another user's, and ours had its mode before it was published.
    with suppress(*([PermissionError] if current.get() else [])):
        call()


def _note_bar(call: Call) -> Any:
    bar, cached = call(), current.get()
    if cached is not None and cached.sharded:
        cached.bars.append(call.args[0] if bar is None else bar)  # From 2.16 this is its `__init__`.
    return bar
