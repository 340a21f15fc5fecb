"""Reads a site's settings files. Each is read once in a process."""

from __future__ import annotations

import functools
import itertools
import os
import re
import sys
from typing import Any, NamedTuple

from hfpatch._log import warn_once

PADDING = " \t\r\n\"'\u00a0\u2018\u2019\u201c\u201d"
CONVENTIONAL = ("/etc/hfpatch.ini", os.path.join(sys.prefix, "etc", "hfpatch.ini"))  # The later one wins.
NO_JOURNAL = "off"  # in a file. A variable with this value names a folder.
ONLY, DISABLE, ENABLE = LISTS = ("HFPATCH_ONLY", "HFPATCH_DISABLE", "HFPATCH_ENABLE")
_SECTION = "hfpatch"


class Typed(NamedTuple):
    """A setting as someone has typed it."""

    variable: str
    text: str
    file: str | None = None  # None for the environment


class _NotUnderstood(Exception):
    """Nobody can tell which patches the file admits."""


def from_files() -> tuple[Typed, ...]:
    return _read_all(os.environ.get("HFPATCH_CONFIG", "").strip(PADDING))


def warn_of_stock(problem: str) -> None:
    warn_once(f"{problem} Until that is mended, jobs run as on stock.", "policy")


@functools.lru_cache(maxsize=None)
def _read_all(named: str) -> tuple[Typed, ...]:
    usual = [each for path in CONVENTIONAL if os.path.lexists(path) for each in _read(path)]
    if not named:
        return tuple(usual)
    # A user's own file must not undo the site's choice of patches.
    return (*(each for each in usual if each.variable in LISTS), *_read(os.path.expanduser(named)))


def _read(path: str) -> list[Typed]:
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            return _settings(path, [line.strip() for line in file])
    except OSError as error:
        warn_of_stock(f"cannot read the settings in {path} ({error.strerror}).")
    except _NotUnderstood as error:
        warn_of_stock(f"{error} Use `key = value`, under [{_SECTION}].")
    return [Typed(DISABLE, "all", path)]


def _settings(path: str, lines: list[str]) -> list[Typed]:
    if not lines:
        return []
    problems: list[str] = []
    parser = _parse(path, lines, problems)
    ours = [section for section in parser.sections() if section.strip().lower() == _SECTION]
    problems += [f"the section [{each}] of {path}" for each in parser.sections() if each not in ours]
    if problems and not ours:
        raise _NotUnderstood(f"{path} has no section [{_SECTION}].")
    found = []
    numbered = sorted(pair for section in ours for pair in parser.items(section, raw=True))
    for key, text in ((key.partition(" ")[2], text.strip()) for key, text in numbered):
        variable = f"HFPATCH_{key.upper().replace('-', '_')}"
        if variable not in LISTS and "\n" in text:
            text, _, rest = text.partition("\n")
            problems.append(f"the line {rest.strip().splitlines()[0]!r} of {path}")
        if variable == "HFPATCH_JOURNAL" and text.strip(PADDING).lower() in ("off", "none"):
            text = NO_JOURNAL
        found.append(Typed(variable, text, path))
    meant = [line for line in lines if _may_keep_patches_off(line)]
    if len(meant) > sum(each.variable in (ONLY, DISABLE) for each in found):
        raise _NotUnderstood(f"{path} has an `only` or a `disable` that cannot be read, among {meant}.")
    if only := [each.text for each in found if each.variable == ONLY]:  # Several lines make one list.
        if not "".join(only).strip(PADDING):
            raise _NotUnderstood(f"{path} has an `only` that names nothing.")
        found = [*(each for each in found if each.variable != ONLY), Typed(ONLY, "\n".join(only), path)]
    for problem in problems:
        warn_once(f"{problem} is passed over. Use `key = value`, under [{_SECTION}].")
    return found


def _may_keep_patches_off(line: str) -> bool:
    """Whether the line starts as `only` or `disable` does, however it is misspelled or misplaced."""
    import difflib

    key = re.split("[=:#;]", re.sub(r"^\[.*?\]", "", line.lower()))[0].strip()
    is_close = difflib.get_close_matches(key, ("only", "disable"), cutoff=0.7)
    return bool(is_close or re.search(r"^(export )?(hfpatch_)?(only|disable)", key))


def _parse(path: str, lines: list[str], problems: list[str]) -> Any:
    """A bad line is made a comment, so that the others still hold."""
    import configparser

    # People indent as they like, so a line goes on from the one above if it has no key of its own.
    lines = [line if re.match(r"\[|[^#;]*[=:]", line) else f" {line}" for line in lines]
    while True:
        parser = configparser.ConfigParser(
            strict=False, interpolation=None, inline_comment_prefixes=["#"], default_section=""
        )
        # Each key gets a number, or the second `disable` would take the place of the first.
        numbers = itertools.count()
        vars(parser)["optionxform"] = lambda key, numbers=numbers: f"{next(numbers):06} {key}"
        try:
            parser.read_file(lines)
            return parser
        except configparser.ParsingError as error:
            number = getattr(error, "lineno", None) or error.errors[0][0]
            problems.append(f"line {number} of {path}")
            lines[number - 1] = "#"
