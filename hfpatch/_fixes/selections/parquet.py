"""`to_parquet` gets a column in one chunk, where that gives the same file.

Arrow decides after each chunk whether to end a page or give up a dictionary. So a column is joined only if
it is too small for either, and the writer has its default limits. From 4.1 pages are cut by their content.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import Sequence

import pyarrow
from pyarrow import types

from hfpatch._engine.call import Call, setting
from hfpatch._faults import or_stock
from hfpatch._fixes.selections import chunks

_PAGE_BYTES = 1_000_000  # A little under Arrow's limit of 1 MiB, for both a page and a dictionary.
_PAGE_ROWS = 20_000
_HARMLESS = {"path_or_buf", "file_obj", "batch_size", "compression", "compression_level"}

_joinable: ContextVar[Sequence[int]] = ContextVar("joinable", default=())  # the numbers of the columns


def write(call: Call) -> object:
    writer = call.args[0]
    joinable = []
    is_by_size = getattr(writer, "use_content_defined_chunking", False) is False
    if is_by_size and call.kwargs.keys() <= _HARMLESS and writer.dataset._indices is not None:
        with or_stock("look at the columns of an export"):
            columns = writer.dataset.data.columns
            rows = len(writer.dataset)
            joinable = [number for number, column in enumerate(columns) if _is_joinable(column, rows)]
    with setting(_joinable, joinable):
        return call()


def _is_joinable(column: pyarrow.ChunkedArray, rows: int) -> bool:
    """`to_parquet` returns the size of the chunks, in which each bitmap counts for at least a byte."""
    if not chunks.is_plain(column.type) or rows < chunks.FEWEST * column.num_chunks:
        return False
    layers = (layer for chunk in column.iterchunks() for layer in chunks.layers(chunk))
    return not any(types.is_boolean(layer.type) or layer.buffers()[0] is not None for layer in layers)


def query(call: Call) -> object:
    table = call()
    if not chunks.FEWEST <= table.num_rows < _PAGE_ROWS:
        return table
    for number in _joinable.get():
        with or_stock("join the rows of a batch"):
            whole = chunks.joined(table.column(number)) if chunks.are_small(table.column(number)) else None
            if whole is not None and all(_plain_size(layer) < _PAGE_BYTES for layer in chunks.layers(whole)):
                table = table.set_column(number, table.field(number), pyarrow.chunked_array([whole]))
    return table


def _plain_size(layer: pyarrow.Array) -> int:
    """The bytes that the layer's own values take in a page. Parquet has no integer of under four bytes."""
    if layer.type.num_fields:
        return 0
    return int(layer.nbytes if chunks.is_text(layer.type) else len(layer) * max(layer.type.bit_width // 8, 4))
