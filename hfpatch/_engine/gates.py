"""Tells from the installed releases which rows of the table apply."""

from __future__ import annotations

import functools
import sys
from typing import Tuple

from hfpatch import _journal
from hfpatch._engine import dependencies
from hfpatch._engine.rows import ALL, Fix, Releases, Step, Target

Release = Tuple[int, ...]


def version(distribution: str, package: str = "") -> str | None:
    """What the package says if it is loaded, and otherwise what is installed."""
    if distribution == "python":
        return ".".join(map(str, sys.version_info[:3]))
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


def is_among(found: str, releases: Releases) -> bool:
    first, end = releases
    return release(first) <= release(found) and (end is None or release(found) < release(end))


def is_too_new(target: Target, found: str) -> bool:
    return release(found)[0] > target.newest_major


def refusal(fix: Fix, found: str) -> str | None:
    """Why `fix` does not apply to this version of its library, or None if it does."""
    target, library = fix.target, f"{fix.target.distribution} {found}"
    if release(found) < release(target.oldest):
        return f"{library} is older than {target.oldest}, the oldest that this patch covers"
    if is_too_new(target, found):
        return f"{library} is newer than {target.newest_major}.x, the newest tested"
    ranges = [fix.releases] if fix.releases else [fault.releases for fault in fix.faults] or [ALL]
    if not any(is_among(found, releases) for releases in ranges):
        return f"not needed with {library}"
    for needs in fix.needs:
        other = version(needs.distribution)
        if other is None:
            return f"{needs.distribution} is not installed"
        if not is_among(other, (needs.since, needs.before)):
            return f"not needed with {needs.distribution} {other}"
    return fix.probe() if fix.probe else None


def keeps_journal() -> bool:
    return _journal.folder() is not None


def is_needed(step: Step, found: str) -> bool:
    return is_among(found, step.releases) and (step.when is None or step.when())
