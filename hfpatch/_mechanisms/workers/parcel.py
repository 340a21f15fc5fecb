"""Pickles a job's tasks, without repeating what they have in common."""

from __future__ import annotations

import io
import mmap
import os
import pickle
import random
import sys
import threading
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Callable, Iterator, Sequence, Tuple

packing: ContextVar[bool] = ContextVar("packing", default=False)

_SMALL_BUFFER = 256  # bytes; cheaper to copy than to name
_ALIGNMENT = 64  # what Arrow's own allocations have

# Where a buffer starts, its size, and whether it is mutable, which shows in its fingerprint.
_Place = Tuple[int, int, bool]


@dataclass(frozen=True)
class Task:
    function: Callable[..., Any]
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)


class Codec:
    """The pool's own pickling, except that Arrow buffers travel by reference.

    A pickled slice of an in-memory table carries the whole table's buffers. A forked worker has
    those already. For other workers each is written once to a memory file that they all map.
    """

    def __init__(self, pickler: type[Any], inherited: bool) -> None:
        self._pickler = pickler
        self._inherited = inherited
        self._names: dict[_Place, _Place] = {}  # a buffer's address -> its offset in the memory file
        self._buffers: dict[_Place, Any] = {}
        self._end = 0
        self._file: io.BufferedWriter | None = None
        self._path = ""
        self._mapped: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Codec, (self._pickler, False), {"_path": self._path}

    def pickler(self, stream: io.BytesIO) -> Any:
        name = self._name

        class Pickler(self._pickler):  # type: ignore[name-defined,misc]
            def persistent_id(self, value: Any) -> Any:
                kind = type(value)
                return name(value) if kind.__name__ == "Buffer" and kind.__module__ == "pyarrow.lib" else None

        return Pickler(stream)

    def unpickler(self, stream: io.BytesIO) -> Any:
        fetch = self._fetch
        uses_dill = any(base.__module__.startswith("dill") for base in self._pickler.__mro__)

        class Unpickler((sys.modules["dill"] if uses_dill else pickle).Unpickler):  # type: ignore[misc]
            def persistent_load(self, name: Any) -> Any:
                return fetch(name)

        return Unpickler(stream)

    def dumps(self, value: Any) -> bytes:
        stream = io.BytesIO()
        self.pickler(stream).dump(value)
        return stream.getvalue()

    def loads(self, data: bytes) -> Any:
        return self.unpickler(io.BytesIO(data)).load()

    def close(self) -> None:
        self._buffers.clear()
        if self._file is not None:
            self._file.close()

    def _name(self, buffer: Any) -> _Place | None:
        known = self._names.get((buffer.address, buffer.size, buffer.is_mutable))
        if known is not None or not packing.get() or buffer.size < _SMALL_BUFFER:
            return known
        name = (self._end, buffer.size, buffer.is_mutable)
        if not self._inherited:
            if self._file is None:
                try:
                    self._file = os.fdopen(os.memfd_create("hfpatch"), "wb")
                except (AttributeError, OSError):
                    return None
                self._path = f"/proc/{os.getpid()}/fd/{self._file.fileno()}"
            if not os.path.exists(self._path):
                return None
            self._file.seek(self._end)
            self._file.write(buffer)
            self._file.flush()
        self._end += buffer.size + -buffer.size % _ALIGNMENT
        return self._remember(name, buffer)

    def _fetch(self, name: _Place) -> Any:
        if name not in self._buffers:
            import pyarrow

            if self._mapped is None:
                with open(self._path, "rb") as file:
                    self._mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
            offset, size, mutable = name
            view = self._mapped[offset : offset + size]
            self._remember(name, pyarrow.py_buffer(view if mutable else view.toreadonly()))
        return self._buffers[name]

    def _remember(self, name: _Place, buffer: Any) -> _Place:
        self._buffers[name] = buffer  # Kept alive, so that its address cannot come to mean another.
        self._names[buffer.address, buffer.size, buffer.is_mutable] = name
        return name


def pack(tasks: Sequence[Task], codec: Codec) -> list[tuple[bytes, bytes]]:
    """Pickle each task in two parts: the objects that all tasks share, and the rest.

    The second part continues the first one's memo, so objects keep their identity across the two.
    """
    first = tasks[0]
    shared = [value for key, value in first.kwargs.items() if all(t.kwargs.get(key) is value for t in tasks)]
    packed = []
    reusable = False
    token = packing.set(True)
    try:
        for task in tasks:
            if not reusable:
                before = _resources()
                common = io.BytesIO()
                opening = codec.pickler(common)
                opening.dump((first.function, shared))
                common_bytes = common.getvalue()
                # Pickling a connection duplicates its descriptor, and only one unpickling can claim it.
                reusable = _resources() <= before
            own = io.BytesIO()
            pickler = codec.pickler(own)
            pickler.memo = dict(opening.memo) if isinstance(opening.memo, dict) else opening.memo
            pickler.dump((task.function, task.args, task.kwargs))
            packed.append((common_bytes, own.getvalue()))
    finally:
        packing.reset(token)
    return packed


class Opened:
    """A task whose common part is unpickled. `finish` unpickles the rest, once."""

    def __init__(self, common: bytes, codec: Codec) -> None:
        self._stream = io.BytesIO(common)
        self._unpickler = codec.unpickler(self._stream)
        self._unpickler.load()

    def finish(self, own: bytes) -> Task:
        self._stream.__init__(own)  # type: ignore[misc]
        unpickler, self._unpickler = self._unpickler, None
        return Task(*unpickler.load())


def open_for_forks(common: bytes, codec: Codec) -> Opened | None:
    """Unpickle `common`, unless forks of the result would differ from fresh unpicklings of it."""
    if not os.path.isdir("/proc/self/fd"):
        return None
    before = _resources()
    with _personal_calls() as calls:
        opened = Opened(common, codec)
    return opened if not calls and _resources() <= before else None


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
