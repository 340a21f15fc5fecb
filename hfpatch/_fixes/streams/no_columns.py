"""A batch of a stream that comes back with no columns has no rows. Before 3.3 it is a `RuntimeError`."""

from __future__ import annotations

from typing import Callable

from hfpatch import _decisions


def splitting(stock: Callable[[object], object]) -> Callable[[object], object]:
    def rows(batch: object) -> object:
        if isinstance(batch, dict) and not batch:
            _decisions.fired("failed-calls", "it passed over a batch with no columns")
            return iter(())
        return stock(batch)

    return rows
