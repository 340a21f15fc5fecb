"""Says what a call does with its arguments, and binds those of a Python function to its parameters."""

from __future__ import annotations

import encodings
import functools
import inspect
from dataclasses import dataclass, field
from types import CodeType, FunctionType, MethodType
from typing import Any, Iterable, Sequence

from hfpatch._sharing.proofs import bytecode, listed, objects, tokenizers
from hfpatch._sharing.proofs.objects import MISSING
from hfpatch._sharing.proofs.reach import (
    ADDRESSED,
    CLASS,
    CONSTRUCTION,
    GLOBALS,
    NEW_SET,
    UNKNOWN,
    VIEW,
    Reach,
    Ref,
    Slot,
    is_set,
    shows_address,
)

_SET_TESTS = ("isdisjoint", "issubset", "issuperset", "__contains__")
_SET_MAKERS = ("union", "intersection", "difference", "symmetric_difference", "copy")
_CHANGES = """add append appendleft clear difference_update discard extend insert
    intersection_update pop popitem popleft remove reverse setdefault sort update""".split()
_IGNORE_ORDER = ("len", "bool", "sorted", "min", "max", "any", "all")
_GIVE_TEXT = ("str", "repr", "ascii", "format")
# The marks of methods that are about to be called.
_OF_NEW_SET = {
    name: Ref(MISSING, name, method=name) for name in (*_SET_TESTS, *_SET_MAKERS, *_CHANGES[:5], "update")
}
_VIEWING = Ref(MISSING, "keys")
_FORMATTING = Ref(MISSING, "format")
_CODING = Ref(MISSING, "encode")
_MARKS = {"keys": _VIEWING, "items": _VIEWING, "format": _FORMATTING, "encode": _CODING, "decode": _CODING}
SET_COMPREHENSION = Ref(MISSING, "a set comprehension")  # Before Python 3.12 it is a function.
_NEVER_RETURNS_AT_ONCE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


@dataclass
class Arguments:
    positional: Sequence[Slot] = ()
    named: dict[str, Slot] = field(default_factory=dict)
    has_more: bool = False  # Any other parameter may get an unknown value.

    def refs(self) -> list[Ref]:
        return [ref for slot in (*self.positional, *self.named.values()) for ref in slot]


@dataclass(eq=False)
class Body:
    """One Python function, with all that any call may put in its variables."""

    function: Any
    name: str
    variables: dict[object, Slot] = field(default_factory=dict)
    loaded: set[object] = field(default_factory=set)  # the variables that the last reading has used
    returned: Slot = ()
    callers: list[Body] = field(default_factory=list)
    has_escaped: bool = False


class Calls:
    def __init__(self, reach: Reach) -> None:
        self.reach = reach
        self.evidence = reach.evidence
        self.unread: dict[Body, None] = {}  # in order: those that are new, or have new values in a variable
        self._bodies: dict[int, Body] = {}

    def store(self, body: Body, variable: object, slot: Slot) -> None:
        before = body.variables.get(variable, ())
        body.variables[variable] = union(before, slot)
        if len(body.variables[variable]) > len(before) and variable in body.loaded:
            self.unread[body] = None

    def give_back(self, body: Body, slot: Slot) -> None:
        if body.has_escaped or body.function.__code__.co_flags & _NEVER_RETURNS_AT_ONCE:
            self.reach.escape(slot)
        if len(returned := union(body.returned, slot)) > len(body.returned):
            body.returned = returned
            self.unread.update(dict.fromkeys(body.callers))

    def attribute(self, caller: Body | None, slot: Slot, name: str) -> Slot:
        where = caller.name if caller else "the function"
        if name.startswith("__") and name.endswith("__") and name not in listed.SPECIAL_ATTRIBUTES:
            self.evidence.refuse(f"{where} uses the attribute {name}, which is not on the list")
        results: list[Ref] = []
        for ref in slot:
            if name == "__class__":
                results += self._class_of((ref,))
            elif ref is NEW_SET and name in _OF_NEW_SET:
                results.append(_OF_NEW_SET[name])
            elif (found := self.reach.attribute(ref, name)) is not None:
                results += self.call(caller, (found,), Arguments()) if found.is_getter else [found]
            else:
                # A constructor's code is read only as it acts on a new object.
                if name in CONSTRUCTION and not where.endswith(CONSTRUCTION):
                    self.evidence.refuse(f"{where} calls {name} of an object that exists already")
                if type(ref.value) is not str:
                    self.evidence.attributes.setdefault(name, where)
                if ref is not CLASS:
                    self.reach.escape([ref])
                results.append(UNKNOWN if tokenizers.family(type(ref.value)) else _MARKS.get(name, UNKNOWN))
        return union(results)

    def _class_of(self, slot: Slot) -> Slot:
        self.reach.test_members(slot)  # Its class attributes may be read next.
        return (CLASS,)

    def format(self, refs: Iterable[Ref]) -> Slot:
        for ref in refs:
            if ref is ADDRESSED or (ref.number >= 0 and shows_address(ref.value)):
                self.evidence.refuse(f"it makes a text of {ref.name}, which has an address in it")
            if ref is not CLASS:
                self.reach.escape([ref])
        return (UNKNOWN,)

    def call(self, caller: Body | None, callee: Slot, given: Arguments) -> Slot:
        return union(*(self._call(caller, ref, given) for ref in callee))

    def _call(self, caller: Body | None, ref: Ref, given: Arguments) -> Slot:
        value = ref.value
        kind = type(ref.value)
        read = self.reach.read
        self.evidence.spend(ref.name, 5)
        result: Slot | None = None
        if ref.method:
            result = self._call_method(ref, given)
        elif ref is _FORMATTING:
            result = self.format(given.refs())
        elif ref is _CODING:
            self._check_codec(given.positional[:1], given)
        elif member := listed.member(value):
            if objects.is_one_of(value, str, bytes, bytearray):
                self._check_codec(given.positional[1:2], given)
            if member.module == "builtins" and not given.has_more:
                result = self._call_builtin(caller, member.name, given)
        elif kind is MethodType:
            owner = read(value, "self", value.__self__, ref.name.rpartition(".")[0] or "self")
            bound = Arguments([(owner,), *given.positional], given.named, given.has_more)
            return self._call(caller, read(value, "function", value.__func__, ref.name), bound)
        elif kind is functools.partial:
            held = self.held(value, value.args, value.keywords, ref.name)
            overrides = [UNKNOWN] if given.has_more else []  # Unpacked arguments may replace any keyword.
            named = {name: union(slot, overrides) for name, slot in held.named.items()}
            bound = Arguments([*held.positional, *given.positional], {**named, **given.named}, given.has_more)
            return self._call(caller, read(value, "function", value.func, ref.name), bound)
        elif kind is FunctionType:
            return self._call_function(caller, ref, given)
        elif (method := self._own_call(ref)) is not None:
            return self._call(caller, method, given)
        if result is not None:
            return result
        self.reach.escape([ref, *given.refs()])
        if issubclass(kind, type) and objects.inherited(value, "__repr__") is object.__repr__:
            return (ADDRESSED if objects.inherited(value, "__str__") is object.__str__ else UNKNOWN,)
        return (NEW_SET if ref is SET_COMPREHENSION else VIEW if ref is _VIEWING else UNKNOWN,)

    def _check_codec(self, slots: Sequence[Slot], given: Arguments) -> None:
        """A name that Python's own search does not find leads to code that was given to `codecs.register`."""
        for ref in union(*slots, given.named.get("encoding", ())):
            if type(ref.value) is not str:
                self.evidence.words.add("a computed codec")
            elif encodings.search_function(ref.value.lower()) is None:
                self.evidence.refuse(f"it may use the codec {ref.value[:40]!r}, which is not one of Python's")

    def _own_call(self, ref: Ref) -> Ref | None:
        """The `__call__` of an object whose class has one in Python."""
        function = objects.inherited(type(ref.value), "__call__")
        if type(function) is not FunctionType or issubclass(type(ref.value), type):
            return None
        method = self.reach.attribute(ref, "__call__")
        is_bound = method is not None and type(method.value) is MethodType
        return method if method and is_bound and method.value.__func__ is function else None

    def held(
        self, owner: object, positional: Sequence[object], named: dict[str, object], name: str
    ) -> Arguments:
        """The arguments that a `partial` or the call of `map` holds for the function."""
        read = self.reach.read
        read(owner, "names", f"{len(positional)} {list(named)}", name)
        return Arguments(
            [
                (read(owner, number, each, f"argument {number} of {name}"),)
                for number, each in enumerate(positional)
            ],
            {key: (read(owner, ("named", key), each, key),) for key, each in named.items()},
        )

    def _call_method(self, ref: Ref, given: Arguments) -> Slot | None:
        """Call a method of a container that the function holds, or of a set that it has made."""
        is_held = ref.number >= 0
        if is_held and ref.method in _CHANGES:
            self.evidence.refuse(f"it changes {ref.name}")
            return None
        owner = self.reach.read(ref, "owner", ref.value, ref.name) if is_held else NEW_SET
        if is_set(owner) and ref.method in _OF_NEW_SET:
            self.reach.test_members((owner, *given.refs()))
            return (NEW_SET if ref.method in _SET_MAKERS else UNKNOWN,)
        if ref.method == "get" and given.positional and not given.has_more:
            return union(self.subscript((owner,), given.positional[0]), *given.positional[1:], [UNKNOWN])
        self.reach.escape([owner, *given.refs()])
        return (VIEW if ref.method in ("keys", "items") else UNKNOWN,)

    def subscript(self, containers: Slot, keys: Slot) -> Slot:
        self.reach.escape(keys)
        results: list[Slot] = []
        for container in containers:
            for key in keys:
                items = self.reach.item(container, key)
                self.evidence.spend(container.name, 2 + len(items or ()))
                if items is None:
                    self.reach.escape([container])
                results.append((UNKNOWN,) if items is None else items)
        return union(*results)

    def _call_builtin(self, caller: Body | None, name: str, given: Arguments) -> Slot | None:
        slots = given.positional
        where = caller.name if caller else "the function"
        if name in _GIVE_TEXT:
            return self.format(given.refs())
        if name in ("isinstance", "issubclass"):
            for ref in given.refs():
                self.reach.test_class(ref)
            return (UNKNOWN,)
        if name in ("getattr", "hasattr") and len(slots) > 1:
            if any(type(ref.value) is not str for ref in slots[1]):
                self.evidence.refuse(f"{where} computes the name of an attribute")
                return None
            found = union(*(self.attribute(caller, slots[0], ref.value) for ref in slots[1]), *slots[2:])
            return found if name == "getattr" else (UNKNOWN,)
        if name == "hash":
            if not where.endswith("__hash__"):  # There it only places an object in a dict or a set.
                self.evidence.refuse(f"{where} uses hash, which follows the hash seed")
            self.reach.escape(given.refs())
            return (UNKNOWN,)
        if len(slots) > 1 or given.named.keys() - {"reverse"}:
            return None
        if name in (*_IGNORE_ORDER, "set", "frozenset"):
            self.reach.test_members(tuple(given.refs()))
            return (UNKNOWN if name in _IGNORE_ORDER else NEW_SET,)
        return self._class_of(tuple(given.refs())) if name == "type" else None

    def _call_function(self, caller: Body | None, ref: Ref, given: Arguments) -> Slot:
        if (body := self._body(ref)) is None:
            self.reach.escape(given.refs())
            return (UNKNOWN,)
        function = body.function
        code: CodeType = function.__code__
        count = code.co_argcount + code.co_kwonlyargcount
        positional = code.co_varnames[: code.co_argcount]
        names = code.co_varnames[code.co_posonlyargcount : count]
        bound = {
            **dict(zip(positional, given.positional)),
            **{k: v for k, v in given.named.items() if k in names},
        }
        rest = Arguments(
            given.positional[len(positional) :], {k: v for k, v in given.named.items() if k not in names}
        )
        self.reach.escape(rest.refs())
        defaults = dict(zip(reversed(positional), reversed(function.__defaults__ or ())))
        defaults.update(function.__kwdefaults__ or {})
        for name in code.co_varnames[:count]:
            if name not in bound:
                label = f"the default {name} of {body.name}"
                default = self.reach.read(function, ("default", name), defaults.get(name, MISSING), label)
                bound[name] = (default, UNKNOWN) if given.has_more else (default,)
        bound.update(dict.fromkeys(bytecode.parameters(code)[count:], (UNKNOWN,)))
        for name, slot in bound.items():
            self.store(body, (id(code), name), slot)
        if caller is None:
            body.has_escaped = True
            self.reach.escape(body.returned)
        elif caller not in body.callers:
            body.callers.append(caller)
        return (UNKNOWN,) if code.co_flags & _NEVER_RETURNS_AT_ONCE else body.returned

    def _body(self, ref: Ref) -> Body | None:
        function = ref.value
        if id(function) not in self._bodies:
            if self.reach.is_closed(ref, str(function.__globals__.get("__name__"))):
                for number, cell in enumerate(function.__closure__ or ()):  # It may wrap the job's function.
                    self.reach.escape([self.reach.read(function, number, objects.contents(cell), ref.name)])
                return None
            name = f"{function.__module__}.{function.__qualname__}"
            self._bodies[id(function)] = body = Body(function, name)
            self.unread[body] = None
            self.evidence.spend(name, len(function.__code__.co_code))
            self.evidence.write(f"the code of {name}", bytecode.text(function.__code__))
            self.evidence.code.setdefault(name, []).append(bytecode.digest(function.__code__))
            self.reach.read(function, GLOBALS, function.__globals__, f"the code of {name}")
        return self._bodies[id(function)]


def union(*slots: Iterable[Ref]) -> Slot:
    return tuple(dict.fromkeys(ref for slot in slots for ref in slot))
