"""Finds the pin that would mend a library, from the installed versions and what they require."""

from __future__ import annotations

from importlib import metadata
from typing import Any, Iterator

from hfpatch._engine import gates

# Pairs that pip allows and that cannot be imported together. A row has the releases of a library that
# break, whether numpy is 2 or later, and the pin.
_CLASHES = (
    ("pyarrow", (22,), (999,), False, "pyarrow<22"),
    ("pyarrow", (0,), (16,), True, "numpy<2"),
    ("pandas", (0,), (2, 2, 2), True, "numpy<2"),
)


def mending(failure: dict[str, Any]) -> list[str]:
    """The requirements to install, or none if no cause is known."""
    packages, numpy = failure["packages"], gates.version("numpy")
    for library, since, before, is_numpy_2, pin in _CLASHES:
        found = gates.version(library) if library in packages and numpy else None
        if (
            found
            and since <= gates.release(found) < before
            and (gates.release(str(numpy)) >= (2,)) == is_numpy_2
        ):
            return [pin]
    unmet = [requirement for package in reversed(packages) for requirement in _unmet(package)]
    missing = [failure["missing"]] if failure["missing"] and "." not in failure["missing"] else []
    return list(dict.fromkeys(unmet or missing))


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
