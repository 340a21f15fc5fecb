"""Walks from a function to all that it can reach, and digests each variable on the way.

What may be met is an allow-list: plain data, functions, classes, modules, what the caller has hashed
already, and the known types of `libraries`. Anything else makes the snapshot incomplete, and so does
running out of budget. The budget counts work and not time, so every process stops at the same place.
"""

from __future__ import annotations

import collections
import hashlib
import importlib.util
import marshal
import os
import sys
from dataclasses import dataclass, field
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, GeneratorType, ModuleType
from typing import Any, Callable, Iterable, Mapping, NamedTuple, Optional, Sequence, Tuple

from hfpatch._faults import raise_if_from_signal_handler
from hfpatch._mechanisms.snapshots import bytecode, libraries, objects
from hfpatch._mechanisms.snapshots.libraries import Unknown

Memo = Mapping[int, Tuple[int, object]]  # a pickler's: by id, each object that it saved, with a number
# Gives plain data that stands for an object, or None to leave it to the walk. It is told if that is hashed.
Describe = Callable[[Any, bool], Optional[Sequence[object]]]

# What the names of some parts start with. The others are the job's variables.
NO_VARIABLES = _CODE, _ORDER, _ENVIRONMENT = "the code of ", "the order of ", "the environment variable "
_HASH_SEED = "the hash seed"

# About what each step takes, in microseconds.
BUDGET = 20_000
_OBJECT, _CLASS, _INSTRUCTION, _MEMBER, _BYTE = 8, 50, 6, 0.2, 0.001

_NAMED_DEPTH, _NAMED_ATTRIBUTES = 3, 400  # Beyond these, attributes are data and get no part of their own.
_FEW_MEMBERS, _MANY_MEMBERS = 100, 50_000
_PLAIN = objects.ATOMS | frozenset(map(id, (*objects.CONTAINERS, CodeType, CellType, ModuleType)))
_KEYWORDS = (".keywords", "fn_kwargs", "gen_kwargs")  # Their members become the parameters of those names.
_GENERATED = ("__repr__", "__eq__", "__hash__")  # In a dataclass, these read every field.
# These run code, or find variables, that no bytecode names.
_DYNAMIC = frozenset(["eval", "exec", "globals", "__import__", "import_module", "modules"])
# These read attributes or local variables that no bytecode names.
_REFLECTIVE = frozenset(
    [
        *("getattr", "attrgetter", "__getattribute__", "getmembers"),
        *("vars", "locals", "__dict__", "__getstate__", "asdict", "astuple"),
    ]
)
# Python's notes on a class or a module, which running code does not use. Pickling adds `__slotnames__`.
_BOOKKEEPING = frozenset(
    [
        *("__annotations__", "__annotate__", "__annotate_func__", "__annotations_cache__", "__builtins__"),
        *("__cached__", "__dataclass_fields__", "__dataclass_params__", "__doc__", "__file__", "__loader__"),
        *("__firstlineno__", "__path__", "__slotnames__", "__spec__", "__warningregistry__"),
        "__classdictcell__",
    ]
)


@dataclass
class Snapshot:
    parts: dict[str, str | None] = field(default_factory=dict)  # digests by name; None where incomplete
    problem: str | None = None  # why it is incomplete, in plain words
    exhausted: bool = False  # the budget ran out, so the function may reach more than is listed here
    hides_code: bool = False  # it reaches code that could not be read
    builds_sets: bool = False  # as it runs
    may_keep_state: bool = False  # by what its code says, or since it reaches a defaultdict
    imports_from_job: bool = False  # it reaches a module of the job other than the script
    code: dict[str, list[str]] = field(default_factory=dict)  # digests of the job's functions, by name
    libraries: set[str] = field(default_factory=set)  # the trusted packages that the job's code reaches
    words: set[str] = field(default_factory=set)  # the names and strings in those functions
    sets: list[tuple[Any, bool]] = field(default_factory=list)  # each with whether its order may matter

    def digest(self) -> str:
        return hashlib.sha1(repr(sorted(self.parts.items())).encode()).hexdigest()[:16]

    def beyond_stocks_hash(self) -> str | None:
        """The digest, if it has parts that stock's hash leaves out. Otherwise None."""
        of_process = (_ENVIRONMENT, _HASH_SEED, *libraries.PROCESS_STATE, "sys.argv")
        if self.imports_from_job or any(name.startswith(of_process) for name in self.parts):
            return self.digest()
        return None


def take(
    roots: Mapping[str, object],
    memos: Sequence[Memo] = (),
    describe: Describe = lambda value, hashed: None,
    budget: float = BUDGET,
) -> Snapshot:
    """The objects in `memos` are hashed already, so they are searched only for what a pickle leaves out."""
    return _Walk(memos, describe, budget).run(roots)


class _Item(NamedTuple):
    part: str
    value: Any
    name: str = ""  # by which code refers to it; that of an instance's attribute starts with a dot
    depth: int = 0  # of attributes below a variable
    in_library: bool = False  # it is a piece of a trusted library's object; the standard one only carries


class _Exhausted(Exception):
    pass


class _Walk:
    def __init__(self, memos: Sequence[Memo], describe: Describe, budget: float) -> None:
        self._memos, self._describe, self._budget = memos, describe, budget
        self._result = Snapshot()
        self._queue: collections.deque[_Item] = collections.deque()
        self._tokens: dict[str, list[object]] = collections.defaultdict(list)  # by part
        self._incomplete: set[str] = set()
        self._seen: dict[int, tuple[object, str, int]] = {}  # Each is kept, so that its id stays its own.
        self._types: dict[int, tuple[objects.Layout, Callable[[Any], Sequence[object]] | None]] = {}
        self._uses: dict[CodeType, bytecode.Uses] = {}
        self._modules: list[ModuleType] = []  # of trusted libraries
        self._sets: list[_Item] = []
        self._stored_settings: list[tuple[str, str]] = []  # of tokenizers, each with its part
        self._has_scanned_memos = False

    def run(self, roots: Mapping[str, object]) -> Snapshot:
        self._queue.extend(_Item(name, value, name) for name, value in roots.items())
        self._drain()
        for module in self._modules:  # The list grows as their submodules are met.
            self._search_library(module)
            self._drain()
        self._note_orders()
        self._note_tokenizers()
        self._note_environment()
        for part, tokens in self._tokens.items():
            # Later versions of marshal's format tell equal strings apart by their identity.
            digest = hashlib.sha1(marshal.dumps(tokens, 2)).hexdigest()[:16]
            self._result.parts[part] = None if part in self._incomplete else digest
        return self._result

    def _drain(self) -> None:
        while self._queue:
            item = self._queue.popleft()
            try:
                self._visit(item)
            except Unknown as reason:
                is_code = callable(item.value) or issubclass(type(item.value), (ModuleType, GeneratorType))
                self._give_up(item.part, str(reason), hides_code=is_code)
            except _Exhausted:
                self._give_up(item.part, "is more than can be compared in 20 ms", hides_code=False)
                self._incomplete.update(each.part for each in self._queue)
                self._queue.clear()
            except Exception as error:  # A library's object may refuse, or another thread be changing it.
                raise_if_from_signal_handler(error)
                self._give_up(item.part, f"cannot be read ({error!r})")

    def _give_up(self, part: str, reason: str, hides_code: bool = True) -> None:
        self._result.hides_code |= hides_code
        self._write(part)
        self._incomplete.add(part)
        self._result.problem = self._result.problem or f"{part} {reason}"

    def _spend(self, cost: float) -> None:
        """Called before the work. What is too large by itself is left out, and the walk goes on."""
        if cost > BUDGET:
            self._result.exhausted = True
            raise Unknown("is too large to compare")
        self._budget -= cost
        if self._budget < 0:
            self._result.exhausted = True
            raise _Exhausted

    def _write(self, part: str, *tokens: object) -> None:
        self._tokens[part].append(tokens)

    def _add_children(self, item: _Item, children: Sequence[object], in_library: bool = False) -> None:
        self._spend(len(children) * _OBJECT)
        self._write(item.part, len(children))
        in_library = in_library or item.in_library
        self._queue.extend(_Item(item.part, each, "", _NAMED_DEPTH, in_library) for each in children)

    def _add_variable(self, part: str, value: object, name: str, depth: int = 0) -> None:
        self._spend(_OBJECT)
        self._queue.append(_Item(part, value, name, depth))

    def _prefix(self, module: str) -> str:
        """For the names of its variables. Every module of the job that the walk meets passes here."""
        if module in ("__main__", "__mp_main__", "builtins"):
            return ""
        self._result.imports_from_job |= not libraries.is_trusted(module)
        return f"{module}."

    def _place_in_memos(self, value: object) -> tuple[int, int] | None:
        for number, memo in enumerate(self._memos):
            if id(value) in memo:
                return number, memo[id(value)][0]
        return None

    def _visit(self, item: _Item) -> None:
        value, kind = item.value, type(item.value)
        if id(kind) in objects.ATOMS:
            return self._write_atoms(item.part, [value])
        if issubclass(kind, (set, frozenset)):
            self._sets.append(item)
        if value is os.getenv or objects.class_name(kind) == ("os", "_Environ"):
            # Under any other name, the bytecode does not show which variables are read.
            return (
                None if item.name.lstrip(".") in bytecode.ENVIRONMENT else self._write_variables(os.environ)
            )
        if id(value) in self._seen:
            return self._write(item.part, "again", *self._seen[id(value)][1:])
        if not item.in_library:
            self._note_library(value)
        if kind is not tuple:  # Equal tuples may or may not be one object.
            self._seen[id(value)] = value, item.part, len(self._tokens[item.part])
        if kind is FunctionType:
            return self._visit_function(item)
        if issubclass(kind, type):
            return self._visit_class(item)
        if issubclass(kind, ModuleType):
            return self._visit_module(item)
        if issubclass(kind, BuiltinFunctionType):
            self._write(item.part, str(value.__module__), value.__name__)
            return self._add_children(item, [value.__self__] if _is_bound(value) else [])
        return self._visit_instance(item)

    def _note_library(self, value: object) -> None:
        """A known object of another library than the standard one, such as a tokenizer, is only data."""
        package = _package_of(value)
        if not package or not libraries.is_trusted(package):
            return
        if libraries.is_standard(package) or libraries.reader(type(value)) is None:
            self._result.libraries.add(package)

    # Code

    def _visit_function(self, item: _Item) -> None:
        function: FunctionType = item.value
        module, code = str(function.__globals__.get("__name__")), function.__code__
        name = f"{function.__module__}.{function.__qualname__}"
        self._write(item.part, name)
        closure = {}
        for variable, cell in zip(code.co_freevars, function.__closure__ or ()):
            try:
                closure[variable] = cell.cell_contents
            except ValueError:  # It has no value yet.
                continue
        if _is_trusted(module):
            if function.__name__ in _DYNAMIC:
                raise Unknown(f"is {name}, so what it uses cannot be seen")
            # A library's wrapper holds the job's function, and what the job gave with it.
            self._add_children(item, list(closure.values()), not libraries.is_standard(module))
            return
        self._spend(bytecode.length(code) * _INSTRUCTION + _CLASS)
        digest = bytecode.digest(code)
        self._write(_CODE + name, digest)
        prefix = self._prefix(module)
        self._result.code.setdefault(name, []).append(digest)
        uses = self._uses[code] = self._uses.get(code) or bytecode.uses(code)
        self._result.words |= uses.words
        self._result.builds_sets |= uses.builds_sets
        self._result.may_keep_state |= uses.may_keep_state
        self._sets += [_Item(f"a set in {name}", each, variable) for variable, each in uses.sets]
        defaults = zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()))
        for variable, value in (*defaults, *(function.__kwdefaults__ or {}).items()):
            self._add_variable(f"the default {variable} of {name}", value, variable)
        for variable, value in function.__dict__.items():
            self._add_variable(f"{name}.{variable}", value, variable)
        for variable in closure:
            for path in sorted(path for path in uses.closure if path[0] == variable) or [(variable,)]:
                self._follow("", closure, path)
        for path in sorted(uses.globals):
            if path[0] in _DYNAMIC - {"modules"} and path[0] not in function.__globals__:
                raise Unknown(f"leads to {name}, which uses {path[0]}, so what it runs cannot be seen")
            if path == ("hash",) and "hash" not in function.__globals__ and code.co_name != "__hash__":
                self._tokens[_HASH_SEED] = [hash("of any string")]
            self._follow(prefix, function.__globals__, path)
        for imported, taken in uses.imports:
            self._follow_import(function, imported, taken)

    def _follow(self, prefix: str, namespace: Mapping[str, object], path: Sequence[str]) -> None:
        """Of one of the job's modules, only the attribute that the code takes is reached."""
        value: Any = namespace.get(path[0])
        if type(value) is ModuleType and path[1:] and not _is_trusted(_module_name(value)):
            self._follow(self._prefix(_module_name(value)), objects.namespace(value), path[1:])
        elif path[0] in namespace:
            self._add_variable(prefix + path[0], value, path[0])
        elif "__getattr__" in namespace:
            self._add_variable(prefix + "__getattr__", namespace["__getattr__"], "")

    def _follow_import(self, function: FunctionType, imported: str, taken: Sequence[str]) -> None:
        package = function.__globals__.get("__package__")
        name = importlib.util.resolve_name(imported, package) if package else imported
        is_trusted = _is_trusted(name)
        for each in taken:
            _is_trusted(f"{name}.{each}")  # It raises for `from torch import distributed`.
        if is_trusted:
            self._result.libraries.add(name.partition(".")[0])
            # Whether the library has been imported by now makes no difference to the rows.
            module = sys.modules.get(name if taken else name.partition(".")[0])
            self._modules += [module] if module is not None else []
            return
        module = sys.modules.get(name)
        if module is None or any(each not in objects.namespace(module) for each in taken):
            raise Unknown(f"imports {name} as it runs, so that code cannot be seen beforehand")
        for path in [[name, each] for each in taken] or [[name], [name.partition(".")[0]]]:
            self._follow("", sys.modules, path)

    def _visit_class(self, item: _Item) -> None:
        module, name = objects.class_name(item.value)
        self._write(item.part, module, name)
        if not _is_trusted(module):
            self._add_children(item, [type(item.value), *objects.lineage(item.value)[1:]])
            self._add_namespace(f"{self._prefix(module)}{name}.", objects.class_attributes(item.value))

    def _visit_module(self, item: _Item) -> None:
        name = _module_name(item.value)
        self._write(item.part, name)
        if _is_trusted(name):
            self._modules.append(item.value)
        elif type(item.value) is not ModuleType:
            raise Unknown(f"is the lazy module {name}, whose code cannot be seen without loading it")
        else:  # It is used as a value, so any of its attributes may be.
            self._add_namespace(self._prefix(name), objects.namespace(item.value))

    def _add_namespace(self, prefix: str, namespace: Mapping[str, object]) -> None:
        for name, value in list(namespace.items()):
            if name not in _BOOKKEEPING:
                self._add_variable(f"{prefix}{name}", value, name)

    def _search_library(self, module: ModuleType) -> None:
        """Look for the few things in a trusted module that differ between ranks, or that lead to them."""
        prefix, namespace = _module_name(module), objects.namespace(module)
        for word in sorted(self._result.words & namespace.keys()):
            value: Any = namespace[word]
            if value is sys.argv:
                self._queue.append(_Item("sys.argv", value))
            elif prefix in ("sys", "importlib") and word in _DYNAMIC:
                self._give_up(f"{prefix}.{word}", "is used, so what the function runs cannot be seen")
            elif issubclass(type(value), ModuleType) and _module_name(value).startswith(f"{prefix}."):
                if libraries.is_distributed(_module_name(value)):
                    self._give_up("the function", f"can reach {_module_name(value)}")
                elif not any(value is known for known in self._modules):
                    self._modules.append(value)

    # Data

    def _visit_instance(self, item: _Item) -> None:
        value, kind = item.value, type(item.value)
        module, name = objects.class_name(kind)
        is_library = _is_trusted(module)
        if id(kind) not in self._types:
            self._spend(_CLASS)
            self._types[id(kind)] = objects.layout(kind), libraries.reader(kind)
            if not is_library:
                self._add_variable(self._prefix(module) + name, kind, "")
        layout, reader = self._types[id(kind)]
        place = self._place_in_memos(value)
        self._write(item.part, module, name, place)
        if reader is not None and (settings := libraries.stored_settings(value)):
            self._stored_settings.append((item.part, settings))
        described = self._describe(value, place is not None)
        if described is None and reader is not None:
            described = () if place else reader(value)
        if described is not None:
            return self._add_children(item, described, in_library=not libraries.is_standard(module))
        if not layout.complete and not place:
            raise Unknown(f"is or holds a {self._prefix(module)}{name}, which cannot be compared")
        if issubclass(layout.base, objects.CONTAINERS):
            self._visit_members(item, layout, place is not None)
        elif id(layout.base) in objects.ATOMS:  # such as a member of an IntEnum
            self._write_atoms(item.part, layout.base.__getnewargs__(value))
        attributes = layout.attributes(value)
        in_library = is_library and (item.in_library or not libraries.is_standard(module))
        # These only carry the job's function and data.
        is_library = is_library and module not in ("builtins", "functools", "types", "argparse")
        if place and is_library:  # What a library leaves out of its own pickle is its own business.
            attributes = {key: each for key, each in attributes.items() if self._place_in_memos(each)}
        self._spend(len(attributes) * _OBJECT)
        is_named = item.depth < _NAMED_DEPTH and len(attributes) <= _NAMED_ATTRIBUTES
        for key, each in attributes.items():
            if type(key) is not str:
                raise Unknown("has an attribute whose name is no string")
            part = f"{item.part}.{key}" if is_named else item.part
            if not is_named:
                self._write(part, key)
            self._queue.append(_Item(part, each, f".{key}", item.depth + 1, in_library))

    def _visit_members(self, item: _Item, layout: objects.Layout, is_hashed: bool) -> None:
        self._result.may_keep_state |= layout.base is collections.defaultdict
        count = layout.base.__len__(item.value) * (2 if issubclass(layout.base, dict) else 1)
        if is_hashed and count > _MANY_MEMBERS:
            return self._scan_memos(item)
        self._spend(count * _MEMBER)
        members = layout.members(item.value)
        if item.name in _KEYWORDS and layout.base is dict and set(map(type, members[: count // 2])) <= {str}:
            for key, each in zip(members, members[count // 2 :]):
                self._add_variable(f"{item.part}.{key}", each, str(key))
            return None
        if is_hashed:
            others = [each for each in members if id(type(each)) not in objects.ATOMS]
            return self._add_children(item, others) if len(others) <= _FEW_MEMBERS else self._scan_memos(item)
        if not _are_atoms(members):
            return self._add_children(item, members)
        if issubclass(layout.base, (set, frozenset)):
            self._spend(count * _MEMBER * 4)
            members = sorted(members, key=repr)
        return self._write_atoms(item.part, members)

    def _write_atoms(self, part: str, atoms: Sequence[object]) -> None:
        self._spend(_BYTE * sum(len(each) for each in atoms if type(each) is str or type(each) is bytes))
        self._write(part, hashlib.sha1(marshal.dumps(list(atoms), 2)).digest())

    def _scan_memos(self, item: _Item) -> None:
        """A large hashed table is not searched. All but the plain data of the whole pickle stands for it."""
        if not self._has_scanned_memos:
            self._has_scanned_memos = True
            for memo in self._memos:
                self._spend(len(memo) * _MEMBER / 2)
                others = [each for _, each in memo.values() if id(type(each)) not in _PLAIN]
                self._add_children(item, others)

    # What is known only once all the code has been read

    def _note_orders(self) -> None:
        """The order of a set follows the hash seed. It counts unless the code only tests for members."""
        used = [uses for code, uses in self._uses.items() if code.co_name not in _GENERATED]
        tested = set().union(*(uses.tested for uses in used))
        read = set().union(*(uses.read for uses in used))
        found = self._result
        has_unseen_reads = found.hides_code or found.exhausted or not found.words.isdisjoint(_REFLECTIVE)
        for item in self._sets:
            names = {item.name, "." + item.name.lstrip(".")}  # A module's variable is also its attribute.
            matters = tested.isdisjoint(names) or not read.isdisjoint(names)
            matters = matters or (has_unseen_reads and item.name != bytecode.TESTED_CONSTANT)
            self._result.sets.append((item.value, matters))
            if matters and not item.in_library and item.part not in self._incomplete:
                base: Any = set if issubclass(type(item.value), set) else frozenset
                first = [each for each, _ in zip(base.__iter__(item.value), range(_FEW_MEMBERS))]
                atoms = [each for each in first if id(type(each)) in objects.ATOMS]
                self._write(_ORDER + item.part, *atoms)

    def _note_tokenizers(self) -> None:
        if not self._result.words.isdisjoint(libraries.TOKENIZER_BYPASSES):
            for part, settings in self._stored_settings:
                self._write(part, settings)

    def _note_environment(self) -> None:
        for part, (words, read) in libraries.PROCESS_STATE.items():
            if not self._result.words.isdisjoint(words):
                self._write(part, read())
        named = set().union(*(uses.variables for uses in self._uses.values()))
        self._write_variables(os.environ if None in named else filter(None, named))

    def _write_variables(self, names: Iterable[str]) -> None:
        for name in sorted(names):
            self._tokens[_ENVIRONMENT + name] = [os.environ.get(name)]


def _is_trusted(module: str) -> bool:
    """Raises for a module through which ranks talk to each other."""
    if libraries.is_distributed(module):
        raise Unknown(f"can reach {module}")
    return libraries.is_trusted(module)


def _package_of(value: Any) -> str:
    """Where a module, function or class comes from, or the class of any other object."""
    kind = type(value)
    if issubclass(kind, ModuleType):
        module = _module_name(value)
    elif kind is FunctionType or issubclass(kind, BuiltinFunctionType):
        module = str(value.__module__ or "")
    else:
        module = objects.class_name(value if issubclass(kind, type) else kind)[0]
    return module.partition(".")[0]


def _is_bound(function: BuiltinFunctionType) -> bool:
    """A native method such as `items.append` has an object behind it. A module's function does not."""
    return function.__module__ is None and not issubclass(type(function.__self__), ModuleType)


def _are_atoms(values: Iterable[object]) -> bool:
    return objects.ATOMS.issuperset(map(id, map(type, values)))


def _module_name(module: ModuleType) -> str:
    return str(objects.namespace(module).get("__name__"))
