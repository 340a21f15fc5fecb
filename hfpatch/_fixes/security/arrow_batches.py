"""Before 5.0.1 the `arrow` loader trusts a file's offsets, so it can read the memory of the process as rows.

See https://github.com/huggingface/datasets/pull/8350
"""

from __future__ import annotations

import functools
from types import SimpleNamespace

import pyarrow

from hfpatch._engine.call import Call
from hfpatch._fixes.security import origins


def _validate(table: pyarrow.Table) -> None:
    """Dates and decimals have no offsets. A full look would refuse values that stock reads well enough."""
    table.validate()
    for column in table.columns:
        if not (pyarrow.types.is_temporal(column.type) or pyarrow.types.is_decimal(column.type)):
            column.validate(full=True)


def tables(call: Call) -> object:
    builder = call.get("self")
    seen: list[str] = []
    is_guarded = functools.lru_cache(1)(lambda file: origins.is_guarded(file, builder))

    def cast_if_valid(table: pyarrow.Table) -> object:
        if is_guarded(seen[-1]):
            try:
                _validate(table)
            except (pyarrow.ArrowInvalid, pyarrow.ArrowIndexError) as error:
                raise origins.refusal(seen[-1], f"it is not valid Arrow data ({error})") from error
        return builder._cast_table(table)

    # `_cast_table` is all that stock uses of the builder here, and the first thing that it does with a table.
    call.set("self", SimpleNamespace(_cast_table=cast_if_valid))
    call.set("files", origins.each_file(call.get("files"), seen.append))
    return call()
