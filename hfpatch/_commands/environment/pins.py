"""Finds the pin that would mend a library, from the installed versions and what they require."""

from __future__ import annotations

from importlib import metadata
from typing import Any, Iterator

from hfpatch._engine import gates


def mending(failure: dict[str, Any]) -> list[str]:
    """The requirements to install, or none if no cause is known."""
    packages = failure["packages"]
    if pin := _for_clash_with_numpy(packages):
        return [pin]
    unmet = [requirement for package in reversed(packages) for requirement in _unmet(package)]
    missing = [failure["missing"]] if failure["missing"] and "." not in failure["missing"] else []
    return list(dict.fromkeys(unmet or missing))


def _for_clash_with_numpy(packages: list[str]) -> str | None:
    """pip allows these pairs, and they cannot be imported."""
    numpy, pyarrow, pandas, datasets = (
        gates.release(gates.version(name) or "0") for name in ("numpy", "pyarrow", "pandas", "datasets")
    )
    if "pyarrow" in packages and (1,) <= numpy < (2,) and pyarrow >= (26,):
        return "pyarrow<22" if datasets < (5,) else "pyarrow<26"
    is_old = ("pyarrow" in packages and pyarrow < (16,)) or ("pandas" in packages and pandas < (2, 2, 2))
    return "numpy<2" if is_old and numpy >= (2,) else None


def _unmet(distribution: str) -> Iterator[str]:
    try:
        from packaging.requirements import Requirement

        requirements = [Requirement(text) for text in metadata.requires(distribution) or ()]
    except (ImportError, ValueError):  # It is no distribution, or `packaging` itself is what is missing.
        return
    for wanted in requirements:
        if wanted.marker is None or wanted.marker.evaluate({"extra": ""}):
            found = gates.version(wanted.name)
            if found is None or not wanted.specifier.contains(found, prereleases=True):
                yield f"{wanted.name}{wanted.specifier}"
