"""A Parquet load can ask for some `columns` of its features.

Before 5.0.1 stock refuses `features` that have more, and from 2.13 to 2.14.4 it trips over those of the file.
"""

from __future__ import annotations

from typing import Any, Sequence

from hfpatch import _decisions
from hfpatch._engine import gates
from hfpatch._engine.call import Call


def _narrow(holder: Any, columns: Sequence[str] | None, keeps_order: bool = False) -> bool:
    features = holder.features
    if not (columns and features is not None and set(columns) < set(features)):
        return False
    _decisions.fired("failed-calls", "it left out the features of the columns that were not asked for")
    names = [name for name in features if name in columns] if keeps_order else columns
    holder.features = type(features)({name: features[name] for name in names})
    return True


def describe(call: Call) -> object:
    config = call.args[0].config
    _narrow(config, config.columns)
    return call()


def split(call: Call) -> object:
    """Before 2.13 a stream works with all the features of a card, so those stay."""
    builder, splits = call.args[0], call()
    if _narrow(builder.config, builder.config.columns):
        builder.info.features = builder.config.features
    elif gates.loaded("datasets") >= (2, 13):
        _narrow(builder.info, builder.config.columns, keeps_order=True)
    return splits
