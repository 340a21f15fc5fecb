"""worker-watch: a worker that dies, raises, sticks or loses its rank is noticed and explained.

Stock hangs or says "abruptly died" with no cause, is silent about an error until all shards end,
and leaves the workers of a killed rank running. A map with no workers that sticks gets the same report.
See https://github.com/huggingface/datasets/pull/5976
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Iterable, Iterator, Sequence

from hfpatch._engine import settings
from hfpatch._engine.patch import Plug
from hfpatch._mechanisms.workers import watchdog
from hfpatch._mechanisms.workers.pool import Policy, Task
from hfpatch._patches.datasets import shards
from hfpatch._patches.datasets.pools import environ, pool


def _watch(policy: Policy, tasks: Sequence[Task]) -> Policy:
    return replace(policy, tied=True, explains=True)


def _watch_shard(steps: Iterable[Any]) -> Iterator[Any]:
    return watchdog.watched(steps, settings.current().stall_seconds)


CHANGES = {
    "datasets": lambda release: [
        *pool.hooks(release),
        *environ.HOOKS,
        Plug(pool.POLICIES, _watch),
        Plug(shards.WATCHERS, _watch_shard),
    ]
}
