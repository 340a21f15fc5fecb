"""Attributes that a dependency has dropped, given back to `datasets` and to nobody else.

The dependency gets a module ``__getattr__`` that looks at who is asking. Unlike a private view of
the module, this also serves ``from dependency import name`` and code that runs during an import.
"""

from __future__ import annotations

import sys
from contextlib import ExitStack

from hfpatch import _decisions
from hfpatch._engine.rows import Step


def install(step: Step, value: object, undo: ExitStack, patch: str) -> None:
    namespace = vars(sys.modules[step.module])
    previous = namespace.get("__getattr__")
    live = [step]

    def lookup(name: str) -> object:
        if live and name == step.path and _asking_package() == "datasets":
            _decisions.fired(patch, f"it supplied {step.module}.{name}")
            return value
        if previous is None:
            raise AttributeError(f"module {step.module!r} has no attribute {name!r}")
        return previous(name)

    def restore() -> None:
        live.clear()
        if namespace.get("__getattr__") is lookup:  # Or someone has patched on top of ours; theirs stays.
            del namespace["__getattr__"]
            namespace.update({"__getattr__": previous} if previous else {})

    namespace["__getattr__"] = lookup
    undo.callback(restore)


def hide_submodules(package: str, known: set[str]) -> None:
    """Keep the submodules that only we have imported out of ``from package import *``.

    It would put `datasets.io` in the place of the job's own `io`. They can still be asked for by name.
    """
    namespace = vars(sys.modules[package])
    names = [name for name in list(namespace) if name not in known and f"{package}.{name}" in sys.modules]
    if not names:
        return
    hidden, previous = {name: namespace[name] for name in names}, namespace.get("__getattr__")

    def lookup(name: str) -> object:
        if name in hidden:
            return hidden[name]
        if previous is None:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return previous(name)

    namespace["__getattr__"] = lookup
    for name in names:
        namespace.pop(name, None)


def _asking_package() -> str:
    frame = sys._getframe(1)
    while frame.f_globals.get("__package__") == __package__ and frame.f_back is not None:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).partition(".")[0]
