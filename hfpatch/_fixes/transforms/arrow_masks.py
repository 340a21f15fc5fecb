"""A `filter` obeys a mask that is an Arrow array.

Before 3.3 stock asks Python whether each of its scalars is true, and old releases of pyarrow always say yes.
So every row is kept. Only a call of the function shows what it returns, so the fingerprint stays stock's.
"""

from __future__ import annotations

import functools
from typing import Any, Callable

import pyarrow

from hfpatch import _decisions
from hfpatch._engine.call import Call

_COLUMNS = (pyarrow.Array, pyarrow.ChunkedArray)


def _plain_mask(function: Callable[..., Any], /, *args: object, **kwargs: object) -> object:
    mask = function(*args, **kwargs)
    if not isinstance(mask, (*_COLUMNS, pyarrow.Scalar)):
        return mask
    plain = mask.as_py() if isinstance(mask, pyarrow.Scalar) else mask.to_pylist()
    if not (all(plain) if isinstance(plain, list) else plain):
        change = "its function returns an Arrow mask, for which stock keeps every row"
        _decisions.corrected(
            "right-rows", "it applied a filter's Arrow mask", "filter", change, _decisions.SAME_NAME
        )
    return plain


def indices(call: Call) -> object:
    """A function that is called for each row of Python values is spared the cost of a wrapper."""
    if call.get("batched") or any(isinstance(each, (*_COLUMNS, pyarrow.Table)) for each in call.args):
        call.set("function", functools.partial(_plain_mask, call.get("function")))
    return call()
