"""The `arrow` loader reads Arrow's file format, which is a stream between a mark and an index."""

from __future__ import annotations

import os
from typing import IO

import pyarrow

from hfpatch import _decisions
from hfpatch._engine.call import Call

_MARK = b"ARROW1"


def _is_whole(file: IO[bytes]) -> bool:
    """Whether the mark is at both ends. The file is left where its stream begins."""
    file.seek(max(file.seek(0, os.SEEK_END) - len(_MARK), 0))
    last = file.read()
    file.seek(0)
    return last == _MARK and file.read(8) == _MARK.ljust(8, b"\0")


def open_stream(call: Call) -> object:
    file = call.args[0]
    try:
        return call()
    except (pyarrow.ArrowInvalid, OSError):
        if not (file.seekable() and _is_whole(file)):
            raise
    _decisions.fired("failed-calls", "it read Arrow's file format")
    return call()
