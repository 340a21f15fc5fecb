"""Pickles a batch's tasks, without repeating what they have in common."""

from __future__ import annotations

import enum
import io
import types
from dataclasses import dataclass, field
from typing import Any, Callable, Sequence

from hfpatch._pools.workers.codec import Codec, packing

_PROTOCOL = (
    "__reduce__",
    "__reduce_ex__",
    "__getstate__",
    "__setstate__",
    "__getnewargs__",
    "__getnewargs_ex__",
    "__new__",
)
_STANDARD = frozenset(
    [
        "builtins",
        "abc",
        "_abc",
        "collections",
        "dataclasses",
        "datetime",
        "decimal",
        "enum",
        "fractions",
        "functools",
        "logging",
        "operator",
        "pathlib",
        "random",
        "re",
        "types",
        "typing",
    ]
)


@dataclass(frozen=True)
class Task:
    function: Callable[..., Any]
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    name: str | None = None  # for messages
    heavy: bool = False  # it starts before the others


@dataclass
class SharedPickle:
    """The pickle of what tasks share."""

    data: bytes = b""
    inherited: dict[int, Any] = field(default_factory=dict)  # the objects left out of it, by id
    referred: set[int] = field(default_factory=set)  # the memo entries that the tasks' own pickles use
    repeatable: bool = False  # pickling and unpickling it once is known to equal doing so for each task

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


def pack(
    tasks: Sequence[Task], codec: Codec, fork_each: bool, trusted: frozenset[str]
) -> list[tuple[SharedPickle, bytes]]:
    """Pickle each task in two parts, such that objects keep their identity across the two."""
    first = tasks[0]
    shared = [value for key, value in first.kwargs.items() if all(t.kwargs.get(key) is value for t in tasks)]

    def refer(value: object) -> int | None:
        if id(value) in common.inherited:
            return id(value)
        if id(value) not in memo or type(value) is str:
            return None
        number: int = memo[id(value)][0]
        common.referred.add(number)
        return number

    def note(value: object) -> int | None:
        kinds.add(type(value))
        return common.inherit(value) if fork_each else None

    packed: list[tuple[SharedPickle, bytes]] = []
    kinds: set[type] = set()
    token = packing.set(True)
    try:
        for task in tasks:
            if not packed or not packed[-1][0].repeatable:
                common = SharedPickle()
                stream = io.BytesIO()
                opening = codec.pickler(stream, note)
                opening.dump((first.function, shared))
                common.data = stream.getvalue()
                memo = opening.memo.copy()
                if not packed:
                    common.repeatable = all(_is_inert(kind, codec, trusted) for kind in kinds)
                elif common.data == packed[-1][0].data:
                    common.data = packed[-1][0].data  # Or there would be a copy for each task.
            stream = io.BytesIO()
            codec.pickler(stream, refer).dump((task.function, task.args, task.kwargs))
            packed.append((common, stream.getvalue()))
    finally:
        packing.reset(token)
    return packed


def _is_inert(kind: type, codec: Codec, trusted: frozenset[str]) -> bool:
    """Whether pickling and unpickling this type run only code that is known to copy state and no more."""

    def is_known(kind: type) -> bool:
        return str(kind.__module__).partition(".")[0] in trusted | _STANDARD

    if is_known(kind) or issubclass(kind, enum.Enum):
        return True
    owners = [next((base for base in kind.__mro__ if name in vars(base)), object) for name in _PROTOCOL]
    # A reduction other than `object`'s calls the class, and so its own `__init__`.
    return owners[:2] == [object, object] and kind not in codec.reducers and all(map(is_known, owners))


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


def _is_native_data(value: object) -> bool:
    """Whether an extension module built this from its pickled state, and it has no finalizer."""
    native = isinstance(getattr(type(value), "__setstate__", None), types.MethodDescriptorType)
    return native and not hasattr(type(value), "__del__") and not getattr(value, "__dict__", None)
