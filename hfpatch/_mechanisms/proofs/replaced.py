"""A library's version stands for its code only while nobody has put other code into its modules."""

from __future__ import annotations

import functools
import os
import sys
from types import FunctionType
from typing import Any, Iterable

from hfpatch._mechanisms.proofs import objects

STANDARD = os.path.dirname(os.__file__) + os.sep
# Beside the standard library, the packages whose functions and classes are imported by the listed modules.
_LIBRARIES = frozenset(
    """PIL hfpatch huggingface_hub jinja2 numpy packaging regex sentencepiece tiktoken tokenizers torch
    transformers typing_extensions""".split()
)


def first_in(modules: Iterable[str]) -> str | None:
    """The name of a function or class that comes from elsewhere, in one of these modules or their classes."""
    for module in sorted(sys.modules.keys() & set(modules)):
        namespace: dict[str, Any] = objects.namespace(sys.modules[module])
        for name, value in list(namespace.items()):
            if _is_foreign(value):
                return f"{module}.{name}"
            if issubclass(type(value), type) and objects.class_name(value)[0] == module:
                for member, method in objects.class_attributes(value).items():
                    if _is_foreign(unwrapped(method)):
                        return f"{module}.{name}.{member}"
    return None


def unwrapped(member: Any) -> Any:
    """The function behind a member of a class. Anything else stands for itself."""
    if objects.is_one_of(type(member), staticmethod, classmethod, property):
        member = member.fget if type(member) is property else member.__func__
    return member.__wrapped__ if type(member) is functools._lru_cache_wrapper else member


def _is_foreign(value: Any) -> bool:
    if type(value) is FunctionType:
        return not _is_known(str(value.__globals__.get("__name__")))
    if issubclass(type(value), type):
        return not _is_known(objects.class_name(value)[0])
    return objects.is_one_of(type(value), functools.partial, functools.partialmethod)


@functools.lru_cache(maxsize=None)
def _is_known(module: str) -> bool:
    if module.partition(".")[0] in _LIBRARIES or module in sys.builtin_module_names:
        return True
    if module.startswith("namedtuple_"):  # where the `__new__` of a named tuple is made
        return True
    file = objects.namespace(sys.modules[module]).get("__file__") if module in sys.modules else None
    return type(file) is str and file.startswith(STANDARD) and "-packages" not in file
