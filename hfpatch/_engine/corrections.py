"""A patch that is a folder, with one small file for each correction."""

from __future__ import annotations

import importlib
from typing import Callable, Mapping, Optional, Tuple

from hfpatch._engine import gates
from hfpatch._engine.patch import Change, Release
from hfpatch._engine.registry import is_applied

Releases = Tuple[Release, Optional[Release]]  # the first that has the fault, and the first that has not


def _is_among(release: Release, releases: Releases) -> bool:
    return release >= releases[0] and (releases[1] is None or release < releases[1])


def gathered(package: str, files: Mapping[str, Releases]) -> Callable[[Release], list[Change]]:
    """Each file has a function `changes` of the release, and is not loaded on other releases."""

    def changes(release: Release) -> list[Change]:
        needed = (name for name, releases in files.items() if _is_among(release, releases))
        modules = [importlib.import_module(f"{package}.{name}") for name in needed]
        return [change for module in modules for change in module.changes(release)]

    return changes


def tester(patch: str, files: Mapping[str, Releases]) -> Callable[[str], bool]:
    """For the owner of a shared hook: a test of whether it is to run the step in one of `files`."""
    return lambda file: is_applied(patch) and _is_among(gates.loaded("datasets"), files[file])
