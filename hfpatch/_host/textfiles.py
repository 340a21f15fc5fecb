"""Reads the small text files of /proc and /sys, any of which may be missing."""

from __future__ import annotations

import re

from hfpatch._paths import Path


def read(path: Path) -> str:
    """The text of a kernel file, or nothing if it is missing or unreadable."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="replace").strip()
    except OSError:
        return ""


def number(path: Path, key: str = "") -> int | None:
    """The number that follows `key` on a line of the file, or that the file starts with."""
    match = re.search(rf"^{key}:?\s+(\d+)" if key else r"\A(\d+)", read(path), re.MULTILINE)
    return int(match[1]) if match else None
