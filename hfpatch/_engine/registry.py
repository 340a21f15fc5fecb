"""Decides which patches of a catalog apply, applies them, and records what happened."""

from __future__ import annotations

import importlib
import os
import sys
import threading
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Iterator, Mapping, Sequence

from hfpatch import _journal, _trigger
from hfpatch._engine import dependencies, gates, hooks, settings, supplies
from hfpatch._engine.gates import Patch, Target
from hfpatch._engine.patch import Assign, Change, Hook, Release, Shared, Supply
from hfpatch._log import log, warn_once

Catalog = Mapping[str, Patch]


@dataclass(frozen=True)
class Status:
    name: str
    target: str
    version: str | None
    state: str  # pending, applied, skipped or failed
    reason: str
    replaces: tuple[str, ...] = ()


_DISABLED = "disabled by HFPATCH_DISABLE"
_OBSERVED = "it would apply, but HFPATCH_OBSERVE is on"

_outcomes: dict[tuple[str, str], tuple[str, str, tuple[str, ...]]] = {}  # by patch name and target module
_undo = ExitStack()
_lock = threading.RLock()


def is_applied(name: str, module: str = "datasets") -> bool:
    return _outcomes.get((name, module), ("",))[0] == "applied"


def on_import(catalog: Catalog, module: str, ran: bool) -> None:
    """Apply the patches for `module`. Nothing is raised, unless HFPATCH_STRICT asks for it."""
    patches = sorted(catalog.values(), key=lambda patch: bool(patch.requires))  # What they require is first.
    for patch, target in ((each, target) for each in patches for target in each.targets):
        key = (patch.name, module)
        if target.module != module or key in _outcomes or not (ran or target.early):
            continue
        try:
            if refusal := _switched_off(catalog, patch) or _apply(patch, target, ran):
                _outcomes[key] = ("skipped", refusal, ())
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            _outcomes[key] = ("failed", reason, ())
            message = f"{patch.name} could not be applied to {target.distribution} ({reason})"
            if settings.current().strict:
                raise RuntimeError(f"hfpatch: {message}, and HFPATCH_STRICT is on.") from error
            warn_once(f"{message}. The job goes on without this patch.")


def observe(catalog: Catalog, observer: Patch, module: str, ran: bool) -> None:
    """With HFPATCH_OBSERVE, `observer` is applied in the place of the `catalog`."""
    if not settings.current().observe or len(disabled(catalog)) == len(catalog):
        return
    if _journal.folder() is None:
        warn_once("HFPATCH_OBSERVE is on, but HFPATCH_JOURNAL names no folder. Nothing is recorded.")
    else:
        on_import({observer.name: observer}, module, ran)


def undo_all() -> None:
    with _lock:
        _undo.close()
        _outcomes.clear()


def disabled(catalog: Catalog) -> tuple[str, ...]:
    return settings.chosen(settings.current().disable, catalog, "HFPATCH_DISABLE")


def enabled(catalog: Catalog) -> tuple[str, ...]:
    by_name = [name for name, patch in catalog.items() if patch.by_name]
    return settings.chosen(settings.current().enable, catalog, "HFPATCH_ENABLE", by_name)


def is_switched_off(reason: str) -> bool:
    """Whether it is a setting, and not the releases, that has a patch skipped for this `reason`."""
    return reason.startswith((_DISABLED, "opt-in", "it needs"))


def _switched_off(catalog: Catalog, patch: Patch) -> str | None:
    if patch.only_looks:
        return None
    if patch.name in disabled(catalog):
        return _DISABLED
    if patch.name not in enabled(catalog) and patch.opt_in:
        return f"opt-in: set HFPATCH_ENABLE={patch.name}"
    for name in patch.requires:
        if not _is_on(catalog, catalog[name]):
            return f"it needs {name}, which is not applied"
    return None


def _apply(patch: Patch, target: Target, ran: bool) -> str | None:
    """Apply `target`, or return why not."""
    package = target.module.partition(".")[0]
    version = gates.version(target.distribution, package)
    # Many projects have a folder of their own called `datasets`.
    if version is None or (ran and not hasattr(sys.modules[package], "__version__")):
        return f"{sys.modules[package]!r} has no version, so it is not the library"
    if refusal := gates.refusal(target, version):
        if gates.release(version)[0] > target.newest_major:
            warn_once(f"{refusal}, so it is not patched. Upgrade hfpatch.")
        return refusal
    if settings.current().observe and not patch.only_looks:
        _journal.record("would", patch=patch.name, library=target.distribution, release=version)
        return _OBSERVED
    if ran and target.early:
        warn_once(f"{patch.name} came too late to help. Import hfpatch before {package}.")
        return f"{target.module} was imported before hfpatch"

    # All importing comes before the lock: a thread that waits for it may hold an import lock.
    dependencies.wrapt()
    known = set(vars(sys.modules[package]))
    code = importlib.import_module(f"{patch.folder}.{patch.name.replace('-', '_')}")
    declared: Sequence[Change] = code.CHANGES[target.module](gates.release(version))
    changes = list(_resolved([*declared, *target.common], gates.release(version)))
    for module in {change.module for change in changes} - set(sys.modules):
        importlib.import_module(module)
    if target.module == package:
        supplies.hide_submodules(package, known)
    with _lock, ExitStack() as undo:
        if (patch.name, target.module) not in _outcomes and _trigger.installed():
            for change in changes:
                _install(change, undo, patch.name)
            _undo.push(undo.pop_all())
            names = tuple(sorted({f"{change.module}.{change.path}" for change in changes}))
            _outcomes[patch.name, target.module] = ("applied", patch.cures, names)
            if not patch.only_looks:
                _journal.record("cure", patch=patch.name, library=target.distribution, release=version)
            log.info("applied %s to %s %s", patch.name, target.distribution, version)
    return None


def _resolved(changes: Sequence[Change], release: Release) -> Iterator[Hook | Assign | Supply]:
    for change in changes:
        if isinstance(change, Shared):
            yield from getattr(importlib.import_module(change.owner), change.hooks)(release)
        else:
            yield change


def _install(change: Hook | Assign | Supply, undo: ExitStack, patch: str) -> None:
    if isinstance(change, Hook):
        hooks.install(change, undo)
    elif isinstance(change, Assign):
        hooks.assign(change, undo)
    else:
        supplies.install(change, undo, patch)


def status(catalog: Catalog) -> list[Status]:
    return [_summarize(catalog, patch) for patch in catalog.values()]


def _summarize(catalog: Catalog, patch: Patch) -> Status:
    """One record for a patch with several targets: the state that matters most, with its reasons."""
    parts = {target: _describe(catalog, patch, target) for target in patch.targets}
    replaces = tuple(name for part in parts.values() for name in part[2])
    parts = {target: part for target, part in parts.items() if not target.auxiliary or part[0] == "failed"}
    state = min((part[0] for part in parts.values()), key=["failed", "applied", "pending", "skipped"].index)
    reason = "; ".join(dict.fromkeys(part[1] for part in parts.values()))
    others = [name for name in patch.included_in if _is_on(catalog, catalog[name])]
    if others and reason == _DISABLED:
        reason += f", but {patch.included} comes with {' and '.join(others)}"
    versions = [gates.version(target.distribution, target.module.partition(".")[0]) for target in parts]
    version = ", ".join(version or "-" for version in versions) if any(versions) else None
    return Status(patch.name, ", ".join(t.distribution for t in parts), version, state, reason, replaces)


def _is_on(catalog: Catalog, patch: Patch) -> bool:
    states = (_describe(catalog, patch, target) for target in patch.targets)
    return any(state in ("applied", "pending") or reason == _OBSERVED for state, reason, _ in states)


def _describe(catalog: Catalog, patch: Patch, target: Target) -> tuple[str, str, tuple[str, ...]]:
    from importlib import util

    package = target.module.partition(".")[0]
    if (patch.name, target.module) in _outcomes:
        return _outcomes[patch.name, target.module]
    if sys.modules.get(package) is None and util.find_spec(package) is None:
        return "skipped", f"{target.distribution} is not installed", ()
    refusal = _switched_off(catalog, patch) if _trigger.installed() else "hfpatch is deactivated"
    return ("skipped", refusal, ()) if refusal else ("pending", f"{target.module} is not imported yet", ())


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
