"""Tells whether an Arrow IPC stream was cut short, without reading its data.

Arrow's own reader takes the end of the file for the end of the stream, so a file that is cut
between two batches reads as a shorter one. The layout is at
https://arrow.apache.org/docs/format/Columnar.html#encapsulated-message-format
"""

from __future__ import annotations

import struct
from typing import BinaryIO

_CONTINUE = b"\xff\xff\xff\xff"
_END = _CONTINUE + bytes(4)
_MESSAGES_WALKED = 256


def is_cut(path: str) -> bool:
    """False also for a file that is no such stream, since that is not ours to replace."""
    try:
        with open(path, "rb", buffering=0) as file:
            start = file.read(8)
            if not start.startswith(_CONTINUE):
                return _CONTINUE.startswith(start) or not any(start)  # A crash can leave zeros.
            end = file.seek(0, 2) - len(_END)
            file.seek(max(end, 0))
            return end <= 0 or file.read(8) != _END or not _ends_at(file, end)
    except OSError:
        return False


def _ends_at(file: BinaryIO, end: int) -> bool:
    """Data can look like the end marker, so follow the messages to it. A long file is trusted."""
    position = 0
    for _ in range(_MESSAGES_WALKED):
        if position >= end:
            return position == end
        file.seek(position)
        header = file.read(128)
        try:
            (length,) = struct.unpack_from("<I", header, 4)
            position += 8 + length + _body_length(header[8:])
        except struct.error:  # laid out in a way that we do not know
            return True
    return True


def _body_length(message: bytes) -> int:
    """Field 3 of the Message flatbuffer, whose root table is at its start."""
    (table,) = struct.unpack_from("<I", message)
    vtable = table - struct.unpack_from("<i", message, table)[0]
    (vtable_size,) = struct.unpack_from("<H", message, vtable)
    field = struct.unpack_from("<H", message, vtable + 10)[0] if vtable_size >= 12 else 0
    return int(struct.unpack_from("<q", message, table + field)[0]) if field else 0
