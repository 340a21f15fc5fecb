"""Reads the ``HFPATCH_*`` variables, and the settings files below them, as people type them."""

from __future__ import annotations

import functools
import math
import os
from dataclasses import dataclass
from typing import Any, Callable

from hfpatch import _policy
from hfpatch._log import log, warn_once
from hfpatch._policy import LISTS, PADDING, Typed

_LEVELS = ("debug", "info", "warning", "error", "critical")
_ON = ("1", "true", "yes", "on")
_OFF = ("0", "false", "no", "off")
ENVIRONMENT, DEFAULT = "the environment", "the default"
_PATHS = ("HFPATCH_JOURNAL", "HFPATCH_CONFIG")


@dataclass(frozen=True)
class Settings:
    """All but the lists of patches, which `selection.py` reads."""

    max_workers: int | None = None
    worker_limit: int | None = None
    stall_seconds: float = 300.0
    lease_seconds: float = 60.0
    share: bool | str = True  # or "trust"
    observe: bool = False
    strict: bool = False
    log: str = "warning"
    journal: str = ""
    config: str = ""


def current() -> Settings:
    """The settings as the environment has them now, so a script may set them after the import."""
    return _parse(_typed())[0]


def sources() -> dict[str, str]:
    """By variable, where each setting comes from: the environment, a file's path, or the default."""
    return {**dict.fromkeys(_READERS, DEFAULT), **_parse(_typed())[1]}


def lists(*variables: str) -> list[Typed]:
    """Each value that the files and the environment give these variables, unless it is empty."""
    return [each for each in _typed() if each.variable in variables and each.text.strip(PADDING)]


def _typed() -> tuple[Typed, ...]:
    variables = (Typed(name, os.environ[name]) for name in os.environ if name.startswith("HFPATCH_"))
    return (*_policy.from_files(), *variables)


@functools.lru_cache(maxsize=1)
def _parse(settings: tuple[Typed, ...]) -> tuple[Settings, dict[str, str]]:
    values: dict[str, Any] = {}
    origins: dict[str, str] = {}
    problems: list[str] = []
    for variable, typed, file in settings:
        if not (text := typed.strip(PADDING)):
            continue
        name, where = (key_of(variable), f" in {file}") if file else (variable, "")
        if variable not in _READERS or (file and variable == "HFPATCH_CONFIG"):
            names = [key_of(each) for each in _READERS if each != "HFPATCH_CONFIG"] if file else _READERS
            problems.append(f"{name}{where} is not a setting. The settings are {', '.join(names)}.")
            continue
        if variable in LISTS:
            places = (each.file or ENVIRONMENT for each in lists(variable))
            origins[variable] = " and ".join(dict.fromkeys(places))
            continue
        read, choices = _READERS[variable]
        try:
            values[key_of(variable)] = read(text if variable in _PATHS else text.lower())
            origins[variable] = file or ENVIRONMENT
        except ValueError:
            holds = f"the value in {origins[variable]}" if variable in origins else DEFAULT
            problems.append(f"{name}={typed!r}{where} is not valid, so {holds} holds. Use {choices}.")
    if "log" in values:
        log.setLevel(values["log"].upper())
    for problem in problems:
        warn_once(problem)
    return Settings(**values), origins


def key_of(variable: str) -> str:
    return variable[len("HFPATCH_") :].lower()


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


def _share(text: str) -> bool | str:
    return text if text == "trust" else _switch(text)


def _level(text: str) -> str:
    return _LEVELS[_LEVELS.index("warning" if text == "warn" else text)]


_READERS: dict[str, tuple[Callable[[str], Any], str]] = {
    **dict.fromkeys(LISTS, (str, "patch names")),
    "HFPATCH_MAX_WORKERS": (_count, "a whole number of 1 or more, or automatic"),
    "HFPATCH_WORKER_LIMIT": (_count, "a whole number of 1 or more, or automatic"),
    "HFPATCH_STALL_SECONDS": (_positive, "a number of seconds above 0"),
    "HFPATCH_LEASE_SECONDS": (_positive, "a number of seconds above 0"),
    "HFPATCH_SHARE": (_share, f"one of {', '.join(_ON + _OFF)}, trust"),
    "HFPATCH_OBSERVE": (_switch, f"one of {', '.join(_ON + _OFF)}"),
    "HFPATCH_STRICT": (_switch, f"one of {', '.join(_ON + _OFF)}"),
    "HFPATCH_JOURNAL": (str, "a folder"),
    "HFPATCH_CONFIG": (str, "a file"),
    "HFPATCH_LOG": (_level, f"one of {', '.join(_LEVELS)}"),
}
