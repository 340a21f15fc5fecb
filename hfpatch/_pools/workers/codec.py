"""The pickling between a process and its workers, which passes bulk data by reference."""

from __future__ import annotations

import io
import mmap
import os
import pickle
import sys
from contextvars import ContextVar
from typing import Any, Callable, Mapping, Tuple

from hfpatch._host import libc

packing: ContextVar[bool] = ContextVar("packing", default=False)

_SMALL_BUFFER = 256  # bytes; cheaper to copy than to name
_CLOSE_ON_EXEC = 1  # MFD_CLOEXEC
_ALIGNMENT = 64  # what Arrow's own allocations have

# Where a buffer starts, its size, and whether it is mutable, which shows in its fingerprint.
_Place = Tuple[int, int, bool]


class Codec:
    """The pool's own pickling, except that Arrow buffers travel by reference.

    A pickled slice of an in-memory table carries the whole table's buffers. A forked worker has
    those already. For other workers each is written once to a memory file that they all map.
    """

    def __init__(self, pickler: type[Any], inherited: bool) -> None:
        uses_dill = any(base.__module__.startswith("dill") for base in pickler.__mro__)

        # Only the garbage collector frees a class, so what holds the job's objects is set on the instances.
        class Pickler(pickler):  # type: ignore[misc]
            def persistent_id(self, value: object) -> object:
                kind = type(value)
                if kind.__name__ == "Buffer" and kind.__module__ == "pyarrow.lib":
                    return self.name_buffer(value)
                return self.refer and self.refer(value)

        class Unpickler((sys.modules["dill"] if uses_dill else pickle).Unpickler):  # type: ignore[misc]
            def persistent_load(self, name: object) -> object:
                return self.fetch(name)

        self.reducers = pickler(io.BytesIO()).dispatch_table  # the types that have a pickling registered
        self._pickler, self._unpickler = Pickler, Unpickler
        self._pools_pickler = pickler
        self._inherited = inherited
        self._names: dict[_Place, _Place] = {}  # a buffer's address -> its offset in the memory file
        self._buffers: dict[_Place, Any] = {}
        self._end = 0
        self._file: io.BufferedWriter | None = None
        self._path = ""
        self._mapped: Any = None

    def __reduce__(self) -> tuple[object, ...]:
        return Codec, (self._pools_pickler, False), {"_path": self._path}

    def pickler(self, stream: io.BytesIO, refer: Callable[[Any], int | None] | None = None) -> Any:
        """`refer` gives the number by which the unpickler's `known` has an object, if it does."""
        pickler = self._pickler(stream)
        pickler.name_buffer, pickler.refer = self._name, refer
        return pickler

    def unpickler(self, data: bytes, known: Mapping[int, object]) -> Any:
        unpickler = self._unpickler(io.BytesIO(data))
        unpickler.fetch = lambda name: known[name] if isinstance(name, int) else self._fetch(name)
        return unpickler

    def dumps(self, value: object) -> bytes:
        stream = io.BytesIO()
        self.pickler(stream).dump(value)
        return stream.getvalue()

    def loads(self, data: bytes) -> Any:
        return self.unpickler(data, {}).load()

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
                descriptor = libc.call("memfd_create", b"hfpatch", _CLOSE_ON_EXEC)  # conda's `os` lacks it.
                if descriptor is None or descriptor < 0:
                    return None
                self._file = os.fdopen(descriptor, "wb")
                self._path = f"/proc/{os.getpid()}/fd/{self._file.fileno()}"
            if not os.path.exists(self._path):
                return None
            self._file.seek(self._end)
            self._file.write(buffer)
            self._file.flush()
        self._end += buffer.size + -buffer.size % _ALIGNMENT
        return self._remember(name, buffer)

    def _fetch(self, name: _Place) -> object:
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
