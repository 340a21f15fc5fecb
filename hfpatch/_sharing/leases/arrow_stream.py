"""Tells whether an Arrow IPC stream was cut short, without reading its data, and joins streams.

Arrow's own reader takes the end of the file for the end of the stream, so a file that is cut
between two batches reads as a shorter one. The layout is at
https://arrow.apache.org/docs/format/Columnar.html#encapsulated-message-format
"""

from __future__ import annotations

import os
import struct
from typing import IO, Sequence

_CONTINUE = b"\xff\xff\xff\xff"
_END = _CONTINUE + bytes(4)
_MESSAGES_WALKED = 256
_COPY_BYTES = 1 << 20


def is_cut(path: str, unseen: bool = False) -> bool:
    """Whether the file is an Arrow stream that was cut short. Any other file is not ours to replace.

    With `unseen`, the file's time of access stays as it is, if this user is its owner or root.
    """
    try:
        hides = unseen and os.geteuid() in (0, os.stat(path).st_uid)
        flags = getattr(os, "O_BINARY", 0) | (getattr(os, "O_NOATIME", 0) if hides else 0)
        descriptor = os.open(path, os.O_RDONLY | flags)
    except OSError:
        return False
    try:
        end = os.lseek(descriptor, 0, os.SEEK_END) - len(_END)
        start = _read(descriptor, 0)
        if not start.startswith(_CONTINUE):
            return _CONTINUE.startswith(start) or not any(start)  # A crash can leave zeros.
        return end <= 0 or _read(descriptor, end) != _END or not _ends_at(descriptor, start, end)
    except OSError:
        return False
    finally:
        os.close(descriptor)


def join(schema_of: str, paths: Sequence[str], file: IO[bytes]) -> None:
    """Write one stream: the schema of the stream `schema_of`, and the batches of all the `paths`."""
    with open(schema_of, "rb") as source:
        file.write(read_schema(source))
    for path in paths:
        with open(path, "rb") as source:
            left = os.fstat(source.fileno()).st_size - len(read_schema(source)) - len(_END)
            for size in range(left, 0, -_COPY_BYTES):
                file.write(source.read(min(size, _COPY_BYTES)))
    file.write(_END)


def read_schema(source: IO[bytes]) -> bytes:
    start = source.read(8)
    return start + source.read(int.from_bytes(start[4:], "little"))


def _read(descriptor: int, position: int) -> bytes:
    os.lseek(descriptor, position, os.SEEK_SET)
    return os.read(descriptor, 128)


def _ends_at(descriptor: int, header: bytes, end: int) -> bool:
    """Data can look like the end marker, so follow the messages to it. A long file is trusted."""
    position = 0
    for _ in range(_MESSAGES_WALKED):
        try:
            position += 8 + struct.unpack_from("<I", header, 4)[0] + _body_length(header[8:])
        except struct.error:  # laid out in a way that we do not know
            return True
        if not 0 < position < end:
            return bool(position == end)
        header = _read(descriptor, position)
    return True


def _body_length(message: bytes) -> int:
    """Field 3 of the Message flatbuffer, whose root table is at its start."""
    (table,) = struct.unpack_from("<I", message)
    vtable = table - struct.unpack_from("<i", message, table)[0]
    (vtable_size,) = struct.unpack_from("<H", message, vtable)
    field = struct.unpack_from("<H", message, vtable + 10)[0] if vtable_size >= 12 else 0
    return int(struct.unpack_from("<q", message, table + field)[0]) if field else 0
