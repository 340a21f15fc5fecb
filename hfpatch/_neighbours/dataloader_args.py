"""dataloader-args: at ``num_workers=0``, the arguments that need workers are ignored, not refused.

So one config file serves both a debugging run and a real one. It also warns of too many workers.
"""

from __future__ import annotations

import inspect

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._engine.loading import is_applied
from hfpatch._host import cpus
from hfpatch._log import warn_once

_NEED_WORKERS = ("prefetch_factor", "persistent_workers", "multiprocessing_context", "timeout")


def make_loader(call: Call) -> None:
    workers = call.get("num_workers", 0)
    if workers == 0:
        parameters = inspect.signature(call.function).parameters
        for name in _NEED_WORKERS:
            value = call.get(name)
            # A negative number is still an error.
            if name in call.arguments() and not (isinstance(value, (int, float)) and value < 0):
                if value not in (None, parameters[name].default):
                    _decisions.fired("dataloader-args", "it dropped an argument that needs workers")
                call.set(name, parameters[name].default)
    elif isinstance(workers, int) and not is_applied("dataloader-cap", "torch"):
        share = cpus.measure().share
        if workers > max(2 * share, share + 2):
            warn_once(
                f"a DataLoader has num_workers={workers}, but this rank has {share} usable CPUs. Set "
                f"num_workers={share}, or HFPATCH_ENABLE=dataloader-cap; either can change the sample order."
            )
    call()
