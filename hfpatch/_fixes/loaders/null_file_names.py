"""A null `file_name` in a folder's metadata gives a row with no file, as from 4.8."""

from __future__ import annotations

from typing import Callable


def applying(stock: Callable[..., object]) -> Callable[..., object]:
    """Stock calls itself for each step of the way to a file's name."""

    def apply(item: object, *args: object) -> object:
        return None if item is None else stock(item, *args)

    return apply
