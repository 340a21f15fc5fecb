"""Where a patch applies. This is data, so a patch that cannot apply is never loaded."""

from __future__ import annotations

import functools
import sys
from dataclasses import dataclass
from typing import Callable

from hfpatch._engine import dependencies
from hfpatch._engine.patch import Release, Shared


@dataclass(frozen=True)
class Needs:
    """A range of releases of a distribution, or of "python"."""

    distribution: str
    since: Release = ()
    before: Release | None = None


@dataclass(frozen=True)
class Target:
    """The part of a patch that belongs to one library. It is applied whole or not at all."""

    distribution: str
    module: str  # applied once this module has run
    since: Release
    newest_major: int  # later major versions have not been tested and are skipped
    needs: tuple[Needs, ...] = ()
    probe: Callable[[], str | None] | None = None  # gives the reason if the patch has nothing to do here
    common: tuple[Shared, ...] = ()  # hooks that go with those of any patch of this library
    early: bool = False  # applied just before `module` runs instead
    auxiliary: bool = False  # it only assists another target, so `status` leaves it out unless it fails


@dataclass(frozen=True)
class Patch:
    name: str
    # The package of its file. That file's `CHANGES` has a function of the release for each target module.
    folder: str
    cures: str
    targets: tuple[Target, ...]
    opt_in: bool = False
    by_name: bool = False  # it can change a job that works, so HFPATCH_ENABLE=all leaves it off
    only_looks: bool = False  # it changes nothing, and is applied only with HFPATCH_OBSERVE
    requires: tuple[str, ...] = ()  # patches without which it can do nothing
    included_in: tuple[str, ...] = ()  # patches that cannot work without also giving `included`
    included: str = "its cure"


def version(distribution: str, package: str = "") -> str | None:
    """What the package says if it is loaded, and otherwise what is installed."""
    if distribution == "python":
        return _dotted(sys.version_info[:3])
    loaded = getattr(sys.modules.get(package or distribution), "__version__", None)
    if loaded is not None:
        return str(loaded)
    from importlib import metadata

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


@functools.lru_cache(maxsize=None)
def release(version: str) -> Release:
    return (*dependencies.version_class()(version).release, 0, 0)[:3]


def loaded(package: str) -> Release:
    """The release of a package that has been imported."""
    return release(sys.modules[package].__version__)


def refusal(target: Target, found: str) -> str | None:
    """Why `target` does not apply to this version of its library, or None if it does."""
    library = f"{target.distribution} {found}"
    if release(found) < target.since:
        return f"{library} is older than {_dotted(target.since)}, the oldest that this patch covers"
    if release(found)[0] > target.newest_major:
        return f"{library} is newer than {target.newest_major}.x, the newest tested"
    for needs in target.needs:
        other = version(needs.distribution)
        if other is None:
            return f"{needs.distribution} is not installed"
        if release(other) < needs.since or (needs.before and release(other) >= needs.before):
            return f"not needed with {needs.distribution} {other}"
    return target.probe() if target.probe else None


def _dotted(numbers: Release) -> str:
    return ".".join(map(str, numbers))
