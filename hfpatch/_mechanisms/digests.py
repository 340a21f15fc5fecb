"""Digests of the parts of a function, by name: its code, and what it has captured."""

from __future__ import annotations

import functools
import hashlib
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Callable, Iterator

_DEPTH = 3  # of attributes
_ATTRIBUTES = 400  # An object with more holds data.


def of_code(code: CodeType) -> str:
    """Comments, line numbers and the file's name do not count."""
    return hashlib.sha256(repr(_plain(code)).encode(errors="replace")).hexdigest()[:16]


def _plain(value: Any) -> Any:
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, [_plain(constant) for constant in value.co_consts]
    return sorted(map(repr, value)) if isinstance(value, frozenset) else value


def of_captured(function: Any, digest: Callable[[Any], str], named: dict[str, Any]) -> dict[str, str | None]:
    """Of what `function` holds and of the `named` values, down to attributes. None where that fails."""
    found: dict[str, str | None] = {}
    pending, seen = [(name, value, 0) for name, value in (*named.items(), *_held(function))], {id(function)}
    for name, value, depth in pending:
        if isinstance(value, (FunctionType, MethodType, functools.partial)):
            if id(value) not in seen:
                seen.add(id(value))
                pending += [(*pair, depth) for pair in _held(value)]
        elif depth < _DEPTH and (attributes := _attributes(value)):
            pending += [(f"{name}.{key}", each, depth + 1) for key, each in attributes.items()]
        elif not isinstance(value, ModuleType) and name not in found:
            found[name] = None
            with suppress(Exception):
                found[name] = digest(value)
    return found


def _attributes(value: Any) -> dict[str, Any]:
    """Only where they are the object's state. The keys of a dict may be data, so they are never named."""
    if isinstance(value, (type, ModuleType, dict, list)) or hasattr(value, "_fingerprint"):
        return {}
    attributes = getattr(value, "__dict__", {})
    return attributes if len(attributes) <= _ATTRIBUTES and not hasattr(value, "__setstate__") else {}


def _held(function: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(function, functools.partial):
        yield from (
            (f"argument {index}", value) for index, value in enumerate((function.func, *function.args))
        )
        yield from function.keywords.items()
    elif isinstance(function, MethodType):
        yield from (("self", function.__self__), ("method", function.__func__))
    elif not isinstance(function, FunctionType):
        yield from [("self", function)] * (function is not None)
    elif "site-packages" not in function.__code__.co_filename:
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            with suppress(ValueError):  # It has no value yet.
                yield name, cell.cell_contents
        yield from zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()))
        yield from (function.__kwdefaults__ or {}).items()
        yield from (
            (name, function.__globals__[name]) for name in _names(code) if name in function.__globals__
        )


def _names(code: CodeType) -> list[str]:
    return [
        *code.co_names,
        *(name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each)),
    ]
