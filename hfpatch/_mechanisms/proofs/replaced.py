"""A library's version stands for its code only while nobody has put other code into its modules."""

from __future__ import annotations

import abc
import functools
import hashlib
import marshal
import os
import sys
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from hfpatch._mechanisms.proofs import objects
from hfpatch._mechanisms.proofs.evidence import Evidence

STANDARD = os.path.dirname(os.__file__) + os.sep
# Beside the standard library, the packages whose functions and classes are imported by the listed modules.
_LIBRARIES = frozenset(
    """PIL hfpatch huggingface_hub jinja2 numpy packaging regex sentencepiece tiktoken tokenizers torch
    transformers typing_extensions""".split()
)
_MAKERS = ("collections", "contextlib", "dataclasses", "namedtuple_", "reprlib")  # of their classes' methods


def digest(module: str, evidence: Evidence) -> bytes:
    """Of a module's plain values. It refuses any code in the module or its classes that is not known."""
    namespace: dict[str, Any] = dict(objects.namespace(sys.modules[module]))
    constants = {}
    for name, value in namespace.items():
        if objects.is_plain([value]):
            constants.update({} if name.startswith("_") else {name: value})
        elif callable(value) and not _is_known(_home(value)):
            evidence.refuse(f"{module}.{name} has been replaced")
        elif _is_plain_class(value) and _home(value) == module:
            for member, method in objects.class_attributes(value).items():
                if member not in objects.BOOKKEEPING and not _is_own(unwrapped(method), module):
                    evidence.refuse(f"{module}.{name}.{member} has been replaced")
    return hashlib.sha256(marshal.dumps(constants, 2)).digest()


def unwrapped(member: Any) -> Any:
    """The function behind a member of a class. Anything else stands for itself."""
    if objects.is_one_of(type(member), staticmethod, classmethod, property):
        member = member.fget if type(member) is property else member.__func__
    return member.__wrapped__ if type(member) is functools._lru_cache_wrapper else member


def _home(value: Any) -> str:
    """The module whose code runs when `value` is called. It is empty for what only holds other code."""
    kind = type(value := unwrapped(value))
    if kind is FunctionType:
        return str(value.__globals__.get("__name__"))
    if kind is BuiltinFunctionType:
        return str(value.__module__ or "builtins")
    if objects.is_one_of(kind, functools.partial, functools.partialmethod, MethodType):
        return ""
    return objects.class_name(value if issubclass(kind, type) else kind)[0]


def _is_plain_class(value: Any) -> bool:
    return objects.is_one_of(type(value), type, abc.ABCMeta) and objects.is_written_in_python(value)


def _is_own(member: Any, module: str) -> bool:
    if not callable(member) and type(member) is not functools.partialmethod:
        return True
    if type(member) is BuiltinFunctionType and member.__name__ == "__new__":  # of a native class
        return True
    home = _home(member)
    return home == module or home.partition(".")[0] in _LIBRARIES or home.startswith(_MAKERS)


@functools.lru_cache(maxsize=None)
def _is_known(module: str) -> bool:
    if module.partition(".")[0] in _LIBRARIES or module in sys.builtin_module_names:
        return True
    file = objects.of_module(module, "__file__")
    return type(file) is str and file.startswith(STANDARD) and "-packages" not in file
