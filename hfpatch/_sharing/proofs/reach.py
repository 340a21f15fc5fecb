"""Reads the values that a function holds, as far as its code can see them, and holds each to the list."""

from __future__ import annotations

import abc
import collections.abc
import copyreg
import enum
import functools
import hashlib
import itertools
import operator
import sys
import types
from dataclasses import dataclass
from types import FunctionType, MethodType, ModuleType
from typing import Any, Iterable, Sequence, Tuple

from hfpatch._sharing.proofs import libraries, listed, objects, tokenizers
from hfpatch._sharing.proofs.evidence import Evidence, Unproven
from hfpatch._sharing.proofs.objects import MISSING, is_one_of


@dataclass(eq=False)
class Ref:
    """A value that is being followed."""

    value: Any
    name: str  # by which the code first came to it, for messages
    number: int = -1  # in the order in which the values were met. A mark or a string has none.
    method: str = ""  # It stands for this native method of the value.
    is_getter: bool = False  # The value is the method behind a property.
    has_escaped: bool = False


Slot = Tuple[Ref, ...]  # all that one variable, or one place on the stack, may hold

# A value that comes from the row, from the code's own work, or from something that has escaped.
UNKNOWN = Ref(MISSING, "a value")
# The marks of values that the code makes, and that are not harmless in every use.
NEW_SET = Ref(MISSING, "a set that it builds")
CLASS = Ref(MISSING, "the class of a value")
ADDRESSED = Ref(MISSING, "an object")  # Its text has its address.
VIEW = Ref(MISSING, "the keys of a dict")  # An operator makes a set of them.

GLOBALS = ("its globals",)  # the label under which a function holds them

_CODE = (ModuleType, FunctionType, type)
CONSTRUCTION = ("__init__", "__post_init__")
_PICKLING = ("__getstate__", "__setstate__", "__reduce__", "__reduce_ex__")
_METACLASSES = frozenset(map(id, (type, abc.ABCMeta, enum.EnumMeta)))
_NATIVE_METHODS = frozenset(
    map(id, (types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType))
)
_BOUND_NATIVES = frozenset(map(id, (types.BuiltinFunctionType, types.MethodWrapperType)))
_ONLY_CALLED = ("set", "frozenset", "getattr", "hasattr", "type", "hash")  # `flow.py` judges each call.
_PLAIN_HOLDERS = (object, types.SimpleNamespace, *objects.CONTAINERS)
_FEW_ITEMS, _CHUNK = 200, 1000
_OBJECT_COST = 8


class Reach:
    def __init__(self, evidence: Evidence, is_copied: bool) -> None:
        """`is_copied` says that the function runs in workers, which get a pickle of it."""
        self.evidence, self._is_copied = evidence, is_copied
        self.escaping: collections.deque[Ref] = collections.deque()
        self.mutable: list[int] = []  # the id of each list and dict, as often as it was met
        self.escaped_sets: list[Any] = []
        self.escaped_attributes: set[str] = set()
        self.escaped_functions: list[str] = []
        self._refs: dict[object, Ref] = {}
        self._reads: dict[object, Ref] = {}
        self._done: set[tuple[str, int]] = set()
        self._layouts: dict[int, objects.Layout] = {}
        self._numbers = itertools.count()

    def string(self, value: str) -> Ref:
        return self._refs.setdefault(value, Ref(value, "a string"))

    def read(self, owner: object, label: object, value: Any, name: str) -> Ref:
        """`owner` holds `value` under `label`. That goes into the key, once."""
        if (ref := self._reads.get((id(owner), label))) is None:
            self._refs.setdefault(("kept", id(owner)), Ref(owner, name))  # so that the id stays its own
            ref = self._reads[id(owner), label] = self._meet(value, name)
            if self.evidence.reads_whole and label is not GLOBALS and not issubclass(type(value), _CODE):
                self.escape([ref])
        return ref

    def _meet(self, value: Any, name: str) -> Ref:
        kind = type(value)
        if value is MISSING or id(kind) in objects.ATOMS:
            self.evidence.spend(name, operator.length_hint(value) / 50)  # before it is copied
            self.evidence.write(name, *(() if value is MISSING else (value,)))
            return self.string(value) if kind is str else UNKNOWN
        identity = (id(value.__func__), id(value.__self__)) if kind is MethodType else id(value)
        if identity not in self._refs:
            self._refs[identity] = Ref(value, name, next(self._numbers))
            if is_one_of(kind, list, dict):
                self.mutable.append(id(value))
        if member := listed.member(value):
            self.evidence.packages.add(member.module.partition(".")[0])
            self.evidence.members[f"{member.module}.{member.name}"] = value
        self.evidence.spend(name, _OBJECT_COST)
        ref = self._refs[identity]
        part = f"the listed {name}" if member or kind is ModuleType else name
        self.evidence.write(part, ref.number, objects.class_name(kind)[1], member and member[:2])
        return ref

    def strings(self) -> list[str]:
        return [each for each in self._refs if type(each) is str]

    def has_met(self, member: str) -> bool:
        met = (listed.member(ref.value) for ref in self._reads.values())
        return any(each is not None and each.name == member for each in met)

    def registrations(self) -> list[tuple[str, int]]:
        """Which of the classes that were met have been given to the `register` of which abstract class."""
        met = [ref.value for ref in self._reads.values() if type(ref.value) is abc.ABCMeta]
        standard = [each for each in vars(collections.abc).values() if type(each) is abc.ABCMeta and met]
        return sorted(
            (objects.class_name(abstract)[1], self._refs[id(kind())].number)
            for abstract in {*met, *standard}
            for kind in vars(abc)["_get_dump"](abstract)[0]
            if id(kind()) in self._refs
        )

    def _is_first(self, step: str, value: object) -> bool:
        is_first = (step, id(value)) not in self._done
        self._done.add((step, id(value)))
        return is_first

    def _layout(self, kind: type) -> objects.Layout:
        if id(kind) not in self._layouts:
            self._layouts[id(kind)] = objects.layout(kind)
        return self._layouts[id(kind)]

    def _unlisted(self, ref: Ref) -> None:
        kind = type(ref.value)
        is_named = id(kind) in _BOUND_NATIVES or issubclass(kind, (type, ModuleType, FunctionType))
        what = (
            ""
            if is_named
            else f", of the type {'.'.join(objects.class_name(kind)).replace('builtins.', '')},"
        )
        self.evidence.refuse(f"{ref.name}{what} is not on the list of what is pure", ref.name)

    def is_closed(self, ref: Ref, module: str) -> bool:
        """Refuse what is not read any further: the standard library, apart from what makes a named tuple.

        A proof that goes on reads no installed library either, since their state differs between ranks.
        """
        file = objects.of_module(module, "__file__")
        if module in ("__main__", "collections") or type(file) is not str:
            return False
        if not (self.evidence.goes_on if "-packages" in file else file.startswith(libraries.STANDARD)):
            return False
        self.evidence.write(ref.name, module)
        self._unlisted(ref)
        return True

    # Uses that leave a value followed

    def attribute(self, ref: Ref, name: str) -> Ref | None:
        """The value of an attribute, or None if only running the code would tell."""
        value = ref.value
        kind = type(ref.value)
        path = f"{ref.name}.{name}"
        if ref.number < 0 or ref.method or listed.member(value):
            return None
        if known := listed.reader(kind):
            is_log_call = known[0] == objects.package(kind) == "logging" and name in listed.LOGGER.split()
            return UNKNOWN if is_log_call else None
        if issubclass(kind, ModuleType):
            namespace = objects.namespace(value)
            path = f"{namespace.get('__name__')}.{name}"
            is_lazy = type(objects.inherited(kind, "__getattribute__")) is FunctionType
            if is_lazy or name not in namespace:
                self.evidence.refuse(f"{path} is not on the list of what is pure", ref.name)
                return None
            return self.read(namespace, name, namespace[name], path)
        if tokenizers.family(kind):
            if name in tokenizers.LEFT_BY_CALLS or type(objects.inherited(kind, name)) is FunctionType:
                return None
            self._read_tokenizer(ref)  # A setting is read, which leaves nothing in it.
            self.evidence.attributes.setdefault(name, ref.name)
            return UNKNOWN
        is_class = issubclass(kind, type)
        owner = value if is_class else kind
        # Other native types, such as that of a bound method, may look an attribute up somewhere else.
        base = kind if is_class else self._layout(kind).base
        if not is_one_of(base, type, abc.ABCMeta, *_PLAIN_HOLDERS) or not self._is_open(ref):
            return None
        found: Any = objects.inherited(owner, name)
        sort = type(found)
        own = {} if is_class else self._layout(kind).attributes(value)
        may_raise = sort is property or (sort is types.MemberDescriptorType and name not in own)
        if may_raise and objects.inherited(kind, "__getattr__") is not MISSING:
            return None  # Python asks `__getattr__` if a descriptor raises an AttributeError.
        if sort is property and not is_class and type(found.fget) is FunctionType:
            getter = self.read(value, name, MethodType(found.fget, value), path)
            if self._is_first(path, value):
                self.evidence.write(path, "a property")
            return Ref(getter.value, path, getter.number, is_getter=True)
        is_data_descriptor = any(
            objects.inherited(sort, each) is not MISSING for each in ("__set__", "__delete__")
        )
        if name in own and (sort is types.MemberDescriptorType or not is_data_descriptor):
            found = own[name]
        elif id(sort) in _NATIVE_METHODS and is_one_of(kind, *objects.CONTAINERS):
            return self._refs.setdefault((ref.number, name), Ref(value, ref.name, ref.number, method=name))
        elif sort is FunctionType and not is_class:
            found = MethodType(found, value)
        elif is_one_of(sort, staticmethod, classmethod) and type(found.__func__) is FunctionType:
            found = found.__func__ if sort is staticmethod else MethodType(found.__func__, owner)
        elif found is MISSING:
            if is_class or objects.inherited(kind, "__getattr__") is not MISSING:
                return None
        elif sort is not FunctionType and objects.inherited(sort, "__get__") is not MISSING:
            return None
        return self.read(value, name, found, path)

    def _is_open(self, ref: Ref) -> bool:
        """Whether all the state of an object or a class is in Python, and is found in the usual way."""
        kind = type(ref.value)
        if issubclass(kind, type):
            return not self.is_closed(ref, objects.class_name(ref.value)[0])
        bases = [base for base in objects.lineage(kind) if not listed.member(base)]
        has_pickling = any(name in objects.class_attributes(base) for base in bases for name in _PICKLING)
        is_own = kind is not self._layout(kind).base and not issubclass(kind, enum.Enum)
        if self._is_copied and has_pickling and is_own and self._layout(kind).complete:
            self.evidence.refuse(f"workers get {ref.name} through its own pickling")
        if is_own and id(kind) in map(id, copyreg.dispatch_table) and self._layout(kind).complete:
            self.evidence.refuse(f"{ref.name} is copied by a function that was given to copyreg")
        is_usual = type(objects.inherited(kind, "__getattribute__")) is types.WrapperDescriptorType
        is_carrier = id(kind) == id(self._layout(kind).base) or not bases
        return (
            is_usual
            and self._layout(kind).complete
            and (is_carrier or not self.is_closed(ref, objects.class_name(bases[0])[0]))
        )

    def item(self, ref: Ref, key: Ref) -> Slot | None:
        """The values that `key` may give in a dict, or None if the whole dict has to count."""
        value = ref.value
        kind = type(ref.value)
        if not issubclass(kind, dict) or ref.method or not self._is_open(ref):
            return None
        if type(key.value) is str and objects.inherited(kind, "__getitem__") is dict.__dict__["__getitem__"]:
            found = dict.get(value, key.value, MISSING)
            if found is not MISSING or kind is dict:
                return (self.read(value, ("item", key.value), found, f"{ref.name}[{key.value!r}]"),)
        if kind is not dict or len(value) > _FEW_ITEMS or any(type(each) is not str for each in value):
            return None
        if self._is_first("keys", value):
            self.evidence.write(ref.name, list(value))
        return (UNKNOWN, *(self.read(value, ("item", k), v, f"{ref.name}[{k!r}]") for k, v in value.items()))

    def test_members(self, slot: Slot) -> None:
        """A use for which the order of a set does not matter."""
        for ref in slot:
            if not is_set(ref):
                if ref is not CLASS:
                    self.escape([ref])
            elif (
                ref is not NEW_SET
                and self._is_first("members", ref.value)
                and self._may_list(ref, len(ref.value))
            ):
                members = list(ref.value)
                chunks = (members[start : start + _CHUNK] for start in range(0, len(members), _CHUNK))
                if all(
                    objects.is_plain(each, functools.partial(self.evidence.spend, ref.name))
                    for each in chunks
                ):
                    self.evidence.spend(ref.name, len(members) + sum(map(operator.length_hint, members)) / 50)
                    self._read_members(ref, sorted(map(repr, members)))
                else:
                    self.escape([ref])

    def test_truth(self, slot: Slot) -> None:
        for ref in slot:
            kind = type(ref.value)
            if any(objects.inherited(kind, name) is not MISSING for name in ("__bool__", "__len__")):
                self.test_members((ref,))

    def test_class(self, ref: Ref) -> None:
        """Read an argument of `isinstance`. Only its classes count, with their special methods."""
        if ref.number < 0 or ref.method:
            return
        is_class = issubclass(type(ref.value), type)
        kind = ref.value if is_class else type(ref.value)
        checks = (
            objects.inherited(type(kind), "__instancecheck__"),
            objects.inherited(kind, "__subclasshook__"),
        )
        is_own_check = not is_one_of(
            checks[0], type.__dict__["__instancecheck__"], abc.ABCMeta.__instancecheck__
        )
        if (is_class and (is_own_check or type(checks[1]) is classmethod)) or (
            not is_class and (kind is tuple or listed.reader(kind))
        ):
            return self.escape([ref])
        for number, base in enumerate(objects.lineage(kind)):
            if (id(ref.value), ("base", number)) not in self._reads:
                self.evidence.write(ref.name, objects.class_name(base)[1], _protocols(base))
            self.read(ref.value, ("base", number), base, ref.name)

    # Escaping

    def escape(self, refs: Iterable[Ref]) -> None:
        for ref in refs:
            if ref is NEW_SET:
                self.evidence.refuse(
                    "it can see the order of a set that it builds, which follows the hash seed"
                )
            elif ref is CLASS:
                self.evidence.refuse("it makes use of the class of a value")
            elif ref.number >= 0 and not ref.has_escaped:
                ref.has_escaped = True
                self.escaping.append(ref)

    def _escape_parts(self, ref: Ref, parts: Iterable[tuple[object, object]]) -> None:
        for label, part in parts:
            name = f"{ref.name}.{label}" if type(label) is str and len(ref.name) < 80 else ref.name
            self.evidence.write(name, label)
            self.escape([self.read(ref.value, ("part", label), part, name)])

    def read_whole(self, ref: Ref) -> None:
        """Read all of a value that has escaped. The code of a function is read by `flow.py`."""
        value = ref.value
        kind = type(ref.value)
        if ref.method:
            self._escape_parts(Ref(ref, ref.name), [(0, value)])
        elif member := listed.member(value):
            if member.module == "builtins" and member.name in _ONLY_CALLED:
                self.evidence.refuse(f"it hands {member.name} on, so what that is used for cannot be seen")
        elif kind is FunctionType:
            self.evidence.write(ref.name, value.__name__, value.__qualname__)
            self._escape_parts(ref, [each for each in vars(value).items() if not each[0].startswith("__")])
            self.escaped_functions.append(ref.name)
        elif issubclass(kind, type):
            self._read_class(ref, value, is_called=True)
        elif id(kind) in _NATIVE_METHODS or id(kind) in _BOUND_NATIVES:
            self._read_native_method(ref)
        elif tokenizers.family(kind):
            self._read_tokenizer(ref)
            if tokenizers.is_fast(value):
                self.evidence.tokenizers.append(value)
        elif value is sys.stdout or value is sys.stderr:
            self.evidence.guarded[kind] = "flush write"
        elif known := listed.reader(kind):
            self.evidence.packages.update((known[0].lstrip("_"), objects.package(kind).lstrip("_")))
            self.evidence.members[".".join(objects.class_name(kind))] = kind
            try:
                parts = known[1](value)
            except Unproven as reason:
                return self.evidence.refuse(f"{ref.name} {reason}", ref.name)
            for number, part in enumerate(parts):
                if part is value:  # the contents of an array
                    self.evidence.spend(ref.name, ref.value.nbytes / 500)
                    self.evidence.write_digest(ref.name, hashlib.sha256(ref.value.tobytes()).digest())
                else:
                    self._escape_parts(ref, [(number, part)])
        elif issubclass(kind, ModuleType) or not self._is_open(ref):
            self._unlisted(ref)
        else:
            self._read_instance(ref)

    def _read_native_method(self, ref: Ref) -> None:
        value = ref.value
        owner = value.__objclass__ if id(type(value)) in _NATIVE_METHODS else value.__self__
        is_data = id(type(owner)) in objects.ATOMS or issubclass(type(owner), objects.CONTAINERS)
        if owner is None or not (is_data or listed.member(owner) or listed.reader(type(owner))):
            return self._unlisted(ref)
        self.evidence.attributes.setdefault(value.__name__, ref.name)
        self._escape_parts(ref, [(0, value.__name__), (1, owner)])

    def _read_tokenizer(self, ref: Ref) -> None:
        if self._is_first("tokenizer", ref.value) and not self.evidence.reads_code_only:
            try:
                self.evidence.write_digest(ref.name, tokenizers.digest(ref.value, self.evidence))
            except Unproven as reason:
                self.evidence.refuse(f"{ref.name} {reason}", ref.name)

    def _read_instance(self, ref: Ref) -> None:
        value = ref.value
        kind = type(ref.value)
        layout = self._layout(kind)
        if issubclass(layout.base, objects.CONTAINERS):
            if not self._may_list(ref, layout.base.__len__(value)):
                return
            self._read_members(ref, layout.members(value))
            if issubclass(kind, (set, frozenset)):
                self.escaped_sets.append(value)
        elif id(layout.base) in objects.ATOMS:  # such as a member of an IntEnum
            self.evidence.write(ref.name, layout.base.__getnewargs__(value))
        if kind is collections.deque:
            self.evidence.write(ref.name, value.maxlen)
        attributes = layout.attributes(value)
        self.escaped_attributes.update(attributes)
        self._escape_parts(ref, attributes.items())
        if id(kind) != id(layout.base):
            self._read_class(self.read(value, "its class", kind, ref.name), kind, is_called=False)

    def _may_list(self, ref: Ref, count: int) -> bool:
        """Whether to copy the members of a container, which is charged to the budget."""
        if self.evidence.reads_code_only and count > _FEW_ITEMS:
            return False
        self.evidence.spend(ref.name, count * 0.05)
        return True

    def _read_members(self, ref: Ref, members: Sequence[object]) -> None:
        """Read the members a few at a time, so that no large copy is made."""
        self.evidence.write(ref.name, len(members))
        for start in range(0, len(members), _CHUNK):
            chunk = members[start : start + _CHUNK]
            if objects.is_plain(chunk, functools.partial(self.evidence.spend, ref.name), self.mutable):
                self.evidence.write(ref.name, chunk)
            else:
                self._escape_parts(ref, enumerate(chunk, start))

    def _read_class(self, ref: Ref, kind: type, is_called: bool) -> None:
        """Read a class. Its constructors count only if the code can call the class."""
        if listed.member(kind) or not self._is_first(f"class {is_called}", kind):
            return
        if id(type(kind)) not in _METACLASSES or self.is_closed(ref, objects.class_name(kind)[0]):
            return self._unlisted(ref)
        namespaces = list(map(objects.class_attributes, objects.lineage(kind)))
        is_called = is_called or any(
            type(each) is classmethod for held in namespaces[:-1] for each in held.values()
        )
        for base, namespace in zip(objects.lineage(kind), namespaces):
            owner = Ref(base, objects.class_name(base)[1])
            self.evidence.write(ref.name, owner.name)
            self.read(kind, ("base", id(base)), base, ref.name)
            if listed.member(base):
                continue
            if not objects.is_written_in_python(base):
                return self._unlisted(ref)
            parts = []
            for name, value in namespace.items():
                if name in objects.BOOKKEEPING or (name in CONSTRUCTION and not is_called):
                    continue
                # A dataclass's `__repr__` is wrapped in a guard against recursion, which uses addresses.
                is_guard = name == "__repr__" and _home(value) in ("dataclasses", "reprlib")
                parts.append((name, vars(value).get("__wrapped__", value) if is_guard else _named(value)))
            self.escaped_attributes.update(namespace)
            self._escape_parts(owner, parts)


def _protocols(kind: type) -> list[tuple[str, bool]]:
    """`Iterable` and its like go by which special methods a class has, or has set to None."""
    members = {} if listed.member(kind) else objects.class_attributes(kind)
    special = (name for name in members if name.startswith("__") and name not in objects.BOOKKEEPING)
    return [(name, members[name] is None) for name in special]


def _home(value: Any) -> object:
    return value.__globals__.get("__name__") if type(value) is FunctionType else None


def _named(value: Any) -> object:
    """A name for a slot of a class, and for what `enum` has put there. Anything else stands for itself."""
    if type(value) is types.MemberDescriptorType or _home(value) == "enum":
        return value.__qualname__
    if type(value) is types.WrapperDescriptorType and listed.member(value.__objclass__):
        return value.__qualname__
    if objects.class_name(type(value)) == ("enum", "property"):
        return value.fget  # That of a member is None.
    return value


def is_set(ref: Ref) -> bool:
    return ref is NEW_SET or (not ref.method and (type(ref.value) is set or type(ref.value) is frozenset))


def shows_address(value: object, depth: int = 2) -> bool:
    """Whether the text of a value that the function holds has an address in it."""
    kind = type(value)
    if is_one_of(kind, list, tuple, dict):
        members: Any = value.values() if type(value) is dict else value
        return depth > 0 and any(
            shows_address(each, depth - 1) for each in itertools.islice(members, _FEW_ITEMS)
        )
    if issubclass(kind, (FunctionType, MethodType, functools.partial)):
        return True
    return all(objects.inherited(kind, name) is object.__dict__[name] for name in ("__repr__", "__str__"))
