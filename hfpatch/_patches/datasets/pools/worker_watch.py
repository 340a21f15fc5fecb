"""worker-watch: a worker that dies, raises, sticks or loses its rank is noticed and explained.

Stock hangs or says "abruptly died" with no cause, is silent about an error until all shards end,
and leaves the workers of a killed rank running. A map with no workers that sticks gets the same report.
See https://github.com/huggingface/datasets/pull/5976
"""

from __future__ import annotations

from typing import Iterable, Iterator, TypeVar

from hfpatch._engine import settings
from hfpatch._mechanisms.workers import child, watchdog
from hfpatch._patches.datasets import MAP, SHARDS, environ
from hfpatch._patches.datasets.pools import pool

T = TypeVar("T")


def watched(steps: Iterable[T]) -> Iterator[T]:
    """The steps of a shard. Those in a worker are watched by its rank."""
    return iter(steps) if child.in_worker() else watchdog.watched(steps, settings.current().stall_seconds)


CHANGES = {"datasets": lambda release: [*pool.hooks(release), MAP, SHARDS, environ.HOOK]}
