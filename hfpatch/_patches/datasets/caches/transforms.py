"""Sends the file operations of stock's transforms through a `Transform`.

Each method that caches its result runs inside a `CachedCall`. Stock's own look for the file,
temporary file and move, which lie in between, then find, create and publish it.
"""

from __future__ import annotations

import functools
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Callable, ContextManager, Iterator

from hfpatch._engine import settings
from hfpatch._engine.patch import Call, Hook, Release
from hfpatch._mechanisms.leases.claim import Claim
from hfpatch._mechanisms.leases.transform import Terms, Transform, is_reusable, publish_unleased
from hfpatch._mechanisms.workers import child
from hfpatch._patches.datasets import ARROW
from hfpatch._patches.datasets.caches import journaling, sharing
from hfpatch._patches.datasets.shards import current


@dataclass
class CachedCall:
    transform: Transform
    work: sharing.Work | None = None
    sharded: bool = False  # a `map` from 2.10, whose files `shards.py` leases
    selects: bool = False  # it has `select` write its files
    numbered: bool = False  # one of several shards, before 2.10
    probing: bool = False  # before 2.10, the rank only asks whether that shard is cached
    agreed: Terms | None = None  # in a worker, the terms that its rank has set
    bars: list[Any] = field(default_factory=list)

    @property
    def is_trivial(self) -> bool:
        return self.selects and self.work is not None and self.work.is_trivial

    def terms(self, shard: dict[str, Any], in_process: bool) -> Terms | None:
        if self.work is None or shard["cache_file_name"] is None:
            return self.agreed
        return self.work.terms(shard["new_fingerprint"], in_process)

    def for_worker(self, terms: Terms | None, claim: Claim | None) -> Callable[[], ContextManager[Any]]:
        """Continues this call in a worker. With `claim`, this process holds the shard's lease for it."""
        return functools.partial(_scope, claim.lease.token if claim else None, sharded=True, agreed=terms)

    def note_shard(self, number: int | None, began: float) -> None:
        journaling.note_shard(number, began)

    def fill_bars(self) -> None:
        """Stock does not count the shards that were cached when the call began."""
        for bar in self.bars:
            if getattr(bar, "total", None) and not bar.disable:
                bar.update(max(0, bar.total - bar.n))


def hooks(release: Release) -> list[Hook]:
    def around(method: str, *needs: str, **kind: Any) -> Hook:
        needs = ("load_from_cache_file", "keep_in_memory", *needs)
        return Hook(
            ARROW, f"Dataset.{method}", functools.partial(_run, release=release, **kind), needs, layer=1
        )

    bar = Hook(ARROW, "hf_tqdm.__init__" if release >= (2, 16) else "logging.tqdm", _note_bar)
    return [
        Hook(ARROW, "Dataset.map", journaling.record_map, ("function", "fn_kwargs"), layer=2),
        around("map", sharded=release >= (2, 10)),
        # Before 2.10 `_map_single` looks in the cache itself, as `sort` does.
        bar if release >= (2, 10) else around("_map_single", "cache_only"),
        *(around(method, selects=True) for method in ("sort", "shuffle", "train_test_split")),
        Hook(ARROW, "Dataset.select", _select, ("indices_cache_file_name",)),
        Hook("datasets.fingerprint", "update_fingerprint", _note_fingerprint, ("fingerprint",), layer=0),
        Hook(ARROW, "os.path.exists", _exists),
        Hook(ARROW, "tempfile.NamedTemporaryFile", _temporary_file, layer=0),
        Hook(ARROW, "shutil.move", _move),
        Hook(ARROW, "os.chmod", _chmod),
    ]


@contextmanager
def _scope(token: str | None = None, **kind: Any) -> Iterator[Transform]:
    outer = current.get()
    transform = Transform(settings.current(), outer.transform if outer else None, token, child.report_scratch)
    reset = current.set(CachedCall(transform, **kind))
    try:
        with transform:
            yield transform
    finally:
        current.reset(reset)


def _run(call: Call, release: Release, **kind: Any) -> Any:
    numbered, probing = call.get("rank") is not None, bool(call.get("cache_only"))
    # A spawned worker knows nothing of what its rank has seen.
    work = None if numbered and current.get() is None else sharing.Work(call.arguments(), release)
    with _scope(work=work, numbered=numbered, probing=probing, **kind) as transform:
        result = call()
    if work is not None and not numbered:
        work.finished(result, transform.parted)
    return result


def _select(call: Call) -> Any:
    """It never reads its file, so it only takes its turn to publish."""
    cached = current.get()
    if call.get("indices_cache_file_name") is None or (cached is not None and cached.selects):
        return call()
    with _scope():
        return call()


def _exists(call: Call) -> Any:
    found = _look(call)
    journaling.note_look(call.args[0], found)
    return found


def _look(call: Call) -> Any:
    cached, path = current.get(), call.args[0]
    if cached is None or path in cached.transform.temporary:
        return call()
    work = cached.work
    if cached.sharded or cached.probing or cached.is_trivial:
        return is_reusable(path)
    # Before 2.10 a worker looks again at a file that its rank has found missing. On stock it does so at
    # once, but ours may start after another rank has published there.
    if not cached.numbered and is_reusable(path):
        if work is not None:
            cached.transform.about(path)
        return True
    terms = work.terms(work.fingerprint, in_process=not cached.numbered) if work else None
    return terms is not None and cached.transform.find(path, terms)


def _note_fingerprint(call: Call) -> Any:
    fingerprint, cached = call(), current.get()
    sharing.note_fingerprint(str(call.get("fingerprint")), fingerprint)
    if cached is not None and cached.work is not None:
        cached.work.fingerprint = cached.work.fingerprint or fingerprint
    return fingerprint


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
    return (publish_unleased if cached.is_trivial else cached.transform.publish)(*call.args)


def _chmod(call: Call) -> None:
    # The file that was kept may be another user's, and ours had its mode before it was published.
    with suppress(*([PermissionError] if current.get() else [])):
        call()


def _note_bar(call: Call) -> Any:
    bar, cached = call(), current.get()
    if cached is not None and cached.sharded:
        cached.bars.append(call.args[0] if bar is None else bar)  # From 2.16 this is its `__init__`.
    return bar
