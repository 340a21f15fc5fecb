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
_CHANGE = "its function returns an Arrow mask, for which stock keeps every row"


def _plain(mask: object) -> object:
    if isinstance(mask, pyarrow.Scalar):
        return mask.as_py()
    return mask.to_pylist() if isinstance(mask, _COLUMNS) else mask


def _drops_rows(plain: object) -> bool:
    return not (all(plain) if isinstance(plain, list) else plain)


def _plain_mask(function: Callable[..., Any], /, *args: object, **kwargs: object) -> object:
    mask = function(*args, **kwargs)
    if (plain := _plain(mask)) is not mask and _drops_rows(plain):
        what = "it applied a filter's Arrow mask"
        _decisions.corrected("right-rows", what, "filter", _CHANGE, _decisions.SAME_NAME)
    return plain


def _same_mask(function: Callable[..., Any], /, *args: object, **kwargs: object) -> object:
    mask = function(*args, **kwargs)
    if (plain := _plain(mask)) is not mask and _drops_rows(plain):
        _decisions.foresee("right-rows", "filter", _CHANGE, is_certain=False)
    return mask


def _through(wrapper: Callable[..., object], call: Call) -> object:
    """A function that is called for each row of Python values is spared the cost of a wrapper."""
    if call.get("batched") or any(isinstance(each, (*_COLUMNS, pyarrow.Table)) for each in call.args):
        call.set("function", functools.partial(wrapper, call.get("function")))
    return call()


indices = functools.partial(_through, _plain_mask)
looking_at_masks = functools.partial(_through, _same_mask)
