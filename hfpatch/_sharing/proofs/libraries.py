"""A listed member counts with all that its Python code can reach by name in its library.

A version would not do, since jobs patch libraries in memory and people edit installed files. The library's
own code is not judged here, for the list has done that. Anybody else's code that is found in it is refused.
"""

from __future__ import annotations

import builtins
import functools
import hashlib
import marshal
import os
import sys
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MethodDescriptorType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any, Callable, Iterable, Iterator, Tuple

from hfpatch._sharing.proofs import bytecode, listed, objects
from hfpatch._sharing.proofs.evidence import Evidence

STANDARD = os.path.dirname(os.__file__) + os.sep

# The modules whose names are followed start with one of these. Of any other, only a function's code counts.
_FOLLOWED = (
    *(f"{name}." for name in listed.MEMBERS if name not in ("builtins", "logging", "typing", "warnings")),
    *("jinja2.", "markupsafe.", "sre_", "tokenizers.", "transformers.models.", "transformers.tokenization_"),
    *("transformers.utils.chat_", "transformers.utils.generic."),
)
# Beside the standard library, the packages whose code the followed modules hold as they are installed.
_AUTHORS = frozenset(
    """PIL hfpatch huggingface_hub jinja2 markupsafe numpy packaging pyarrow regex tokenizers torch
    transformers typing_extensions xxhash""".split()
)
# The objects that the followed modules hold, and that are not looked into, have classes of these modules.
_OPAQUE = (
    "_collections",
    "_contextvars",
    "_json",
    "_thread",
    "genericpath",
    "huggingface_hub.hf_api",  # A tokenizer uses its client only to load and to upload, which are not listed.
    "inspect",
    "logging",
    "random",
    "transformers.file_utils",  # Before transformers 4.18, the members of its enums.
    "typing",
)
# Calls fill these with what they would otherwise compute again. `reach.py` looks into `dispatch_table`.
_CACHES = frozenset(
    """_byte_quoter_factory _cache _cache2 _hextobyte _inverted_ _lexer_cache _locale_sensitive _named_args
    _parse_cache _replacement_cache _safe_quoters _value2member_map_ dispatch_table""".split()
)
_BUILTINS = frozenset(listed.MEMBERS["builtins"].split()) - {"print"}

_NATIVE = (GetSetDescriptorType, MethodDescriptorType, WrapperDescriptorType)

_Named = Tuple[str, Any]


def digests(evidence: Evidence) -> Iterator[tuple[str, bytes]]:
    """A digest of each listed member that the proof has met. Code that several members reach is read once."""
    seen: dict[int, tuple[int, object]] = {}  # Each value is kept, so that its id stays its own.
    for name, member in sorted(evidence.members.items()):
        yield name, _digest(name, member, seen, evidence)


def _digest(name: str, member: object, seen: dict[int, tuple[int, object]], evidence: Evidence) -> bytes:
    found = hashlib.sha256()
    pending: list[_Named] = [(name, member)]
    while pending:
        name, value = pending.pop()
        spend = functools.partial(evidence.spend, name)
        spend(1)
        if id(value) in seen:
            written: Any = seen[id(value)][0]
        elif id(type(value)) in objects.ATOMS or (_is_container(value) and objects.is_plain([value], spend)):
            written = [value]
        elif not _is_known(home := _home(value)) or not _is_readable(type(value), home):
            evidence.refuse(f"{name} has been replaced by code of {home}")
            continue
        else:
            seen[id(value)] = len(seen), value
            parts = [each for each in _parts(name, value, home) if each[0].rpartition(".")[2] not in _CACHES]
            written = _title(value), [part for part, _ in parts]
            pending += parts
        found.update(marshal.dumps(written, 2))
    return found.digest()


def added_to_templates() -> Iterator[str]:
    """The names under which every template can reach something that is not Jinja's own or a plain builtin."""
    defaults: Any = objects.namespace(sys.modules["jinja2.defaults"])
    for table in ("DEFAULT_FILTERS", "DEFAULT_NAMESPACE", "DEFAULT_TESTS"):
        for name, value in defaults[table].items():
            is_builtin = (member := listed.member(value)) and member.module in ("builtins", "operator")
            if not (is_builtin or _home(value).startswith(("jinja2.", "markupsafe"))):
                yield name


def _is_container(value: object) -> bool:
    return objects.is_one_of(type(value), dict, list, tuple)


def _is_readable(kind: type, home: str) -> bool:
    """Whether an object's class shows what it does.

    A mock's does not: its class is the standard library's, and its behaviour is in the instance.
    """
    if (
        kind is FunctionType
        or issubclass(kind, (type, ModuleType))
        or home == "builtins"
        or _is_followed(home)
    ):
        return True
    return home in ("", *_OPAQUE) or home.startswith("_cython_") or listed.reader(kind) is not None


def _home(value: Any) -> str:
    """The module that has the code of a function or a class, or of an object's class."""
    kind = type(value)
    if kind is FunctionType:
        return str(value.__globals__.get("__name__"))
    return objects.class_name(value if issubclass(kind, type) else kind)[0]


def _title(value: Any) -> object:
    kind = type(value)
    if kind is FunctionType:
        return bytecode.digest(value.__code__)
    if issubclass(kind, ModuleType):
        return objects.namespace(value).get("__name__")
    if issubclass(kind, (set, frozenset)):
        return sorted(repr(each if objects.is_plain([each]) else _title(each)) for each in value)
    if kind is BuiltinFunctionType or kind is range or objects.class_name(kind) == ("numpy", "ufunc"):
        return repr(value).partition(" at 0x")[0]
    return objects.class_name(value if issubclass(kind, type) else kind)


def _parts(name: str, value: Any, home: str) -> Iterator[_Named]:
    kind = type(value)
    if kind is FunctionType:
        yield from _of_function(value, home)
    elif kind is BuiltinFunctionType:
        yield name, value.__self__
    elif issubclass(kind, type):
        if _is_followed(home) and objects.is_written_in_python(value):
            name = ".".join(objects.class_name(value))
            yield name, objects.lineage(value)[1:]
            yield from _labelled(name, objects.class_attributes(value).items())
        elif home == "tokenizers":  # Its native classes let a job set attributes.
            attributes = objects.class_attributes(value).items()
            yield from _labelled(
                name, ((label, each) for label, each in attributes if type(each) not in _NATIVE)
            )
    elif (known := listed.reader(kind)) and known[0] in ("re", "regex", "_regex", "builtins", "operator"):
        yield name, tuple(known[1](value))
    elif not issubclass(kind, ModuleType) and (home == "builtins" or _is_followed(home)):
        layout = _layout(kind)
        yield name, kind
        yield from _labelled(name, layout.attributes(value).items())
        if issubclass(layout.base, (dict, list, tuple)):
            yield from ((name, each) for each in layout.members(value))
        elif id(layout.base) in objects.ATOMS:
            yield name, layout.base.__getnewargs__(value)


def _labelled(name: str, attributes: Iterable[tuple[str, object]]) -> Iterator[_Named]:
    """Sorted, since some native classes get their attributes in another order in each process."""
    labelled = ((f"{name}.{label}", each) for label, each in attributes if label not in objects.BOOKKEEPING)
    return iter(sorted(labelled, key=lambda pair: pair[0]))


def _of_function(function: Any, home: str) -> Iterator[_Named]:
    name = f"{home}.{function.__qualname__}"
    cells = map(objects.contents, function.__closure__ or ())  # A decorator has what it wraps in these.
    yield from ((name, each) for each in cells if _is_followed(home) or type(each) is FunctionType)
    if _is_followed(home):
        yield name, (function.__defaults__, function.__kwdefaults__)
        names = _names(function.__code__)
        yield from ((f"builtins.{each}", vars(builtins).get(each)) for each in names if each in _BUILTINS)
        yield from _taken(function.__globals__, names, set())


def _taken(namespace: dict[str, Any], names: tuple[str, ...], done: set[int]) -> Iterator[_Named]:
    """A module's values under `names`.

    Where such a value is a module, its values under `names` follow too.
    """
    done.add(id(namespace))
    for name in (each for each in names if each in namespace and not each.startswith("__")):
        yield f"{namespace['__name__']}.{name}", namespace[name]
        if type(namespace[name]) is ModuleType:
            inner = objects.namespace(namespace[name])
            if id(inner) not in done and _is_followed(str(inner.get("__name__"))):
                yield from _taken(inner, names, done)


@functools.lru_cache(maxsize=None)
def _names(code: CodeType) -> tuple[str, ...]:
    inner = (name for each in bytecode.nested(code) for name in _names(each))
    return tuple(dict.fromkeys((*code.co_names, *inner)))


_layout: Callable[[type], objects.Layout] = functools.lru_cache(maxsize=None)(objects.layout)


@functools.lru_cache(maxsize=None)
def _is_followed(module: str) -> bool:
    return f"{module}.".startswith(_FOLLOWED)


@functools.lru_cache(maxsize=None)
def _is_known(module: str) -> bool:
    """`namedtuple` and Cython make up a module for their functions, or name none."""
    package = module.partition(".")[0]
    if module == "requests.exceptions":  # An old transformers catches these where it loads a tokenizer.
        return True
    if package in (*_AUTHORS, *sys.builtin_module_names, "") or package.startswith(
        ("namedtuple_", "_cython_")
    ):
        return True
    file = objects.of_module(module, "__file__")
    return _is_followed(module.lstrip("_")) or (
        type(file) is str and file.startswith(STANDARD) and "-packages" not in file
    )
