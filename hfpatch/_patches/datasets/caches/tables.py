"""Tells whether the tables of a dataset hold the same rows in another process.

A fingerprint cannot, since it may have been set by hand. But stock's tables say what they are made of:
files, the steps that were applied to them, and buffers in memory. Those are digested here. A file
counts by its name, unless this process has computed it without sharing. Then each rank may have mapped
other rows under that name, and so it is with all that is made from it.
"""

from __future__ import annotations

import os
import sys
from typing import Any, Iterator

from hfpatch._mechanisms.snapshots.libraries import Unknown

_BYTES = 2**26  # that are digested in any case, which takes about 10 ms
_BYTES_PER_ROW = 16  # more, so that the indices of any input fit. Its map takes far longer.

_unshared_files: set[str] = set()


def note_unshared(path: str) -> None:
    """Old releases keep a table's path as it was given, and later ones make it absolute."""
    _unshared_files.update((path, os.path.abspath(path)))


def is_table(value: object) -> bool:
    return issubclass(type(value), sys.modules["datasets.table"].Table)


def check_files(table: object) -> None:
    for block in _blocks(table):
        if os.fspath(getattr(block, "path", "")) in _unshared_files:
            raise Unknown(f"was made by a transform that the ranks did not share ({block.path})")


def digest(table: Any, folder: str) -> str:
    """Files are named from `folder`, since hosts may mount it in different places."""
    check_files(table)
    hasher, budget = sys.modules["xxhash"].xxh64(), _BYTES + _BYTES_PER_ROW * table.num_rows
    for block in _blocks(table):
        if hasattr(block, "path"):
            parent, name = os.path.split(block.path)
            # The metadata only repeats the features and the fingerprint.
            steps = [step for step in block.replays if step[0] != "replace_schema_metadata"]
            contents = [name if parent == folder else os.path.relpath(block.path, folder), steps]
        else:
            contents = [block.table]
        for piece in _pieces(contents):
            if (budget := budget - len(piece)) < 0:
                raise Unknown("has too much data in memory to compare")
            hasher.update(piece)
    return str(hasher.hexdigest())


def _blocks(table: object) -> list[Any]:
    return [block for row in table.blocks for block in row] if hasattr(table, "blocks") else [table]


def _pieces(value: object) -> Iterator[Any]:
    """Bytes and buffers that stand for an Arrow table, or for the arguments of a step."""
    pyarrow = sys.modules["pyarrow"]
    if isinstance(value, (list, tuple, dict)):
        yield b"%d[" % len(value)
        for member in value.items() if isinstance(value, dict) else value:
            yield from _pieces(member)
    elif isinstance(value, pyarrow.Table):
        yield from _pieces([value.column_names, [column.chunks for column in value.columns]])
    elif isinstance(value, pyarrow.ChunkedArray):
        yield from _pieces(value.chunks)
    elif isinstance(value, pyarrow.Array) and "dictionary" not in str(value.type):
        yield f"{value.type} {value.offset} {len(value)}".encode()
        yield from (buffer for buffer in value.buffers() if buffer is not None)
    elif isinstance(value, pyarrow.Schema):
        yield from _pieces([str(field) for field in value])
    elif isinstance(value, (str, int, pyarrow.Field, sys.modules["numpy"].integer)) or value is None:
        yield f"{value}\0".encode(errors="replace")
    else:
        raise Unknown(f"was made with a {type(value).__name__}, which cannot be compared")
