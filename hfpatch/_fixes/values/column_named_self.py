"""A column can be named `self`. Before 2.11 that name clashes with a parameter of `Features`."""

from __future__ import annotations

from typing import Callable


def making(stock: Callable[..., None]) -> Callable[..., None]:
    def make_features(self: object, /, *args: object, **columns: object) -> None:
        return stock(self, dict(*args, **columns)) if "self" in columns else stock(self, *args, **columns)

    return make_features
