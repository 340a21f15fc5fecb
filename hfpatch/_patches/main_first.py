"""main-first: ranks wait for the main process for as long as it needs, outside any collective.

Stock parks the other ranks in a barrier of the training group, so a preparation that outlasts the
group's timeout kills the job. Here they first meet in the group's key-value store. Stock's barrier
still follows, and passes at once, so the collectives that a rank runs are the same as on stock.
"""

from __future__ import annotations

import os
import sys
import weakref
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, ContextManager, Iterator

from hfpatch._engine import settings
from hfpatch._engine.patch import Call, Hook, Patch, Release, Target
from hfpatch._mechanisms.meeting import MainFailed, Meeting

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


PATCH = Patch(
    name="main-first",
    cures="collective timeouts while the main process prepares data",
    targets=(
        Target("accelerate", "accelerate", (0, 20), 1, _accelerate),
        Target("transformers", "transformers.training_args", (4, 30), 5, _transformers),
    ),
)

_meetings: weakref.WeakKeyDictionary[Any, Meeting] = weakref.WeakKeyDictionary()  # by process group
_groups_seen = 0


def _meeting(state: Any) -> Meeting | None:
    """The meeting of the current process group, or None where this patch has nothing to offer."""
    global _groups_seen
    dist = sys.modules.get("torch.distributed")
    if dist is None or not dist.is_available() or not dist.is_initialized() or dist.get_world_size() < 2:
        return None
    kind = getattr(getattr(state, "distributed_type", None), "value", "NO")
    if kind in _NO_BARRIER or not any(
        name in str(dist.get_backend()) for name in ("gloo", "ccl", "undefined")
    ):
        return None
    group = dist.group.WORLD
    if group not in _meetings:
        _groups_seen += 1
        # torchrun's store outlives both a restart of the ranks and a new group in the same ones.
        prefix = f"hfpatch/1/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{_groups_seen}"
        store = dist.PrefixStore(prefix, dist.distributed_c10d._get_default_store())
        _meetings[group] = Meeting(
            store, dist.get_rank(), dist.get_world_size(), store.timeout.total_seconds()
        )
    return _meetings[group]


def _announce(call: Call) -> None:
    """Say early that this rank has hfpatch, so that it is not taken for stock if it comes late."""
    call()
    with suppress(Exception):
        _meeting(call.args[0])


def _goes_first(call: Call) -> Iterator[None]:
    stock = contextmanager(call)()
    with _ordered(stock, _meeting(call.get("self")), call.get("is_main"), barrier_on_error=False):
        yield


def _main_process_first(call: Call) -> Any:
    state: Any = getattr(call.get("self"), "distributed_state", None)
    meeting = _meeting(state)
    if meeting is None:
        return call()
    is_main = state.is_local_main_process if call.get("local", True) else state.is_main_process
    return _ordered(call(), meeting, is_main, barrier_on_error=True)


@contextmanager
def _ordered(
    stock: ContextManager[Any], meeting: Meeting | None, is_main: bool, barrier_on_error: bool
) -> Iterator[None]:
    """`stock` has its barrier on exit for a main process, and on entry for the others."""
    silence = settings.current().lease_seconds
    if meeting is not None and is_main:
        with stock:
            with meeting.working(silence):
                yield
            meeting.meet(silence)
        return
    with ExitStack() as stack:
        try:
            if meeting is not None:
                meeting.meet(silence)
        except MainFailed as failure:
            if barrier_on_error and failure.raised:  # It is in stock's barrier now, and must be let out.
                with suppress(Exception), stock:
                    pass
            raise
        stack.enter_context(stock)
        yield
