"""A `map` can return a bfloat16 tensor, as from 2.20, and an array or tensor with no dimension, as from 2.9.

They become float32 and a number. Only a column that stock has failed to write is searched for them.
"""

from __future__ import annotations

import functools
import sys
from typing import Any, Callable

import numpy

from hfpatch import _decisions
from hfpatch._faults import suppress


def _plain(value: Any) -> object:
    """`value` itself, if it holds neither."""
    if isinstance(value, (dict, list, tuple)):
        old = list(value.values() if isinstance(value, dict) else value)
        new = [_plain(each) for each in old]
        if all(one is other for one, other in zip(old, new)):
            return value
        return dict(zip(value, new)) if isinstance(value, dict) else new
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        if value.dtype == torch.bfloat16:
            value = value.float()
        return value if value.ndim else value.detach().cpu().numpy()[()]
    return value[()] if isinstance(value, numpy.ndarray) and not value.ndim else value


def converting(stock: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(stock)
    def to_arrow(self: Any, *args: object, **kwargs: object) -> object:
        try:
            return stock(self, *args, **kwargs)
        except (TypeError, ValueError):
            if (plain := _plain(self.data)) is not self.data:
                self.data = plain
                with suppress(TypeError, ValueError):  # Any other bad value gets stock's error.
                    made = stock(self, *args, **kwargs)
                    _decisions.fired("failed-calls", "it wrote a bfloat16 tensor, or one with no dimension")
                    return made
            raise

    return to_arrow
