"""Puts hooks on a library with wrapt, and takes them off again."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from contextlib import ExitStack
from types import FunctionType, ModuleType
from typing import Any

from hfpatch._engine.patch import Assign, Call, Hook


class _Seam:
    """One replaced attribute. With no hooks left, references that others took behave as stock."""

    def __init__(self, original: Any) -> None:
        self.original = original
        self.hooks: list[Hook] = []
        self.wrappers: list[Any] = []
        self.positional: list[str] = []

    def use(self, hooks: list[Hook]) -> None:
        self.hooks, self.wrappers[:] = hooks, [hook.wrapper for hook in hooks]


_seams: dict[tuple[int, str], _Seam] = {}  # by the id of the attribute's owner, and its name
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
    *steps, name = hook.path.split(".")
    parent: Any = sys.modules[hook.module]
    for step in steps:
        if isinstance(real := getattr(parent, step), ModuleType):
            _replace(parent, step, real, _View(real), undo)
        parent = getattr(parent, step)
    seam = _seams.get((id(parent), name)) or _open_seam(parent, name, hook, undo)
    if hook in seam.hooks:
        return
    layers = [other.layer for other in (*seam.hooks, hook)]
    if seam.hooks and (None in layers or len(set(layers)) < len(layers) or hook.raw or seam.hooks[0].raw):
        raise TypeError(f"{hook.module}.{hook.path} has another hook, and they do not each declare a layer")
    if hook.needs:
        parameters = inspect.signature(seam.original).parameters
        for missing in set(hook.needs) - set(parameters):
            raise TypeError(f"{hook.module}.{hook.path} has no parameter {missing!r}")
        seam.positional[:] = [name for name, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    undo.callback(seam.use, seam.hooks)
    seam.use(sorted([*seam.hooks, hook], key=lambda hook: hook.layer or 0))


def assign(change: Assign, undo: ExitStack) -> None:
    *steps, name = change.path.split(".")
    parent = functools.reduce(getattr, steps, sys.modules[change.module])
    _replace(parent, name, vars(parent).get(name, change.value), change.value, undo, remember=False)


def _open_seam(parent: Any, name: str, hook: Hook, undo: ExitStack) -> _Seam:
    import wrapt

    original: Any = wrapt.resolve_path(parent, name)[2]
    decorated = isinstance(original, (staticmethod, classmethod))
    seam = _Seam(original.__func__ if decorated else original)
    if not callable(seam.original):
        raise TypeError(f"{hook.module}.{hook.path} is not callable")
    patched = hook.wrapper(original) if hook.raw else _wrap(seam.original, seam.wrappers, seam.positional)
    places = [(parent, name)]
    if isinstance(parent, ModuleType) and getattr(original, "__module__", None) == hook.module:
        places = _aliases(hook.module, original)
    elif isinstance(parent, ModuleType):  # It came from elsewhere, but pickle must find the replacement here.
        patched.__module__, patched.__name__, patched.__qualname__ = hook.module, name, name
    for owner, alias in places:
        _replace(owner, alias, original, type(original)(patched) if decorated else patched, undo)
        _seams[id(owner), alias] = seam
        undo.callback(_seams.pop, (id(owner), alias))
    return seam


def _wrap(original: Any, wrappers: list[Any], positional: list[str]) -> Any:
    make_call = Call

    def patched(*args: Any, **kwargs: Any) -> Any:
        for first in wrappers:
            return first(make_call(original, args, kwargs, positional, wrappers[1:]))
        return original(*args, **kwargs)

    # A plain function, because wrapt's own wrappers cannot be pickled for workers or fingerprints.
    # It has no globals, because dill before 0.3.6 pickles a method together with those.
    plain = FunctionType(patched.__code__, {"__name__": __name__}, closure=patched.__closure__)
    return functools.wraps(original, updated=("__dict__",) if inspect.isfunction(original) else ())(plain)


def _replace(
    parent: Any, name: str, original: Any, replacement: Any, undo: ExitStack, remember: bool = True
) -> None:
    import wrapt

    inherited = name not in vars(parent)
    wrapt.apply_patch(parent, name, replacement)
    new, old = (
        v.__func__ if isinstance(v, (staticmethod, classmethod)) else v for v in (replacement, original)
    )
    if remember:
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


def _aliases(defining_module: str, function: Any) -> list[tuple[Any, str]]:
    """The names under which the library's own modules have imported `function`."""
    package = defining_module.partition(".")[0]
    return [
        (module, alias)
        for name, module in sys.modules.copy().items()
        if name.partition(".")[0] == package and module is not None
        for alias, value in vars(module).copy().items()
        if value is function
    ]
