"""`from_pandas` takes a categorical column, and stores its values.

Before 2.20 it raises a `NotImplementedError` that has no message.
"""

from __future__ import annotations

import pandas

from hfpatch import _decisions
from hfpatch._engine.call import Call


def from_pandas(call: Call) -> object:
    try:
        return call()
    except NotImplementedError:
        frame = call.get("df")
        names = [name for name, kind in frame.dtypes.items() if isinstance(kind, pandas.CategoricalDtype)]
        if not names:
            raise
    _decisions.fired("exact-values", "it stored the values of a categorical column")
    call.set("df", frame.astype(dict.fromkeys(names, object)))
    return call()
