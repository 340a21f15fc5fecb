"""The object that carries one call of `map`, or of another cached transform, through stock's frames."""

from __future__ import annotations

from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Iterator, Protocol

from hfpatch._caches.sharing import Sharing
from hfpatch._engine.loading import is_applied
from hfpatch._sharing.leases.cache_file import CacheFile


class ProgressBar(Protocol):
    n: int
    total: int | None
    disable: bool

    def update(self, n: int) -> object: ...


class OtherCache(Exception):
    """For any-num-proc, this leaves stock's `map`, which is then called again with this `num_proc`."""

    def __init__(self, num_proc: int) -> None:
        self.num_proc = num_proc


@dataclass
class TransformCall:
    method: str  # of `Dataset`, or "shard" for the part of a `map` that a worker runs
    arguments: dict[str, Any]  # by name, with the dataset as "self"

    # cache-lock
    sharing: Sharing | None = None
    target: str | None = None  # the path of the file that this process is at
    file: CacheFile | None = None  # that file, once it is known to be missing
    shard: dict[str, Any] | None = None  # before 2.10, the arguments of the shard that stock is at
    bar: ProgressBar | None = None  # stock's, which counts the rows
    # the journal
    looks: dict[str, bool] = field(default_factory=dict)  # whether each file was there when first asked for
    spans: list[tuple[int, float, float]] = field(default_factory=list)  # each shard's number, start and end
    # any-num-proc
    may_change_num_proc: bool = False
    # worker-watch
    has_borrowed_environ: bool = False


current: ContextVar[TransformCall | None] = ContextVar("current", default=None)  # this thread's innermost


@contextmanager
def inside(call: TransformCall | None) -> Iterator[None]:
    token = current.set(call)
    try:
        yield
    finally:
        current.reset(token)


def follows_maps() -> bool:
    """Whether a patch is applied that looks at the cache files of a `map`."""
    return is_applied("cache-lock") or is_applied("stable-fingerprint")
