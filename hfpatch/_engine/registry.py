"""Decides which patches of the table apply, applies them, and keeps what became of each."""

from __future__ import annotations

import functools
import importlib
import os
import sys
import threading
from contextlib import ExitStack
from typing import NamedTuple

from hfpatch import _journal, _trigger
from hfpatch._engine import dependencies, gates, loading, selection, settings, stubs, supplies
from hfpatch._engine.rows import UPKEEP, Fix, How, Patch, Step, Table, Target
from hfpatch._engine.settings import Settings
from hfpatch._log import log, warn_once

PENDING, APPLIED, SKIPPED, FAILED = "pending", "applied", "skipped", "failed"
OBSERVED = "it would apply, but HFPATCH_OBSERVE is on"


class Outcome(NamedTuple):
    """Of one patch on one target."""

    state: str
    reason: str
    replaces: tuple[str, ...] = ()


_outcomes: dict[loading.Part, Outcome] = {}
_undo = ExitStack()
_lock = threading.RLock()


def on_import(table: Table, module: str, ran: bool) -> None:
    """Apply the patches for `module`. Nothing is raised, unless HFPATCH_STRICT asks for it."""
    due = {fix.patch: fix.target for fix in table.fixes if fix.target.module == module}
    due = {name: target for name, target in due.items() if ran or target.early}
    # What a patch requires comes before it.
    patches = sorted(table.patches.values(), key=lambda patch: bool(patch.requires))
    config = settings.current()
    if _observes(table, config) and table.observer is not None:
        patches.append(table.observer)
    for patch in patches:
        if patch.name in due and (patch.name, module) not in _outcomes:
            _try(table, config, patch, due[patch.name], ran)
    if module == "datasets" and ran:
        loading.note_libraries()


def _observes(table: Table, config: Settings) -> bool:
    if not config.observe or not selection.current(table).admits_any():
        return False
    if _journal.folder() is None:
        warn_once("HFPATCH_OBSERVE is on, but HFPATCH_JOURNAL names no folder. Nothing is recorded.")
    return _journal.folder() is not None


def _try(table: Table, config: Settings, patch: Patch, target: Target, ran: bool) -> None:
    try:
        if refusal := switched_off(table, patch) or _apply(table, config, patch, target, ran):
            _outcomes[patch.name, target.module] = Outcome(SKIPPED, refusal)
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
        _outcomes[patch.name, target.module] = Outcome(FAILED, reason)
        message = f"{patch.name} could not be applied to {target.distribution} ({reason})"
        if config.strict:
            raise RuntimeError(f"hfpatch: {message}, and HFPATCH_STRICT is on.") from error
        warn_once(f"{message}. The job goes on without this patch.")


def undo_all() -> None:
    with _lock:
        loading.forget_all()
        _undo.close()
        _outcomes.clear()


def switched_off(table: Table, patch: Patch) -> str | None:
    """The setting that keeps `patch` off, in words, if there is one."""
    if patch is table.observer:
        return None
    chosen = selection.current(table)
    if refusal := chosen.refusal(patch.name):
        return refusal
    if patch.name not in chosen.enable and patch.opt_in:
        return f"opt-in: set HFPATCH_ENABLE={patch.name}"
    for name in patch.requires:
        if not is_on(table, table.patches[name]):
            return f"it needs {name}, which is not applied"
    return None


def is_on(table: Table, patch: Patch) -> bool:
    """Whether `patch` is applied, or may be once its library is imported."""
    outcomes = (outcome(table, patch, target) for target in table.targets_of(patch.name))
    return any(each.state in (APPLIED, PENDING) or each.reason == OBSERVED for each in outcomes)


def outcome(table: Table, patch: Patch, target: Target) -> Outcome:
    from importlib import util

    if (patch.name, target.module) in _outcomes:
        return _outcomes[patch.name, target.module]
    if sys.modules.get(target.package) is None and util.find_spec(target.package) is None:
        return Outcome(SKIPPED, f"{target.distribution} is not installed")
    refusal = switched_off(table, patch) if _trigger.installed() else "hfpatch is deactivated"
    return Outcome(SKIPPED, refusal) if refusal else Outcome(PENDING, f"{target.module} is not imported yet")


def _apply(table: Table, config: Settings, patch: Patch, target: Target, ran: bool) -> str | None:
    """Apply the patch's rows for `target`, or return why not."""
    version = gates.version(target.distribution, target.package)
    # Many projects have a folder of their own called `datasets`.
    if version is None or (ran and not hasattr(sys.modules[target.package], "__version__")):
        return f"{sys.modules[target.package]!r} has no version, so it is not the library"
    refusals = {
        number: gates.refusal(fix, version)
        for number, fix in enumerate(table.fixes)
        if fix.patch in (patch.name, UPKEEP) and fix.target.module == target.module
    }
    own = [refusal for number, refusal in refusals.items() if table.fixes[number].patch == patch.name]
    if all(own):
        if gates.is_too_new(target, version):
            warn_once(f"{own[0]}, so it is not patched. Upgrade hfpatch.")
        return own[0]
    if config.observe and patch is not table.observer:
        _journal.record("would", patch=patch.name, library=target.distribution, release=version)
        return OBSERVED
    if ran and target.early:
        warn_once(f"{patch.name} came too late to help. Import hfpatch before {target.package}.")
        return f"{target.module} was imported before hfpatch"
    fixes = {number: table.fixes[number] for number, refusal in refusals.items() if refusal is None}
    if patch is table.observer:
        fixes.update(_looks(table, target, version))
    # What the user has asked for by name must not be lost later, and neither must the patches that it needs.
    chosen = selection.current(table)
    asked = [table.patches[name] for name in chosen.enable if not chosen.refusal(name)]
    asked = [each for each in asked if each.opt_in]
    loads_now = config.strict or any(patch.name in (each.name, *each.requires, *each.uses) for each in asked)
    if _install(patch, target, version, fixes, loads_now):
        if patch is not table.observer:
            _journal.record("cure", patch=patch.name, library=target.distribution, release=version)
        log.info("applied %s to %s %s", patch.name, target.distribution, version)
    return None


def _looks(table: Table, target: Target, version: str) -> dict[int, Fix]:
    """By the number of each row that would apply, the observer's row in its place."""
    observer = table.observer.name if table.observer else ""
    would_apply = {part for part, outcome in _outcomes.items() if outcome.reason == OBSERVED}
    return {
        number: fix._replace(patch=observer, steps=fix.looks)
        for number, fix in enumerate(table.fixes)
        if fix.looks and (fix.patch, target.module) in would_apply and gates.refusal(fix, version) is None
    }


def _install(patch: Patch, target: Target, version: str, fixes: dict[int, Fix], loads_now: bool) -> bool:
    """`fixes` are by their numbers in the table. Return False if another thread has done this."""
    # All importing comes before the lock: a thread that waits for it may hold an import lock.
    dependencies.wrapt()
    known = set(vars(sys.modules[target.package]))
    steps = [
        (step, stubs.Entry((number, index), (fix.patch, target.module), fix.name_of(step), step.how))
        for number, fix in fixes.items()
        for index, step in enumerate(fix.steps)
        if gates.is_needed(step, version)
    ]
    names: dict[str, list[str]] = {}  # of the code, by patch
    for fix in fixes.values():
        names.setdefault(fix.patch, []).append(fix.file)
    for step, entry in steps:
        names[entry.part[0]].append(entry.name)
        if step.module not in sys.modules:
            importlib.import_module(step.module)
        if step.how in (How.SETS, How.SUPPLIES, How.RUNS):
            loading.find(entry.name)
    # The upkeep hides our stubs from fingerprints, so it must be there whatever else fails to load.
    for owner, code in names.items():
        if loads_now or owner == UPKEEP:
            for name in code:
                loading.find(name)
    if target.module == target.package:
        supplies.hide_submodules(target.package, known)

    with _lock, ExitStack() as undo:
        if (patch.name, target.module) in _outcomes or not _trigger.installed():
            return False
        values = undo.enter_context(ExitStack())
        has_upkeep = (UPKEEP, target.module) in _outcomes
        for step, entry in steps:
            if entry.part[0] != UPKEEP or not has_upkeep:
                _change(step, entry, undo, values)
        _undo.push(undo.pop_all())
        replaces = tuple(sorted({f"{step.module}.{step.path}" for step, _ in steps}))
        _outcomes[patch.name, target.module] = Outcome(APPLIED, patch.cures, replaces)
        fail = functools.partial(_fail, (patch.name, target.module), values)
        loading.expect((patch.name, target.module), names[patch.name], fail)
        if UPKEEP in names:
            _outcomes[UPKEEP, target.module] = Outcome(APPLIED, "")
            loading.expect((UPKEEP, target.module), [], fail)
        stubs.plan_anew()
    return True


def _change(step: Step, entry: stubs.Entry, undo: ExitStack, values: ExitStack) -> None:
    if step.how is How.SETS:
        stubs.assign(step, loading.find(entry.name), values)
    elif step.how is How.SUPPLIES:
        supplies.install(step, loading.find(entry.name), values, entry.part[0])
    elif step.how is How.RUNS:
        loading.find(entry.name)()
    else:
        stubs.install(step, entry, undo)


def _fail(part: loading.Part, values: ExitStack, reason: str) -> None:
    """The patch's code cannot be loaded. Its stubs pass over its steps, but its values must be undone."""
    _outcomes[part] = Outcome(FAILED, reason)
    values.close()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
