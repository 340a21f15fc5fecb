"""The writer converts a column once. Before 4.7 stock converts it a second time, to learn its type."""

from __future__ import annotations

import functools
from typing import Any, Callable

from datasets import arrow_writer

_TYPE = "_hfpatch_type"  # on a `TypedSequence` that has been converted


def noting_type(stock: Callable[..., Any]) -> Callable[..., object]:
    @functools.wraps(stock)
    def to_arrow(self: object, *args: object, **kwargs: object) -> object:
        array = stock(self, *args, **kwargs)
        # How Arrow pickles an extension type, and so a fingerprint, depends on who holds its Python object.
        if "extension<" not in str(array.type):
            vars(self)[_TYPE] = array.type
        return array

    return to_arrow


def using_type(stock: Callable[[Any], object]) -> Callable[[Any], object]:
    @functools.wraps(stock)
    def get_inferred_type(self: Any) -> object:
        if self._inferred_type is None and _TYPE in vars(self):
            self._inferred_type = arrow_writer.generate_from_arrow_type(vars(self)[_TYPE])
        return stock(self)

    return get_inferred_type
