"""worker-cap: `num_proc` still decides the shards, but only the usable CPUs' worth run at once.

Stock starts `num_proc` processes, and each unpickles the function for itself. Lowering `num_proc`
instead would move batch boundaries and so change the data. The pool asks this file for the number.

A `suffix_template` without `{rank}` makes stock's workers race for one file. With cache-lock off, a shard
that starts late then takes the rows of an earlier shard.
"""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Sequence

from hfpatch._engine import settings
from hfpatch._host import cpus, processes
from hfpatch._log import warn_once
from hfpatch._pools.workers.pool import Policy, Task
from hfpatch._sharing.proofs import proof
from hfpatch._stock import uses_rank


def capped(policy: Policy, tasks: Sequence[Task]) -> Policy:
    given = {name: tasks[0].kwargs.get(name) for name in ("function", "fn_kwargs", "gen_kwargs")}
    # A fork server would be the workers' parent, in the rank's place.
    policy = replace(policy, fork_server=not proof.names_in_code(given) & {"getppid", "parent_process"})
    wanted = min(policy.workers, len(tasks))
    fixed = settings.current().max_workers
    if fixed is not None:
        if wanted > fixed:
            warn_once(
                f"running {wanted} shards {fixed} at a time, as HFPATCH_MAX_WORKERS says. "
                "The result is the same."
            )
        return replace(policy, workers=min(policy.workers, fixed))
    if (limit := settings.current().worker_limit) is not None and wanted > limit:
        source = settings.sources()["HFPATCH_WORKER_LIMIT"]
        warn_once(
            f"running at most {limit} of {wanted} shards at a time: HFPATCH_WORKER_LIMIT, from {source}."
        )
        policy = replace(policy, limit=limit)
    if not policy.fork_server:  # A late worker would see what other threads have changed since the call.
        return policy
    machine = cpus.measure()
    # Without /proc a waiting worker cannot be told from a busy one, so a cap could be slower than stock.
    if wanted <= machine.share or uses_rank(tasks[0].kwargs) or not processes.runnable_threads(os.getpid()):
        return policy
    policy = replace(policy, machine=machine)
    if limit is not None and limit <= machine.share:
        return policy
    ranks = f" for {machine.ranks} ranks" if machine.ranks > 1 else ""
    warn_once(
        f"running {wanted} shards {machine.share} at a time ({machine.usable} usable CPUs{ranks}), more if "
        "CPUs sit idle. The result is the same. Set HFPATCH_MAX_WORKERS to choose the number."
    )
    return policy
