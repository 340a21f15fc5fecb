"""main-first: ranks wait for the main process for as long as it needs, outside any collective.

Stock parks the other ranks in a barrier of the training group, so a preparation that outlasts the
group's timeout kills the job. Here they first meet in the group's key-value store. Stock's barrier
still follows, and passes at once, so the collectives that a rank runs are the same as on stock.
"""

from __future__ import annotations

import itertools
import os
import sys
import weakref
from contextlib import contextmanager, suppress
from typing import Any, ContextManager, Iterator

from hfpatch._engine import settings
from hfpatch._engine.patch import Call, Hook, Release
from hfpatch._log import log
from hfpatch._mechanisms.ranks.store_barrier import MainFailed, StoreBarrier

# Under these the ranks meet in XLA's own rendezvous, or not at all.
_NO_BARRIER = ("NO", "TPU", "XLA", "MEGATRON_LM")


def _accelerate(release: Release) -> list[Hook]:
    return [
        Hook("accelerate.state", "PartialState.__init__", _announce),
        Hook("accelerate.state", "PartialState._goes_first", _goes_first, ("is_main",)),
    ]


def _transformers(release: Release) -> list[Hook]:
    return [
        Hook(
            "transformers.training_args",
            "TrainingArguments.main_process_first",
            _main_process_first,
            ("local",),
        )
    ]


CHANGES = {"accelerate": _accelerate, "transformers.training_args": _transformers}

_barriers: weakref.WeakKeyDictionary[Any, StoreBarrier | None] = (
    weakref.WeakKeyDictionary()
)  # by process group
_groups = itertools.count()


def _barrier(state: Any) -> StoreBarrier | None:
    """The barrier of the current process group, or None where this patch has nothing to offer."""
    dist = sys.modules.get("torch.distributed")
    if dist is None or not dist.is_available() or not dist.is_initialized():
        return None
    if getattr(getattr(state, "distributed_type", None), "value", "NO") in _NO_BARRIER:
        return None
    try:
        if dist.group.WORLD not in _barriers:
            _barriers[dist.group.WORLD] = _create(dist)
        return _barriers[dist.group.WORLD]
    except Exception as error:  # a backend whose group or store is unlike the usual ones
        log.info("main-first leaves this process group as it is: %r", error)
        return None


def _create(dist: Any) -> StoreBarrier | None:
    served = any(name in str(dist.get_backend()) for name in ("gloo", "ccl", "undefined"))
    if not served or dist.get_world_size() < 2:
        return None
    # torchrun's store outlives both a restart of the ranks and a new group in the same ones.
    prefix = f"hfpatch/1/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{next(_groups)}"
    store = dist.PrefixStore(prefix, dist.distributed_c10d._get_default_store())
    return StoreBarrier(store, dist.get_rank(), dist.get_world_size(), store.timeout.total_seconds())


def _announce(call: Call) -> None:
    """Say early that this rank has hfpatch, so that it is not taken for stock if it comes late."""
    call()
    _barrier(call.args[0])


def _goes_first(call: Call) -> Iterator[None]:
    stock = contextmanager(call)()
    with _ordered(stock, _barrier(call.get("self")), call.get("is_main"), barrier_on_error=False):
        yield


def _main_process_first(call: Call) -> Any:
    state: Any = getattr(call.get("self"), "distributed_state", None)
    barrier = _barrier(state)
    if barrier is None:
        return call()
    is_main = state.is_local_main_process if call.get("local", True) else state.is_main_process
    return _ordered(call(), barrier, is_main, barrier_on_error=True)


@contextmanager
def _ordered(
    stock: ContextManager[Any], barrier: StoreBarrier | None, is_main: bool, barrier_on_error: bool
) -> Iterator[None]:
    """`stock` has its barrier on exit for a main process, and on entry for the others."""
    silence = settings.current().lease_seconds
    if barrier is not None and is_main:
        with stock:
            with barrier.working(silence):
                yield
            barrier.wait(silence)
        return
    try:
        if barrier is not None:
            barrier.wait(silence)
    except MainFailed as failure:
        if barrier_on_error and failure.raised:  # It is in stock's barrier now, and must be let out.
            with suppress(Exception), stock:
                pass
        raise
    with stock:
        yield
