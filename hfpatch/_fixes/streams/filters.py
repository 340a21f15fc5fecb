"""A stream with features can be filtered twice.

From 3.3 to 4.6 the second `filter` is told that its rows have features, but not which, and raises a
`TypeError`.
See https://github.com/huggingface/datasets/pull/8053
"""

from __future__ import annotations

from datasets import iterable_dataset

from hfpatch import _decisions
from hfpatch._engine.call import Call


def make_filter(call: Call) -> object:
    source = call.get("ex_iterable")
    if (
        isinstance(source, iterable_dataset.FormattedExamplesIterable)
        and source.is_typed
        and source.features is None
    ):
        _decisions.fired("right-rows", "it gave a filter the features of its stream")
        source._features = source.ex_iterable.features  # Stock has just made this node for the filter.
    return call()
