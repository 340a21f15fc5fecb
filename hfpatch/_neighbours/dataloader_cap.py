"""dataloader-cap: lowers ``num_workers`` to this rank's usable CPUs.

Opt-in, because the number of workers decides each worker's random seed and its part of an
iterable dataset, and so can change the samples.
"""

from __future__ import annotations

from hfpatch import _decisions
from hfpatch._engine import settings
from hfpatch._engine.call import Call
from hfpatch._host import cpus
from hfpatch._log import warn_once


def make_loader(call: Call) -> None:
    workers = call.get("num_workers", 0)
    # Its checkpoints hold one state per worker, so they would not resume with another number.
    stateful = any(kind.__name__ == "StatefulDataLoader" for kind in type(call.args[0]).__mro__)
    if isinstance(workers, int) and workers > 1 and not stateful:
        config = settings.current()
        cap = config.max_workers or min(cpus.measure().share, config.worker_limit or workers)
        if workers > cap:
            warn_once(
                f"running a DataLoader with {cap} workers instead of {workers}. "
                "Set HFPATCH_MAX_WORKERS to choose the number."
            )
            _decisions.fired("dataloader-cap", "it lowered num_workers")
            call.set("num_workers", cap)
    call()
