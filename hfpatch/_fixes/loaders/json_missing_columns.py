"""Before 3.0.1 a JSON build fails if a later file, or part of one, has no row with one of the columns.

Such a column is now null there. A stream is left alone, since its rows need not have the same keys.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import ContextManager, Iterator

import pyarrow

from hfpatch import _decisions
from hfpatch._engine.call import Call, setting
from hfpatch._stock import Features

# The builder's class, since workers have copies. A generator or script may read a stream as it builds.
_building: ContextVar[type | None] = ContextVar("building", default=None)


def build(call: Call) -> ContextManager[None]:
    return setting(_building, type(call.args[0]))


def tables(call: Call) -> object:
    is_inferring = call.args[0].config.features is None and _building.get() is type(call.args[0])
    return _filled(call(), call.args[0].info.features) if is_inferring else call()


def _filled(
    steps: Iterator[tuple[object, pyarrow.Table]], features: Features | None
) -> Iterator[tuple[object, object]]:
    """The `features` are known from the second split on."""
    schema = pyarrow.schema(features.type) if features else None
    for key, table in steps:
        schema = table.schema if schema is None else schema
        if set(table.column_names) < set(schema.names):
            _decisions.fired("right-rows", "it filled a JSON column that a file lacks with nulls")
            for field in (field for field in schema if field.name not in table.column_names):
                table = table.append_column(field, pyarrow.nulls(len(table), field.type))
        yield key, table
