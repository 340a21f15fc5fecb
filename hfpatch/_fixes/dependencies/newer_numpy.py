"""newer-numpy: `datasets` gets the numpy that it was written for.

In numpy 2, ``np.array(copy=False)`` raises where it used to copy, which breaks the numpy and torch
formats and `stratify_by_column` before 2.21. numpy has also dropped aliases that `datasets` used.
"""

from __future__ import annotations

import numpy

from hfpatch import _decisions
from hfpatch._engine.call import Call

# What the dropped aliases stood for
OBJECT, BOOL, STR, INT, UNICODE = object, bool, str, int, numpy.str_


def array(call: Call) -> object:
    if call.kwargs.get("copy") is False:
        _decisions.fired("newer-numpy", "it let numpy copy where that is needed")
        call.kwargs["copy"] = None  # only if needed
    return call()
