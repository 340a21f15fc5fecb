"""worker-watch: a worker that dies, raises, sticks or loses its rank is noticed and explained.

Stock hangs or says "abruptly died" with no cause, is silent about an error until all shards end,
and leaves the workers of a killed rank running.
See https://github.com/huggingface/datasets/pull/5976
"""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

from hfpatch._engine.patch import Plug
from hfpatch._mechanisms.workers.pool import Policy, Task
from hfpatch._patches.datasets.pools import environ, pool


def _watch(policy: Policy, tasks: Sequence[Task]) -> Policy:
    return replace(policy, tied=True, explains=True)


CHANGES = {"datasets": lambda release: [*pool.hooks(release), *environ.HOOKS, Plug(pool.POLICIES, _watch)]}
