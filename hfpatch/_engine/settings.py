"""Reads the ``HFPATCH_*`` variables as people type them."""

from __future__ import annotations

import functools
import math
import os
import re
from dataclasses import dataclass
from typing import Any, Callable, Collection

from hfpatch._log import log, warn_once

_LEVELS = ("debug", "info", "warning", "error", "critical")
_ON = ("1", "true", "yes", "on")
_OFF = ("0", "false", "no", "off")
_PADDING = " \t\r\n\"'\u00a0\u2018\u2019\u201c\u201d"


@dataclass(frozen=True)
class Settings:
    disable: str = ""  # as typed; `chosen` reads these two
    enable: str = ""
    max_workers: int | None = None
    stall_seconds: float = 300.0
    lease_seconds: float = 60.0
    share: bool = True
    strict: bool = False
    log: str = "warning"
    journal: str = ""


def current() -> Settings:
    """The settings as the environment has them now, so a script may set them after the import."""
    return _parse(tuple((name, os.environ[name]) for name in os.environ if name.startswith("HFPATCH_")))


@functools.lru_cache(maxsize=1)
def _parse(variables: tuple[tuple[str, str], ...]) -> Settings:
    values: dict[str, Any] = {}
    problems: list[str] = []
    for variable, typed in variables:
        text = typed.strip(_PADDING).lower()
        if not text:
            continue
        if variable not in _READERS:
            problems.append(f"{variable} is not a setting. The settings are {', '.join(_READERS)}.")
            continue
        read, choices = _READERS[variable]
        try:
            values[variable[len("HFPATCH_") :].lower()] = read(
                typed.strip(_PADDING) if variable == "HFPATCH_JOURNAL" else text
            )
        except ValueError:
            problems.append(f"{variable}={typed!r} is not valid, so the default holds. Use {choices}.")
    if "log" in values:
        log.setLevel(values["log"].upper())
    for problem in problems:
        warn_once(problem)
    return Settings(**values)


def chosen(
    text: str, known: Collection[str], variable: str, by_name: Collection[str] = ()
) -> tuple[str, ...]:
    """The `known` patches that the value of `variable` names. "all" leaves out those of `by_name`."""
    names = patch_names(text, known)
    for name in set(names) - {"all", *known}:
        warn_once(f"{variable} names {name!r}, which is no patch. Use all, {', '.join(known)}.")
    return tuple(name for name in known if name in names or ("all" in names and name not in by_name))


def patch_names(text: str, known: Collection[str]) -> list[str]:
    names: list[str] = []
    for piece in re.split("[,;]", text.lower().replace("_", "-")):
        words = [word.strip(_PADDING) for word in piece.split() if word.strip(_PADDING)]
        names += ["-".join(words)] if "-".join(words) in known else words
    return names


def _count(text: str) -> int | None:
    if text in ("auto", "automatic"):
        return None
    number = _positive(text)
    if not number.is_integer():
        raise ValueError(text)
    return int(number)


def _positive(text: str) -> float:
    number = float(text)
    if not 0 < number < math.inf:
        raise ValueError(text)
    return number


def _switch(text: str) -> bool:
    if text not in _ON + _OFF:
        raise ValueError(text)
    return text in _ON


def _level(text: str) -> str:
    return _LEVELS[_LEVELS.index("warning" if text == "warn" else text)]


_READERS: dict[str, tuple[Callable[[str], Any], str]] = {
    "HFPATCH_DISABLE": (str, "patch names"),
    "HFPATCH_ENABLE": (str, "patch names"),
    "HFPATCH_MAX_WORKERS": (_count, "a whole number of 1 or more, or automatic"),
    "HFPATCH_STALL_SECONDS": (_positive, "a number of seconds above 0"),
    "HFPATCH_LEASE_SECONDS": (_positive, "a number of seconds above 0"),
    "HFPATCH_SHARE": (_switch, f"one of {', '.join(_ON + _OFF)}"),
    "HFPATCH_STRICT": (_switch, f"one of {', '.join(_ON + _OFF)}"),
    "HFPATCH_JOURNAL": (str, "a folder"),
    "HFPATCH_LOG": (_level, f"one of {', '.join(_LEVELS)}"),
}
