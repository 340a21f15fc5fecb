"""main-first: ranks wait for the main process for as long as it makes progress, outside any collective.

Stock parks the other ranks in a barrier of the training group, so a preparation that outlasts the
group's timeout kills the job. Here they first meet in the group's key-value store. Stock's barrier
still follows, and passes at once, so the collectives that a rank runs are the same as on stock.
"""

from __future__ import annotations

import weakref
from contextlib import ExitStack, contextmanager
from typing import Any, Callable, ContextManager, Iterator

from hfpatch import _decisions
from hfpatch._engine import settings
from hfpatch._engine.call import Call
from hfpatch._engine.loading import find, is_applied
from hfpatch._host import cpus
from hfpatch._log import warn_once
from hfpatch._sharing.ranks import process_group
from hfpatch._sharing.ranks.store_barrier import StoreBarrier

# Under these the ranks meet in XLA's own rendezvous, or not at all.
_NO_BARRIER = ("NO", "TPU", "XLA", "MEGATRON_LM")


# By process group.
_barriers: weakref.WeakKeyDictionary[Any, StoreBarrier | None] = weakref.WeakKeyDictionary()


def _barrier(state: object) -> StoreBarrier | None:
    """The barrier of the current process group, or None where this patch has nothing to offer."""
    dist = process_group.distributed()
    if dist is None or getattr(getattr(state, "distributed_type", None), "value", "NO") in _NO_BARRIER:
        return None
    try:
        if dist.group.WORLD not in _barriers:
            _barriers[dist.group.WORLD] = _create(dist)
        return _barriers[dist.group.WORLD]
    except Exception as error:  # a backend whose group or store is unlike the usual ones
        _barriers[dist.group.WORLD] = None
        warn_once(f"main-first leaves this process group as it is ({error!r}).")
        return None


def _create(dist: Any) -> StoreBarrier | None:
    served = any(name in str(dist.get_backend()) for name in ("gloo", "ccl", "undefined"))
    if not served or dist.get_world_size() < 2:
        return None
    store = dist.PrefixStore("hfpatch/2", dist.distributed_c10d._get_default_store())
    return StoreBarrier(store, dist.get_rank(), dist.get_world_size(), store.timeout.total_seconds())


def announce(call: Call) -> None:
    """Say early that this rank has hfpatch, so that it is not taken for stock if it comes late."""
    call()
    _barrier(call.args[0])


def goes_first(call: Call) -> Iterator[None]:
    stock = contextmanager(call)()
    with _ordered(stock, call.get("self"), call.get("is_main"), barrier_on_error=False):
        yield


def main_process_first(call: Call) -> object:
    state: Any = getattr(call.get("self"), "distributed_state", None)
    barrier = _barrier(state)
    if barrier is None:
        return call()
    is_main = state.is_local_main_process if call.get("local", True) else state.is_main_process
    return _ordered(call(), state, is_main, barrier_on_error=True)


@contextmanager
def _ordered(
    stock: ContextManager[object], state: object, is_main: bool, barrier_on_error: bool
) -> Iterator[None]:
    """`stock` has its barrier on exit for a main process, and on entry for the others."""
    config = settings.current()
    barrier = _barrier(state)
    # The escort decides when a rank enters.
    escort = find("_sharing.ranks.ranks_help").escort if is_applied("ranks-help") else _park
    if barrier is None:
        with stock:
            yield
        return
    with ExitStack() as passing, ExitStack() as block:

        def enter() -> None:
            with barrier.passing(config.lease_seconds, is_main):
                _decisions.fired("main-first", "it kept a rank out of the group's barrier while it waited")
                block.enter_context(stock)

        if not is_main:
            with escort(barrier, enter):
                yield
            return
        block.enter_context(stock)
        passes = barrier_on_error
        try:
            working = barrier.working(config.lease_seconds, config.stall_seconds, barrier_on_error)
            with working, escort(barrier, None):
                yield
            passes = True
        finally:
            if passes:
                passing.enter_context(barrier.passing(config.lease_seconds, is_main))


@contextmanager
def _park(barrier: StoreBarrier, enter: Callable[[], None] | None) -> Iterator[None]:
    """Runs around the body of a block. Only a rank that is not the main process has to `enter`."""
    if enter is None:
        with cpus.neighbours_parked():
            yield
    else:
        enter()
        yield
