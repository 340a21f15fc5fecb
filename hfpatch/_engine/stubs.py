"""Puts one stub on each stock attribute that has steps, with wrapt, and takes it off again."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from contextlib import ExitStack
from types import FunctionType, ModuleType
from typing import Any, Callable, NamedTuple

from hfpatch._engine import dependencies, loading
from hfpatch._engine.call import Call
from hfpatch._engine.rows import How, Step
from hfpatch._faults import or_stock


class Entry(NamedTuple):
    """A step of an applied patch."""

    place: tuple[int, int]  # that of its fix in the table, and its own in the fix
    part: loading.Part
    name: str
    how: How


class _Plan(NamedTuple):
    function: Callable[..., Any]  # stock's, or what decorates it
    contexts: tuple[Callable[[Call], Any], ...]  # the first steps, as long as they are `How.ENTERS`
    steps: tuple[Callable[[Call], Any], ...]  # the others


class _Stub:
    """The steps on one attribute. The first call loads them."""

    def __init__(self, attribute: str, original: Callable[..., Any], positional: list[str]) -> None:
        self.attribute, self.original = attribute, original
        self.positional = positional  # the names of stock's positional parameters, if a step needs them
        self.entries: list[Entry] = []
        self.plan: _Plan | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickled, (self.attribute, self.original, self.positional)

    def add(self, entry: Entry) -> None:
        self.entries, self.plan = sorted([*self.entries, entry], key=lambda each: each.place), None

    def remove(self, entry: Entry) -> None:
        self.entries, self.plan = [each for each in self.entries if each is not entry], None

    def make_plan(self) -> _Plan:
        entries, function = self.entries, self.original
        contexts: list[Callable[[Call], Any]] = []
        steps: list[Callable[[Call], Any]] = []
        # A step that several rows name runs once, in the place of the first.
        for name, how in {each.name: each.how for each in entries if loading.is_applied(*each.part)}.items():
            step = loading.find(name)
            if how is How.DECORATES:
                function = step(function)
            elif how is How.WRAPS:
                steps.append(step)
            elif how is How.LOOKS:
                steps.append(functools.partial(_then_look, step))
            elif steps:
                steps.append(functools.partial(_inside, step))
            else:
                contexts.append(step)
        plan = _Plan(function, tuple(contexts), tuple(steps))
        if entries is self.entries:  # Otherwise another thread has applied a patch meanwhile.
            self.plan = plan
        return plan


def _inside(context: Callable[[Call], Any], call: Call) -> object:
    with context(call):
        call.result = call()
    return call.result


def _then_look(look: Callable[[Call], None], call: Call) -> object:
    call.result = call()
    with or_stock("look at a call for the journal"):
        look(call)
    return call.result


def _unpickled(attribute: str, original: Callable[..., Any], positional: list[str]) -> _Stub:
    """An old dill pickles a method with its closure. The copy gets the steps of the process that loads it."""
    ours = (stub for stub in _installed.values() if stub.attribute == attribute)
    return next(ours, None) or _Stub(attribute, original, positional)


def _stand_in(stub: _Stub) -> Any:
    original, make_call, make_stack = stub.original, Call, ExitStack

    def patched(*args: object, **kwargs: object) -> object:
        if not stub.entries:  # It has been taken off, and someone has kept a reference.
            return original(*args, **kwargs)
        function, contexts, steps = stub.plan or stub.make_plan()
        if contexts:
            call = make_call(function, args, kwargs, stub.positional, steps)
            with make_stack() as stack:
                for context in contexts:
                    stack.enter_context(context(call))
                call.result = call()
            return call.result
        if steps:
            return steps[0](make_call(function, args, kwargs, stub.positional, steps[1:]))
        return function(*args, **kwargs)

    # A plain function, because wrapt's own wrappers cannot be pickled for workers or fingerprints.
    # It has no globals, because dill before 0.3.6 pickles a method together with those.
    plain = FunctionType(patched.__code__, {"__name__": __name__}, closure=patched.__closure__)
    return functools.wraps(original, updated=("__dict__",) if inspect.isfunction(original) else ())(plain)


_installed: dict[tuple[int, str], _Stub] = {}  # by the id of the attribute's owner, and its name
_originals: dict[int, tuple[Any, Any]] = {}  # by the id of a replacement: the replacement, and the original


class _View:
    """Another module as one patched module sees it. Functions set here leave the real one alone."""

    def __init__(self, module: ModuleType) -> None:
        vars(self)["_module"] = module

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_module"), name)

    def __reduce__(self) -> tuple[object, ...]:
        # dill can copy a module's globals along with a function that was defined in it.
        # It is written as dill writes the module, since a fingerprint is made from those bytes.
        load = getattr(sys.modules.get("dill._dill"), "_import_module", importlib.import_module)
        return load, (self._module.__name__,)

    def __setattr__(self, name: str, value: object) -> None:
        if callable(value) or isinstance(value, _View) or name in vars(self):
            vars(self)[name] = value
        else:
            setattr(self._module, name, value)


def stock(value: object) -> Any:
    """What stood in the place of `value` before any stub, or `value` if it is not ours."""
    while id(value) in _originals:
        value = _originals[id(value)][1]
    return value


def install(step: Step, entry: Entry, undo: ExitStack) -> None:
    """Add `entry` to the stub of the step's attribute, and push each change's reversal on `undo`."""
    *owners, name = step.path.split(".")
    parent: Any = sys.modules[step.module]
    for owner in owners:
        if isinstance(real := getattr(parent, owner), ModuleType):
            _replace(parent, owner, real, _View(real), undo)
        parent = getattr(parent, owner)
    stub = _installed.get((id(parent), name)) or _put_stub(parent, name, step, undo)
    if stub.attribute != f"{step.module}:{step.path}":
        raise TypeError(f"{step.module}.{step.path} has a stub already, as {stub.attribute}")
    if step.parameters:
        parameters = _parameters(stub.original)
        for missing in set(step.parameters) - set(parameters):
            raise TypeError(f"{step.module}.{step.path} has no parameter {missing!r}")
        stub.positional = [key for key, each in parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    stub.add(entry)
    undo.callback(stub.remove, entry)


@functools.lru_cache(maxsize=None)
def _parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(function).parameters)


def plan_anew() -> None:
    """Another thread may have made a plan while a patch's steps were there and its code was not expected."""
    for stub in _installed.values():
        stub.entries, stub.plan = list(stub.entries), None


def assign(step: Step, value: object, undo: ExitStack) -> None:
    *owners, name = step.path.split(".")
    parent = functools.reduce(getattr, owners, sys.modules[step.module])
    _replace(parent, name, vars(parent).get(name, value), value, undo, remember=False)


def _put_stub(parent: object, name: str, step: Step, undo: ExitStack) -> _Stub:
    original: Any = dependencies.wrapt().resolve_path(parent, name)[2]
    decorated = isinstance(original, (staticmethod, classmethod))
    function = original.__func__ if decorated else original
    if not callable(function):
        raise TypeError(f"{step.module}.{step.path} is not callable")
    stub = _Stub(f"{step.module}:{step.path}", function, [])
    patched = _stand_in(stub)
    places = [(parent, name)]
    if isinstance(parent, ModuleType) and getattr(original, "__module__", None) == step.module:
        places = _aliases(step.module, original)
    elif isinstance(parent, ModuleType):  # It came from elsewhere, but pickle must find the replacement here.
        patched.__module__, patched.__name__, patched.__qualname__ = step.module, name, name
    for owner, alias in places:
        _replace(owner, alias, original, type(original)(patched) if decorated else patched, undo)
        _installed[id(owner), alias] = stub
        undo.callback(_installed.pop, (id(owner), alias))
    return stub


def _replace(
    parent: object, name: str, original: object, replacement: object, undo: ExitStack, remember: bool = True
) -> None:
    wrapt = dependencies.wrapt()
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


def _aliases(defining_module: str, function: object) -> list[tuple[object, str]]:
    """The names under which the library's own modules have imported `function`."""
    modules = _modules_of(defining_module.partition(".")[0], len(sys.modules))
    return [
        (each, name) for each in modules for name, value in vars(each).copy().items() if value is function
    ]


@functools.lru_cache(maxsize=4)
def _modules_of(package: str, count: int) -> list[ModuleType]:
    """`count` is that of all modules, so that the list is made again after an import."""
    ours = (name for name in sys.modules.copy() if name.startswith(package))
    return [sys.modules[name] for name in ours if name.partition(".")[0] == package and sys.modules[name]]
