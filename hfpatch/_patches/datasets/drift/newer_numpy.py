"""newer-numpy: `datasets` gets the numpy that it was written for.

In numpy 2, ``np.array(copy=False)`` raises where it used to copy, which breaks the numpy and torch
formats and `stratify_by_column` before 2.21. numpy has also dropped aliases that `datasets` used.
"""

from __future__ import annotations

import numpy

from hfpatch import _decisions
from hfpatch._engine import gates
from hfpatch._engine.patch import Call, Change, Hook, Release, Supply

# The alias, what it stood for, and the first release of `datasets` that does without it.
_ALIASES = (
    ("object", object, (2, 4)),
    ("bool", bool, (2, 4)),
    ("str", str, (2, 4)),
    ("int", int, (2, 5)),
    ("unicode_", numpy.str_, (3, 1)),
)
_COPYING = (
    ("formatting.formatting", (2, 21)),
    ("formatting.torch_formatter", (2, 6)),
    ("formatting.jax_formatter", (2, 6)),
    ("features.features", (3, 1)),
)


def _array(call: Call) -> object:
    if call.kwargs.get("copy") is False:
        _decisions.fired("newer-numpy", "it let numpy copy where that is needed")
        call.kwargs["copy"] = None  # only if needed
    return call()


def _changes(release: Release) -> list[Change]:
    strict = gates.release(numpy.__version__) >= (2,)
    return [
        *(
            Supply("numpy", name, value, "datasets")
            for name, value, before in _ALIASES
            if release < before and name not in vars(numpy)
        ),
        *(Hook(f"datasets.{name}", "np.array", _array) for name, end in _COPYING if strict and release < end),
    ]


CHANGES = {"datasets": _changes}
