"""Reads an object's state without running its code: no property, `__getattr__`, `__hash__` or `__iter__`.

So this module uses the descriptors of Python's own types, knows a class by its id, and never calls
`isinstance`, which asks the object for its `__class__`.
"""

from __future__ import annotations

import collections
import functools
import gc
import operator
import struct
import sys
import types
from dataclasses import dataclass
from typing import Any, Callable, Mapping, Sequence

ATOMS = frozenset(map(id, (type(None), bool, int, float, complex, str, bytes, type(...))))
CONTAINERS = (dict, list, tuple, set, frozenset, collections.deque)
MISSING = object()

# Python's notes on a class, which running code does not use.
BOOKKEEPING = frozenset(
    """__abstractmethods__ __annotate__ __annotate_func__ __annotations__ __annotations_cache__
    __classdictcell__ __dataclass_fields__ __dataclass_params__ __dict__ __doc__ __firstlineno__
    __init_subclass__ __module__ __orig_bases__ __parameters__ __replace__ __slotnames__
    __static_attributes__ __weakref__ _abc_impl _generate_next_value_ _member_type_ _new_member_
    _value_repr_""".split()
)

_PLAIN = ATOMS | frozenset(map(id, (dict, list, tuple)))
_PLAIN_DEPTH = 12
_PLAIN_SIZE = 2**20  # members and characters, each counted as often as it is held

# The native types whose whole state is their members, their slots and their `__dict__`.
_TRANSPARENT = frozenset(
    map(
        id,
        (
            *(object, int, float, str, bytes, range, slice, *CONTAINERS),
            *(collections.OrderedDict, collections.defaultdict, types.SimpleNamespace),
            *(functools.partial, types.MethodType, property, staticmethod, classmethod),
        ),
    )
)
_POINTER = struct.calcsize("P")
_MANAGED_DICT = 1 << 4  # From Python 3.11, this flag of a type says that its size leaves `__dict__` out.
_HEAP_TYPE = 1 << 9
_NO_STATE = ("__weakref__", "__doc__", "offset__")  # The last are notes of native types to Python.
_FIELDS = (types.MemberDescriptorType, types.GetSetDescriptorType)


def _of_class(kind: type, name: str) -> Any:
    """An attribute of a class, read directly, since `getattr` would ask the metaclass."""
    return type.__dict__[name].__get__(kind)


def class_attributes(kind: type) -> Mapping[str, object]:
    attributes: Mapping[str, object] = _of_class(kind, "__dict__")
    return attributes


def lineage(kind: type) -> tuple[type, ...]:
    classes: tuple[type, ...] = _of_class(kind, "__mro__")
    return classes


def class_name(kind: type) -> tuple[str, str]:
    """The module and the qualified name of a class."""
    try:
        module = _of_class(kind, "__module__")
    except AttributeError:  # Some native types have none.
        module = None
    return module if type(module) is str else "", _of_class(kind, "__qualname__")


def is_one_of(value: object, *others: object) -> bool:
    """`in` would ask a metaclass whether two classes are equal."""
    return id(value) in map(id, others)


def package(kind: type) -> str:
    return class_name(kind)[0].partition(".")[0]


def inherited(kind: type, name: str) -> object:
    """What the first class in the lineage of `kind` that has `name` holds there, or `MISSING`."""
    return next((held[name] for held in map(class_attributes, lineage(kind)) if name in held), MISSING)


def is_plain(
    members: Sequence[object], spend: Callable[[float], None] | None = None, mutable: list[int] | None = None
) -> bool:
    """Whether these are atoms, or lists, tuples and dicts of such. Native code looks at each level.

    With `spend`, each level is paid for before it is listed, and members that hold very much are not plain.
    The id of each list and dict is added to `mutable`.
    """
    size = 0
    for _ in range(_PLAIN_DEPTH):
        kinds = set(map(id, map(type, members)))
        if not kinds <= _PLAIN:
            return False
        if spend is not None:
            spend(len(members) * 0.15)
            if (size := size + sum(map(operator.length_hint, members))) > _PLAIN_SIZE:
                return False
        if kinds <= ATOMS:
            return True
        if mutable is not None and spend is not None:
            found = [id(each) for each in members if type(each) is list or type(each) is dict]
            spend(len(found) * 0.5)
            mutable += found
        members = gc.get_referents(*members)
    return False


def contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has no value yet.
        return MISSING


def namespace(module: types.ModuleType) -> dict[str, object]:
    """`vars` would load a lazy module."""
    found: dict[str, object] = vars(types.ModuleType)["__dict__"].__get__(module)
    return found


def of_module(module: str, name: str) -> object:
    """None if the module is not loaded, or has no such name."""
    return namespace(sys.modules[module]).get(name) if module in sys.modules else None


@dataclass(frozen=True)
class Layout:
    """Where the instances of a class keep their state."""

    base: Any  # the native type that the class is built on
    slots: tuple[tuple[str, types.MemberDescriptorType], ...]
    dictionary: Any  # the descriptor of `__dict__`, if there is one
    complete: bool  # native code keeps no state besides

    def attributes(self, value: object) -> dict[str, object]:
        found = dict.copy(self._existing_dictionary(value) or {})
        for name, slot in self.slots:
            try:
                found[name] = slot.__get__(value)
            except AttributeError:  # It has not been set.
                continue
        return found

    def _existing_dictionary(self, value: object) -> Any:
        """Asking for a `__dict__` makes one, which would show in the pickle of some native types."""
        if self.base is functools.partial:
            return self.base.__reduce__(value)[2][3]
        if not self.complete and not any(type(each) is dict for each in gc.get_referents(value)):
            return None
        return self.dictionary and self.dictionary.__get__(value)

    def members(self, value: Any) -> list[object]:
        """The members of a container. For a dict, its keys and then its values."""
        if issubclass(self.base, dict):  # An `OrderedDict` keeps an order of its own.
            return [*self.base.keys(value), *self.base.values(value)]
        return list(self.base.__iter__(value))


def layout(kind: type) -> Layout:
    classes = lineage(kind)
    base = next(each for each in classes if id(each) in _TRANSPARENT)
    slots = []
    dictionary = None
    size = _of_class(base, "__basicsize__")
    for owner in classes:
        for name, field in class_attributes(owner).items():
            if id(type(field)) not in map(id, _FIELDS) or field.__objclass__ is not owner:  # type: ignore[attr-defined]
                continue
            if name == "__dict__":
                dictionary = dictionary or field
            elif type(field) is types.MemberDescriptorType and not name.endswith(_NO_STATE):
                slots.append((name, field))
                size += _POINTER if "__slots__" in class_attributes(owner) else 0
    has_dict = _of_class(kind, "__dictoffset__") != 0
    if (
        has_dict
        and not _of_class(base, "__dictoffset__")
        and not _of_class(kind, "__flags__") & _MANAGED_DICT
    ):
        size += _POINTER
    if _of_class(kind, "__weakrefoffset__") > 0 >= _of_class(base, "__weakrefoffset__"):
        size += _POINTER
    # As pickle does, take an instance that is larger than its known fields to have native state.
    complete = _of_class(kind, "__basicsize__") <= size and has_dict == (dictionary is not None)
    return Layout(base, tuple(slots), dictionary, complete)


def is_written_in_python(kind: type) -> bool:
    """A native class has descriptors of its own, or is no heap type at all."""
    members: Any = class_attributes(kind).values()
    is_native = (
        is_one_of(type(each), types.WrapperDescriptorType, types.MethodDescriptorType)
        and each.__objclass__ is kind
        for each in members
    )
    return bool(_of_class(kind, "__flags__") & _HEAP_TYPE) and not any(is_native)
