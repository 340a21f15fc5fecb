"""What a function can get at: the names that its code uses, and the objects that it holds.

The job's own code is followed through closures, globals, classes and imported modules. An installed
library's code is not, unless the function itself is from that library. Nothing is run or imported.
"""

from __future__ import annotations

import functools
import itertools
import logging
import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Callable, Iterable, Iterator

_MEMBERS = 1000  # of each container; beyond that it is data
_ATOMS = frozenset([int, float, bool, bytes, type(None)])
_LIBRARIES = ("site-packages", "dist-packages")
_STANDARD = (os.path.dirname(os.__file__) + os.sep, "<frozen ")
_FRAMEWORKS = ("datasets", "transformers", "builtins", "functools")  # They only carry the job's function.


@dataclass
class References:
    names: set[str] = field(default_factory=set)  # of attributes, globals and imports
    strings: set[str] = field(default_factory=set)  # the short ones, in code and in data
    objects: dict[int, Any] = field(default_factory=dict)
    variables: dict[tuple[str, str], Any] = field(default_factory=dict)  # global data, by module and name

    def modules(self) -> Iterator[str]:
        """The module that each object is, or is from."""
        return map(_module_of, self.objects.values())


def reachable(*roots: Any, opaque: Callable[[Any], bool] = lambda value: False) -> References:
    """The attributes of `opaque` objects are left out."""
    found, pending = References(), list(roots)
    homes: set[str] = set()
    modules: list[ModuleType] = []
    while pending:
        value = pending.pop()
        if type(value) is str and _is_new(value, found):
            found.strings.add(value)
        elif _is_new(value, found):
            found.objects[id(value)] = value
            with suppress(Exception):  # a proxy that cannot be looked into, or a container that is changing
                if callable(value) and not homes and _package_of(value) not in _FRAMEWORKS:
                    homes.add(_package_of(value))
                modules += [value] if _is_own_module(value, homes) else []
                pending.extend(reversed(list(_held_by(value, homes, found, opaque))))
        if not pending:  # Any name that the code uses may be an attribute of any module that it holds.
            named = (value for module in modules for value in _look_up(vars(module), found.names, found))
            pending = [value for value in named if _is_new(value, found)]
    return found


def is_the_jobs(function: FunctionType) -> bool:
    """As opposed to an installed library's, or Python's."""
    package = _package_of(function)
    return package != "hfpatch" and _is_own(function.__code__.co_filename, package, set())


def _is_new(value: Any, found: References) -> bool:
    if type(value) is str:
        return len(value) < 100 and value not in found.strings
    return type(value) not in _ATOMS and id(value) not in found.objects


def _held_by(value: Any, homes: set[str], found: References, opaque: Callable[[Any], bool]) -> Iterable[Any]:
    kind = type(value)
    if kind is FunctionType:
        cells = (cell.cell_contents for cell in value.__closure__ or () if not repr(cell).endswith("empty>"))
        yield from (*cells, value.__defaults__, value.__kwdefaults__, vars(value))
        if _is_own(value.__code__.co_filename, _package_of(value), homes):
            yield from _named_by(value, homes, found)
    elif issubclass(kind, type):
        if _is_own_module(sys.modules.get(value.__module__), homes):
            yield from (*value.__bases__, *vars(value).values())
    elif kind in (MethodType, BuiltinMethodType, staticmethod, classmethod, property, functools.partial):
        parts = ("__func__", "__self__", "fget", "func", "args", "keywords")
        yield from (getattr(value, part, None) for part in parts)
    elif not issubclass(kind, (ModuleType, logging.Logger)):  # A logger leads to all the others.
        for container in (dict, list, tuple, set, frozenset):
            if issubclass(kind, container):
                yield from itertools.islice(
                    dict.values(value) if container is dict else container.__iter__(value), _MEMBERS
                )
        yield kind
        if kind.__dictoffset__ and not opaque(value):
            yield object.__getattribute__(value, "__dict__")


def _named_by(function: FunctionType, homes: set[str], found: References) -> Iterator[Any]:
    names: set[str] = set()
    codes = [function.__code__]
    for code in codes:
        names.update(code.co_names)
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        yield from (constant for constant in code.co_consts if not isinstance(constant, CodeType))
    found.names |= names
    yield from (sys.modules[name] for name in names if _is_own_module(sys.modules.get(name), homes))
    yield from _look_up(function.__globals__, names, found)


def _look_up(namespace: dict[str, Any], names: set[str], found: References) -> Iterator[Any]:
    for name in names & namespace.keys():
        yield (value := namespace[name])
        if not issubclass(type(value), (ModuleType, type, FunctionType)) and not name.startswith("__"):
            found.variables[str(namespace.get("__name__")), name] = value


def _is_own_module(module: Any, homes: set[str]) -> bool:
    if not issubclass(type(module), ModuleType):
        return False
    name = str(vars(module).get("__name__"))
    file = vars(module).get("__file__")
    return name in ("__main__", "__mp_main__") or bool(file and _is_own(file, name.partition(".")[0], homes))


def _is_own(file: str, package: str, homes: set[str]) -> bool:
    if any(folder in file for folder in _LIBRARIES):
        return package in homes
    return not file.startswith(_STANDARD) and package not in _FRAMEWORKS


def _module_of(value: Any) -> str:
    if issubclass(type(value), ModuleType):
        return str(vars(value).get("__name__"))
    return str((value if issubclass(type(value), (type, FunctionType)) else type(value)).__module__)


def _package_of(value: Any) -> str:
    return _module_of(value).partition(".")[0]
