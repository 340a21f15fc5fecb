"""Tells whether the tables of a dataset hold the same rows in another process or a later run.

A fingerprint cannot, since equal rows can have several and it may have been set by hand. Small tables count
by their contents. A large one counts by the version of its file and the steps that were applied to it.
"""

from __future__ import annotations

import os
import pickle
import sys

from hfpatch._caches import mapped_files
from hfpatch._sharing.proofs.evidence import Unproven
from hfpatch._stock import Dataset, Table

_SMALL_BYTES = 2**23
_MEMORY_BYTES = 2**26  # It takes about 10 ms to digest so many.
# Both limits grow by this much for each row, so that the indices of any input count as small. Mapping a
# row takes far longer than digesting its index.
_BYTES_PER_ROW = 16


class _Digest:
    """A file for Arrow to write to. Its format has all offsets, and the words of a dictionary."""

    closed = False

    def __init__(self, budget: int) -> None:
        self.hasher = sys.modules["xxhash"].xxh3_128()
        self._budget = budget

    def write(self, data: bytes) -> None:
        self._budget -= memoryview(data).nbytes
        if self._budget < 0:
            raise Unproven("the input has too much data in memory to compare")
        self.hasher.update(data)

    def add(self, value: object) -> None:
        """Add an Arrow table, or the arguments of a step that was applied to a table."""
        pyarrow = sys.modules["pyarrow"]
        if isinstance(value, (list, tuple, dict)):
            self.write(b"%d[" % len(value))
            for member in value.items() if isinstance(value, dict) else value:
                self.add(member)
        elif isinstance(value, pyarrow.Table):
            bare = value.replace_schema_metadata(None)
            with pyarrow.ipc.new_stream(pyarrow.PythonFile(self, "w"), bare.schema) as stream:
                stream.write_table(bare)
        elif isinstance(value, (pyarrow.Array, pyarrow.ChunkedArray)):
            self.add(pyarrow.table([value], ["a column"]))
        elif isinstance(value, pyarrow.Schema):
            self.add([str(field) for field in value])
        elif isinstance(value, (str, int, pyarrow.Field, sys.modules["numpy"].integer)) or value is None:
            self.write(ascii(str(value)).encode())
        else:
            raise Unproven(f"the input was made with a {type(value).__name__}, which cannot be compared")


def digest(table: Table, length: int) -> str:
    """`length` is the number of rows that are mapped, which may be few of the table's."""
    rows = getattr(table, "blocks", [[table]])
    blocks = [block for row in rows for block in row]
    more = _BYTES_PER_ROW * length
    files = (mapped_files.last.get(os.fspath(getattr(block, "path", ""))) for block in blocks)
    by_file = sum(status.st_size for status in files if status is not None) > _SMALL_BYTES + more
    found = _Digest(_MEMORY_BYTES + more)
    found.add([len(row) for row in rows])
    for block in blocks:
        if by_file and hasattr(block, "path"):
            # The metadata only repeats the features and the fingerprint.
            steps = [step for step in block.replays if step[0] != "replace_schema_metadata"]
            version = _version(os.fspath(block.path))
            found.add([mapped_files.originals.get(version[:3], version[:3]), version[3:], steps])
        elif hasattr(block, "path"):
            found.add(block.table)
        else:  # Writing it would make Arrow count its nulls, which shows in stock's hash of the table.
            pickle.dump(block.table.replace_schema_metadata(None), found, protocol=5)
    return str(found.hasher.hexdigest())


def _version(path: str) -> tuple[int, ...]:
    if path not in mapped_files.last or path in mapped_files.replaced:
        raise Unproven(f"it is not known which version of {path} the input was loaded from")
    return mapped_files.version(mapped_files.last[path], path)


def versions(dataset: Dataset) -> dict[str, tuple[int, ...]]:
    """The version of each of the dataset's files. A worker opens these files again by their names."""
    return {
        os.fspath(file["filename"]): _version(os.fspath(file["filename"])) for file in dataset.cache_files
    }


def check_unchanged(expected: dict[str, tuple[int, ...]]) -> None:
    for path, version in expected.items():
        if not os.path.exists(path) or mapped_files.version(os.stat(path), path) != version:
            raise Unproven(f"{path} has been replaced since the input was loaded")
