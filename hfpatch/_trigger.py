"""Calls back just before a watched module runs, and again when it has finished.

This runs at the start of every interpreter, so it uses only modules that Python has loaded already,
and lies outside `_engine` to save loading that package.
"""

import _thread
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any, Callable, Sequence

_watched: "dict[str, Callable[[str, bool], None]]" = {}  # A callback takes the name, and whether it has run.
_searching: "set[tuple[int, str]]" = set()


class _Finder:
    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name not in _watched:
            return None
        # Other import hooks delegate as this one does, which leads back here.
        search = (_thread.get_ident(), name)
        if search in _searching:
            return None
        _searching.add(search)
        try:
            for finder in list(sys.meta_path):
                spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(spec)  # type: ignore[assignment]
                    return spec
            return None
        finally:
            _searching.discard(search)


class _Loader:
    """Stands in for the real loader until the module runs, and is gone from it by then."""

    def __init__(self, spec: "ModuleSpec") -> None:
        self._spec = spec
        self._real: Any = spec.loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(object.__getattribute__(self, "_real"), name)

    def exec_module(self, module: "ModuleType") -> None:
        if self._spec.loader is self:  # type: ignore[comparison-overlap]
            self._spec.loader = module.__loader__ = self._real
        self._announce(module, False)
        self._real.exec_module(module)
        self._announce(module, True)

    def _announce(self, module: "ModuleType", ran: bool) -> None:
        callback = _watched.get(self._spec.name)
        if callback is not None and sys.modules.get(self._spec.name) is module:
            callback(self._spec.name, ran)


_FINDER = _Finder()


def _stamp() -> object:
    """The time and size of this file, which any installer replaces. It is read without importing `os`."""
    folder = sys.modules["hfpatch"].__path__[0]
    try:
        return __spec__.loader.path_stats(f"{folder}/_trigger.py")  # type: ignore[union-attr]
    except (OSError, AttributeError):  # The file has gone, or lies in an archive.
        return None


_FIRST_STAMP = _stamp()


def check_files_unchanged() -> None:
    """The modules of two releases of hfpatch must never run together."""
    if _stamp() != _FIRST_STAMP:
        raise ImportError("hfpatch's files were replaced, removed or closed to this user after the job began")


def installed() -> bool:
    return bool(_watched)


def install(names: "Sequence[str]", callback: "Callable[[str, bool], None]") -> None:
    _watched.update(dict.fromkeys(names, callback))
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    for name in names:
        if _is_imported(name):
            callback(name, True)


def uninstall() -> None:
    _watched.clear()
    while _FINDER in sys.meta_path:
        sys.meta_path.remove(_FINDER)


def _is_imported(name: str) -> bool:
    # Another thread may have begun this import before the finder was in place. Its module lock
    # exists before `sys.modules` has an entry, so waiting on the lock leaves no gap.
    machinery = sys.modules.get("_frozen_importlib")
    if machinery is not None and name in getattr(machinery, "_module_locks", ()):
        machinery._lock_unlock_module(name)
    module = sys.modules.get(name)
    return module is not None and not getattr(getattr(module, "__spec__", None), "_initializing", False)
