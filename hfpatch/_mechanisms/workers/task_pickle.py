"""Pickles a job's tasks, without repeating what they have in common."""

from __future__ import annotations

import io
import os
import random
import sys
import threading
import types
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Callable, Iterator, Sequence

from hfpatch._mechanisms.workers.codec import Codec, packing


@dataclass(frozen=True)
class Task:
    function: Callable[..., Any]
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    name: str | None = None  # for messages


@dataclass
class SharedPickle:
    """The pickle of what tasks share."""

    data: bytes = b""
    inherited: dict[int, Any] = field(default_factory=dict)  # the objects left out of it, by id
    referred: set[int] = field(default_factory=set)  # the memo entries that the tasks' own pickles use

    def inherit(self, value: Any) -> int | None:
        """Leave out a large table of plain values, such as a vocabulary. A fork has its own copy of it."""
        if type(value) not in (list, dict) or len(value) < 1000:
            return None
        if id(value) not in self.inherited:
            if not _is_plain(value) or (type(value) is dict and not _is_plain(value.values())):
                return None
            self.inherited[id(value)] = value
        return id(value)


def _is_plain(values: Any) -> bool:
    kinds = set(map(type, values))
    if tuple in kinds:
        kinds.remove(tuple)
        kinds.update(type(member) for value in values if type(value) is tuple for member in value)
    return kinds <= {str, int, float, bool, type(None)}


def pack(tasks: Sequence[Task], codec: Codec, fork_each: bool) -> list[tuple[SharedPickle, bytes]]:
    """Pickle each task in two parts, such that objects keep their identity across the two."""
    first = tasks[0]
    shared = [value for key, value in first.kwargs.items() if all(t.kwargs.get(key) is value for t in tasks)]

    def refer(value: Any) -> int | None:
        if id(value) in common.inherited:
            return id(value)
        if id(value) not in memo or type(value) is str:
            return None
        number: int = memo[id(value)][0]
        common.referred.add(number)
        return number

    packed = []
    reusable = False
    token = packing.set(True)
    try:
        for task in tasks:
            if not reusable:
                common, before, stream = SharedPickle(), _resources(), io.BytesIO()
                opening = codec.pickler(stream, common.inherit if fork_each else None)
                opening.dump((first.function, shared))
                common.data, memo = stream.getvalue(), opening.memo.copy()
                # Pickling a connection duplicates its descriptor, and only one unpickling can claim it.
                reusable = _resources() <= before
            stream = io.BytesIO()
            codec.pickler(stream, refer).dump((task.function, task.args, task.kwargs))
            packed.append((common, stream.getvalue()))
    finally:
        packing.reset(token)
    return packed


class Unpickled:
    """A task whose common part is unpickled. `finish` unpickles the rest, once."""

    def __init__(self, common: SharedPickle, codec: Codec) -> None:
        unpickler = codec.unpickler(common.data, common.inherited)
        unpickler.load()
        memo = unpickler.memo.copy()
        self._codec = codec
        self._known = {**common.inherited, **{number: memo[number] for number in common.referred}}
        # A fork that is about to exit keeps these, since freeing them would first copy their pages.
        self._kept = [value for value in memo.values() if _is_native_data(value)]

    def finish(self, own: bytes) -> Task:
        try:
            return Task(*self._codec.unpickler(own, self._known).load())
        finally:
            self._known.clear()  # The task alone owns the function now, so its end runs the finalizers.


def _is_native_data(value: Any) -> bool:
    """Whether an extension module built this from its pickled state, and it has no finalizer."""
    native = isinstance(getattr(type(value), "__setstate__", None), types.MethodDescriptorType)
    return native and not hasattr(type(value), "__del__") and not getattr(value, "__dict__", None)


def open_for_forks(common: SharedPickle, codec: Codec) -> Unpickled | None:
    """Unpickle `common`, unless forks of the result would differ from fresh unpicklings of it."""
    if not os.path.isdir("/proc/self/fd"):
        return None
    before = _resources()
    with _personal_calls() as calls:
        unpickled = Unpickled(common, codec)
    return unpickled if not calls and _resources() <= before else None


def _resources() -> set[str]:
    """This process's threads and open descriptors."""
    found = {f"thread {thread.ident}" for thread in threading.enumerate()}
    with suppress(OSError):
        found.update(f"task {task}" for task in os.listdir("/proc/self/task"))
        found.update(
            f"fd {fd}" for fd in os.listdir("/proc/self/fd") if os.path.lexists(f"/proc/self/fd/{fd}")
        )
    return found


@contextmanager
def _personal_calls() -> Iterator[list[str]]:
    """Collect calls whose effect belongs to one process: its pid, its children, its randomness."""
    calls: list[str] = []

    def watch(frame: Any, event: str, function: Any) -> None:
        if event == "c_call" and (
            function.__name__ in ("getpid", "urandom", "getrandom", "fork", "fork_exec", "posix_spawn")
            or isinstance(getattr(function, "__self__", None), random.Random)
        ):
            calls.append(function.__name__)

    sys.setprofile(watch)
    try:
        yield calls
    finally:
        sys.setprofile(None)
