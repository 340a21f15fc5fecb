"""Warns if booleans, dates or decimals that a `map` puts in a column of strings become text.

Before 2.19 they do, so that `False` is the true value ``"false"``. The text stays: a job may use it, and its
later batches may have strings, which would not fit the type of the first.
See https://github.com/huggingface/datasets/issues/6805
"""

from __future__ import annotations

from typing import Any

from datasets.features import features as stock
from pyarrow import types

from hfpatch._engine.call import Call
from hfpatch._fixes.arrow_types import is_list
from hfpatch._fixes.values import nested_casts
from hfpatch._log import warn_once


def _becomes_text(own: Any, former: Any) -> bool:
    if is_list(own) and is_list(former):
        return _becomes_text(own.value_type, former.value_type)
    if types.is_struct(own) and types.is_struct(former):
        kinds = {field.name: field.type for field in own}
        return any(_becomes_text(kinds[f.name], f.type) for f in former if f.name in kinds)
    return bool(
        types.is_string(former) and (types.is_boolean(own) or types.is_temporal(own) or types.is_decimal(own))
    )


def cast(call: Call) -> object:
    made = call()
    (array, feature) = call.args
    if nested_casts.is_guess(call) and _becomes_text(array.type, stock.get_nested_type(feature)):
        warn_once(
            f"a map put values of type {array.type} in a column of strings, and datasets turns "
            "them into text, such as 'false'. To keep their type, give them a new column or pass features.",
            "values as text",
        )
    return made
