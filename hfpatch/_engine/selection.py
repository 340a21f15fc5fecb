"""Works out from the lists `only`, `disable` and `enable` which patches the site and the user want.

The lists of all files and variables add up: a patch must be in every `only` and in no `disable`.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from hfpatch import _policy
from hfpatch._engine import settings
from hfpatch._engine.rows import Table
from hfpatch._log import warn_once
from hfpatch._policy import DISABLE, ENABLE, ONLY, PADDING, Typed

DISABLED, LEFT_OUT = f"disabled by {DISABLE}", f"left out by {ONLY}"


class Selection(NamedTuple):
    """Names of patches, in the order of the table."""

    only: tuple[str, ...]  # all of them, if nobody has given that list
    disable: tuple[str, ...]
    enable: tuple[str, ...]  # with the opt-in patches that an `only` names

    def refusal(self, patch: str) -> str | None:
        return DISABLED if patch in self.disable else None if patch in self.only else LEFT_OUT

    def admits_any(self) -> bool:
        return not set(self.only) <= set(self.disable)


def current(table: Table) -> Selection:
    only = set(table.patches)
    disable = set(table.patches if _has_stray_name(table) else ())
    asked: dict[str, Typed] = {}  # by patch, the list that names it to have it on
    unwanted: set[str] = set()  # by the user, who needs no warning of that
    for typed in settings.lists(*_policy.LISTS):
        names = _understood(table, typed)
        if names is None:
            disable.update(table.patches)
        elif typed.variable == DISABLE:
            disable.update(expand(table, names))
            unwanted.update(() if typed.file else expand(table, names))
        else:
            asked.update((name, typed) for name in names if name in table.patches)
            only.intersection_update(expand(table, names) if typed.variable == ONLY else table.patches)
    enable = [name for name in asked if table.patches[name].opt_in]
    selection = Selection(*(tuple(expand(table, list(each))) for each in (only, disable, enable)))
    if len(disable) < len(table.patches):
        _warn_of_unmet(table, selection, {name: asked[name] for name in asked if name not in unwanted})
    return selection


def _warn_of_unmet(table: Table, selection: Selection, asked: dict[str, Typed]) -> None:
    for name, typed in asked.items():
        lacking = [each for each in table.patches[name].requires if each not in selection.only]
        if refusal := selection.refusal(name):
            if typed.file and typed.variable == ONLY:  # That list only admits it, and another is narrower.
                continue
            why = "the site's policy disables it" if refusal == DISABLED else "an `only` list leaves it out"
        elif lacking:
            why = f"it needs {' and '.join(lacking)}, which an `only` list leaves out"
        else:
            continue
        warn_once(f"{_where(typed)} names {name}, but {why}. The job runs without that patch.")


def _has_stray_name(table: Table) -> bool:
    """Whether a line of a file has a patch as its key, so that a part of a list has been lost."""
    for typed in _policy.from_files():
        if (name := settings.key_of(typed.variable).replace("_", "-")) in choices(table):
            _policy.warn_of_stock(f"{typed.file} has {name!r} as a key. In a list, start a remark with #.")
            return True
    return False


def split(table: Table, text: str) -> list[str]:
    """The names in `text`, as people type them."""
    names: list[str] = []
    for piece in re.split("[,;\n]", text.lower().replace("_", "-")):
        words = [word.strip(PADDING) for word in piece.split() if word.strip(PADDING)]
        names += ["-".join(words)] if "-".join(words) in choices(table) else words
    return names


def choices(table: Table) -> list[str]:
    return ["all", *table.groups, *table.patches]


def expand(table: Table, names: list[str]) -> list[str]:
    """The patches that `names` stand for."""
    members = {member for name in names for member in table.groups.get(name, [name])}
    return [name for name in table.patches if name in members or "all" in names]


def _understood(table: Table, typed: Typed) -> list[str] | None:
    """The names in a list. None if the site meant to keep patches off, and nobody can tell which."""
    names = split(table, typed.text)
    if typed.variable == ENABLE and "all" in names:
        warn_once(
            f"{_where(typed)} has `all`, which turns nothing on. Name any of {', '.join(_opt_ins(table))}."
        )
    if unknown := [name for name in names if name not in ("none", *choices(table))]:
        known = _opt_ins(table) if typed.variable == ENABLE else choices(table)
        problem = f"{_where(typed)} names {unknown[0]!r}, which is no patch. Use {', '.join(known)}."
        if typed.file and typed.variable != ENABLE:
            _policy.warn_of_stock(problem)
            return None
        warn_once(problem)
    return names


def _opt_ins(table: Table) -> list[str]:
    return [name for name, patch in table.patches.items() if patch.opt_in]


def _where(typed: Typed) -> str:
    return f"{settings.key_of(typed.variable)} in {typed.file}" if typed.file else typed.variable
