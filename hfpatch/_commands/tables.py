"""Prints what was read from files that anyone may have written."""

from __future__ import annotations

from typing import Iterable, Sequence


def text(value: object) -> str:
    """With no character that a terminal would act on."""
    shown = "-" if value is None else str(value)
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in shown)


def show(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [[text(value) for value in row] for row in (heads, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def size(count: float) -> str:
    unit = min(max(int(count).bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**unit:.{min(unit, 1)}f} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[unit]}"


def duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 0):.{int(seconds < 10)}f} s"


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"
