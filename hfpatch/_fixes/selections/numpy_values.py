"""The numpy format, and those built on it, convert a batch in one step and not a row at a time.

A column with a null is left alone, since there one row's null would change the type of the others.
"""

from __future__ import annotations

import functools
from typing import Callable

import pyarrow
import pyarrow.compute

from hfpatch._fixes.arrow_types import is_list
from hfpatch._fixes.selections import chunks

_MOST_ROWS = 2**14  # Stock's rows are views of the file. A copy of more would be bounded by the dataset.


def joining(stock: Callable[[object, pyarrow.Table], object]) -> Callable[[object, pyarrow.Table], object]:
    @functools.wraps(stock)
    def extract(self: object, pa_table: pyarrow.Table) -> object:
        if chunks.MANY <= pa_table.num_rows <= _MOST_ROWS:
            for index, column in enumerate(pa_table.columns):
                if (
                    column.num_chunks >= chunks.MANY
                    and not column.null_count
                    and chunks.is_plain(column.type)
                    and _is_copied_by_stock(column)
                    and chunks.are_small(column)
                ):
                    whole = chunks.joined(column)
                    if whole is not None and not chunks.has_nulls(whole):
                        pa_table = pa_table.set_column(
                            index, pa_table.field(index), pyarrow.chunked_array([whole])
                        )
        return stock(self, pa_table)

    return extract


def _is_copied_by_stock(column: pyarrow.ChunkedArray) -> bool:
    """Stock copies lists of one length into a matrix.

    Other lists stay views, and a view that a job keeps would keep the whole joined array alive.
    """
    kind = column.type
    if not is_list(kind):
        return not _has_lists(kind)
    first = column[0].values  # It often shows what would take long to learn from all rows.
    if kind.value_type.num_fields or first.null_count or len(first) != len(column[-1]):
        return False
    return len(pyarrow.compute.list_value_length(column).unique()) == 1


def _has_lists(kind: pyarrow.DataType) -> bool:
    return is_list(kind) or bool(kind.num_fields and any(_has_lists(field.type) for field in kind))
