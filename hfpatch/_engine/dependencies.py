"""The three calls that hfpatch makes of wrapt and packaging.

The copy that `enable --site` makes does without both. An environment may have none, or one that is too old.
No release of either runs on all the Pythons that it serves, and one on the path would show to the job.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import os
import re
from types import SimpleNamespace
from typing import Any

from hfpatch import _filenames

_HOME = os.path.basename(os.path.dirname(os.path.dirname(_filenames.__file__)))


@functools.lru_cache(maxsize=None)
def wrapt() -> Any:
    return _import("wrapt", SimpleNamespace(resolve_path=_resolve_path, apply_patch=setattr))


@functools.lru_cache(maxsize=None)
def version_class() -> Any:
    return _import("packaging.version", SimpleNamespace(Version=_version)).Version


def _import(name: str, stand_in: object) -> Any:
    return stand_in if _HOME.startswith(_filenames.SITE_COPY) else importlib.import_module(name)


def _resolve_path(parent: object, name: str) -> tuple[object, str, object]:
    """A class gives its attribute as it was defined, so that a static method stays one."""
    found = inspect.getattr_static(parent, name) if isinstance(parent, type) else getattr(parent, name)
    return parent, name, found


def _version(text: str) -> object:
    if (numbers := re.match(r"v?(?:\d+!)?(\d+(?:\.\d+)*)", text)) is None:
        raise ValueError(f"{text!r} is no version")
    return SimpleNamespace(release=tuple(map(int, numbers[1].split("."))))
