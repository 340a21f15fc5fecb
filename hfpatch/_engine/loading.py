"""Imports the code of an applied patch when a call first needs it.

A patch is loaded whole. If that fails, none of its steps ever runs, and its calls go on as on stock.
There is no lock here: Python's own lock on each module makes one thread wait for another's import.

Code that is loaded late keeps the modules that it imports, so a patch is loaded only while the libraries'
modules are those of the import. Such code imports no other names, and looks a class up at each use.
"""

from __future__ import annotations

import importlib
import os
import sys
import threading
import time
from types import ModuleType
from typing import Any, Callable, Mapping, NamedTuple, Sequence, Tuple

from hfpatch import _paths, _trigger  # noqa: F401 (`_paths` must be loaded early.)
from hfpatch._engine.call import Call
from hfpatch._engine.rows import UPKEEP
from hfpatch._faults import raise_if_from_signal_handler
from hfpatch._log import warn_once

Part = Tuple[str, str]  # a patch's name, and the module of one of its targets

_FORK_WAITS_SECONDS = 30
_IMPORTED_LATE = "datasets fsspec huggingface_hub io numpy os pandas pyarrow shutil xxhash".split()
_REMEDY = "HFPATCH_STRICT=1 loads every patch at import."


class _Code(NamedTuple):
    names: Sequence[str]
    fail: Callable[[str], None]  # is given the reason


_unloaded: dict[Part, _Code] = {}
_verdicts: dict[Part, bool] = {}  # whether each is in force, once a call has needed it
_found: dict[str, Any] = {}  # by name
_modules: dict[str, ModuleType] = {}  # ours
_threads: set[int] = set()  # those that are loading now
_as_imported: list[tuple[str, Mapping[str, object], str, object]] = []  # a name, where it is bound, its value
_was_forked_midway = False


def is_applied(patch: str, module: str = "datasets") -> bool:
    """Whether the patch is in force. This loads its code, and the answer then holds for good."""
    part = (patch, module)
    if part in _unloaded:
        _load(part)
    return _verdicts.get(part, False)


def is_unloaded(part: Part) -> bool:
    return part in _unloaded


def load_all() -> None:
    """No call needs these patches yet, so none is given up if this is a bad moment to load it."""
    if _unloaded and _hindrance() is None:
        for part in list(_unloaded):
            is_applied(*part)


def expect(part: Part, names: Sequence[str], fail: Callable[[str], None]) -> None:
    _unloaded[part] = _Code(names, fail)


def forget_all() -> None:
    _unloaded.clear()
    _verdicts.clear()
    _as_imported.clear()


def find(name: str) -> Any:
    """What "file:name" stands for, or the module itself for "file"."""
    if name not in _found:
        _found[name] = _resolve(name)
    return _found[name]


def _load(part: Part) -> None:
    if (code := _unloaded.get(part)) is None:  # Another thread has just loaded it.
        return
    problem = None
    try:
        if missing := [name for name in code.names if name not in _found]:
            _found.update(_import(missing))
    except Exception as error:
        raise_if_from_signal_handler(error)
        problem = f"{type(error).__name__}: {error}"
    # The first verdict holds. A stream that has begun without a patch could not be resumed with it.
    is_in_force = _verdicts.setdefault(part, problem is None)
    _unloaded.pop(part, None)
    if problem is not None and not is_in_force:
        code.fail(problem)
        others = sorted({patch for patch, _ in list(_unloaded)} - {UPKEEP})
        later = f" These are not loaded yet, and may be lost too: {', '.join(others)}." if others else ""
        message = f"{part[0]} could not be loaded ({problem}). The job goes on without it.{later} {_REMEDY}"
        warn_once(message, "loading")


def note_libraries() -> None:
    """Call this once `datasets` has been imported."""
    if _as_imported or not _unloaded:
        return
    modules: dict[str, Any] = sys.modules.copy()
    for name, module in modules.items():
        if name in _IMPORTED_LATE or name.startswith("datasets."):
            parent, _, last = name.rpartition(".")
            _as_imported.append((name, sys.modules, name, module))
            if parent in modules and vars(modules[parent]).get(last) is module:
                _as_imported.append((name, vars(modules[parent]), last, module))
    for name in {"datasets", "pyarrow"} & modules.keys():
        namespace = vars(modules[name])
        _as_imported.append((f"{name}.__version__", namespace, "__version__", namespace.get("__version__")))


def _hindrance() -> str | None:
    """What keeps a patch from being loaded safely at this moment."""
    if _was_forked_midway:
        return "this process was forked while another thread was loading a patch"
    if threading.get_ident() in _threads:  # That import goes on only after this call.
        return "a signal handler or a finalizer interrupts the loading of another"
    for name, namespace, key, value in _as_imported:
        now = namespace.get(key)
        # A reload of a library binds its version again, to an equal text.
        if now is not value and not (type(now) is str and now == value):
            return f"the job has replaced {name}"
    return None


def _import(names: Sequence[str]) -> dict[str, Any]:
    if hindrance := _hindrance():
        raise ImportError(hindrance)
    try:
        _threads.add(threading.get_ident())
        # A job's tests may restore an earlier `sys.modules`, and two copies of a module would share no state.
        sys.modules.update(_modules)
        _trigger.check_files_unchanged()
        found = {name: _resolve(name) for name in names}
        _trigger.check_files_unchanged()
        _modules.update(
            (name, each) for name, each in sys.modules.copy().items() if name.startswith("hfpatch.")
        )
        return found
    finally:
        _threads.discard(threading.get_ident())


def _resolve(name: str) -> Any:
    file, _, member = name.partition(":")
    module = importlib.import_module(f"hfpatch.{file}")
    return getattr(module, member) if member else module


def load_for_child(call: Call) -> object:
    """A step before `multiprocessing` forks. Otherwise each worker would load the patches for itself."""
    load_all()
    return call()


def _before_fork() -> None:
    """A child would wait for ever on the lock of a module that another thread is importing."""
    deadline = time.monotonic() + _FORK_WAITS_SECONDS
    while _threads - {threading.get_ident()} and time.monotonic() < deadline:
        time.sleep(0.005)


def _after_fork() -> None:
    global _was_forked_midway
    if others := _threads - {threading.get_ident()}:
        _was_forked_midway = True
        _threads.difference_update(others)


# The job may change its working folder before a patch is loaded.
sys.modules["hfpatch"].__path__[:] = map(os.path.abspath, sys.modules["hfpatch"].__path__)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
