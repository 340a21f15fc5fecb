"""Puts hooks on a library with wrapt, and takes them off again."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from contextlib import ExitStack
from types import FunctionType, ModuleType
from typing import Any

from hfpatch._engine.patch import Call, Hook

_originals: dict[int, tuple[Any, Any]] = {}  # id of a replacement -> (it, what it replaced)


class _View:
    """Another module as one patched module sees it. Functions set here leave the real one alone."""

    def __init__(self, module: ModuleType) -> None:
        vars(self)["_module"] = module

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_module"), name)

    def __reduce__(self) -> tuple[Any, ...]:
        # dill can copy a module's globals along with a function that was defined in it.
        return importlib.import_module, (self._module.__name__,)

    def __setattr__(self, name: str, value: Any) -> None:
        if callable(value) or isinstance(value, _View) or name in vars(self):
            vars(self)[name] = value
        else:
            setattr(self._module, name, value)


def stock(value: Any) -> Any:
    """What stood in the place of `value` before any hook, or `value` if it is not ours."""
    while id(value) in _originals:
        value = _originals[id(value)][1]
    return value


def install(hook: Hook, undo: ExitStack) -> None:
    """Install `hook`, whose module is imported, and push each step's reversal on `undo`."""
    import wrapt

    module = sys.modules[hook.module]
    *steps, name = hook.path.split(".")
    parent: Any = module
    for step in steps:
        if isinstance(getattr(parent, step), ModuleType):
            real = getattr(parent, step)
            _replace(parent, step, real, _View(real), undo)
        parent = getattr(parent, step)
    original = wrapt.resolve_path(parent, name)[2]
    if hook.raw:
        patched = hook.wrapper(original)
    elif isinstance(original, (staticmethod, classmethod)):
        patched = type(original)(_wrap(original.__func__, hook, undo))
    else:
        patched = _wrap(original, hook, undo)
    _replace(parent, name, original, patched, undo)
    if parent is module and getattr(original, "__module__", None) == hook.module:
        for other, alias in _aliases(hook.module, original):
            _replace(other, alias, original, patched, undo)
    elif parent is module:  # It came from elsewhere, but pickle must find the replacement here.
        patched.__module__, patched.__name__, patched.__qualname__ = hook.module, name, name


def _wrap(original: Any, hook: Hook, undo: ExitStack) -> Any:
    if not callable(original):
        raise TypeError(f"{hook.module}.{hook.path} is not callable")
    parameters = inspect.signature(original).parameters if hook.needs else {}
    for name in hook.needs:
        if name not in parameters:
            raise TypeError(f"{hook.module}.{hook.path} has no parameter {name!r}")
    positional = tuple(name for name, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD)
    # Emptied on undo, so that references which others took meanwhile also behave as stock.
    live = [hook.wrapper]
    undo.callback(live.clear)

    make_call = Call

    def patched(*args: Any, **kwargs: Any) -> Any:
        for wrapper in live:
            return wrapper(make_call(original, args, kwargs, positional))
        return original(*args, **kwargs)

    # A plain function, because wrapt's own wrappers cannot be pickled for workers or fingerprints.
    # It has no globals, because dill before 0.3.6 pickles a method together with those.
    plain = FunctionType(patched.__code__, {"__name__": __name__}, closure=patched.__closure__)
    return functools.wraps(original, updated=("__dict__",) if inspect.isfunction(original) else ())(plain)


def _replace(parent: Any, name: str, original: Any, replacement: Any, undo: ExitStack) -> None:
    import wrapt

    inherited = name not in vars(parent)
    wrapt.apply_patch(parent, name, replacement)
    new, old = (
        v.__func__ if isinstance(v, (staticmethod, classmethod)) else v for v in (replacement, original)
    )
    _originals[id(new)] = (new, old)

    def restore() -> None:
        _originals.pop(id(new), None)
        if vars(parent).get(name) is not replacement:
            return  # Someone has patched on top of ours; theirs stays.
        if inherited:
            delattr(parent, name)
        else:
            wrapt.apply_patch(parent, name, original)

    undo.callback(restore)


def _aliases(defining_module: str, function: Any) -> list[tuple[ModuleType, str]]:
    """The names under which the library's own modules have imported `function`."""
    package = defining_module.partition(".")[0]
    return [
        (module, alias)
        for name, module in sys.modules.copy().items()
        if name.partition(".")[0] == package and module is not None
        for alias, value in vars(module).copy().items()
        if value is function
    ]
