"""Warns if a batched `map` of a stream returns columns that are longer than those that it keeps.

From 3.3 to 5.0.0 stock cuts them all to the length of the first, so rows are lost and the columns no longer
belong together. Other releases raise an error, but that would end a job that runs today.
See https://github.com/huggingface/datasets/pull/8332
"""

from __future__ import annotations

import functools
from typing import Callable, Mapping, Sized

from hfpatch._log import warn_once


def checking(stock: Callable[[Mapping[str, Sized]], object]) -> object:
    @functools.wraps(stock)
    def rows(batch: Mapping[str, Sized]) -> object:
        try:
            is_uneven = len(set(map(len, batch.values()))) > 1
        except (TypeError, AttributeError):  # Stock has its own answer to what is no batch.
            is_uneven = False
        if is_uneven:
            lengths = {name: len(column) for name, column in batch.items()}
            warn_once(
                f"a batched map of a stream gave columns of different lengths, {lengths}, so rows are lost "
                "or mismatched. Name the input's columns in remove_columns.",
                "uneven columns",
            )
        return stock(batch)

    return rows
