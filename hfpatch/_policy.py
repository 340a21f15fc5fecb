"""Reads a site's settings files. Each is read once in a process."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any, NamedTuple

from hfpatch._log import warn_once

PADDING = " \t\r\n\"'\u00a0\u2018\u2019\u201c\u201d"
CONVENTIONAL = ("/etc/hfpatch.ini", os.path.join(sys.prefix, "etc", "hfpatch.ini"))  # The later one wins.
NO_JOURNAL = "off"  # in a file. A variable with this value names a folder.
_SECTION = "hfpatch"


class Typed(NamedTuple):
    """A setting as someone has typed it."""

    variable: str
    text: str
    file: str | None = None  # None for the environment


def from_files() -> tuple[Typed, ...]:
    return _read_all(os.environ.get("HFPATCH_CONFIG", "").strip(PADDING))


@functools.lru_cache(maxsize=None)
def _read_all(named: str) -> tuple[Typed, ...]:
    paths = [os.path.expanduser(named)] if named else filter(os.path.lexists, CONVENTIONAL)
    return tuple(
        Typed(f"HFPATCH_{key.upper().replace('-', '_')}", text, path)
        for path in paths
        for key, text in _read(path).items()
    )


def _read(path: str) -> dict[str, str]:
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            lines = [line.lstrip() for line in file]  # Or an indented key would be a part of the value above.
    except OSError as error:
        warn_once(f"cannot read the settings in {path} ({error.strerror}), so the defaults hold.")
        return {}
    if not lines:
        return {}
    parser = _parse(path, lines)
    for section in set(parser.sections()) - {_SECTION}:
        warn_once(f"{path} has a section [{section}], which is passed over. Use [{_SECTION}].")
    found = dict(parser[_SECTION]) if parser.has_section(_SECTION) else {}
    if found.get("journal", "").strip(PADDING).lower() in ("off", "none"):
        found["journal"] = NO_JOURNAL
    return found


def _parse(path: str, lines: list[str]) -> Any:
    """A bad line is made a comment, so that the others still hold."""
    import configparser

    while True:
        parser = configparser.ConfigParser(
            strict=False, interpolation=None, inline_comment_prefixes=["#"], default_section=""
        )
        try:
            parser.read_file(lines)
            return parser
        except configparser.ParsingError as error:
            number = getattr(error, "lineno", None) or error.errors[0][0]
            warn_once(f"line {number} of {path} is passed over. Use `key = value`, under [{_SECTION}].")
            lines[number - 1] = "#"
