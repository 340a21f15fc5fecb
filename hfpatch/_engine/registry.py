"""Decides which patches apply, applies them, and records what happened."""

from __future__ import annotations

import importlib
import os
import sys
import threading
from contextlib import ExitStack
from dataclasses import dataclass

from hfpatch import _trigger
from hfpatch._engine import hooks, settings
from hfpatch._engine.log import log, warn_once
from hfpatch._engine.patch import Hook, Patch, Release, Target


@dataclass(frozen=True)
class Status:
    name: str
    target: str
    version: str | None
    state: str  # pending, applied, skipped or failed
    reason: str


_outcomes: dict[tuple[str, str], Status] = {}  # by patch name and target module
_installed: set[Hook] = set()
_undo = ExitStack()
_lock = threading.RLock()


def load(name: str) -> Patch:
    patch: Patch = importlib.import_module(f"hfpatch._patches.{name.replace('-', '_')}").PATCH
    return patch


def is_applied(name: str, module: str) -> bool:
    outcome = _outcomes.get((name, module))
    return outcome is not None and outcome.state == "applied"


def imported(module: str) -> None:
    """Apply the patches for `module`. Nothing is raised, unless HFPATCH_STRICT asks for it."""
    for name, modules in _trigger.CATALOG.items():
        if module not in modules or (name, module) in _outcomes:
            continue
        library = module.partition(".")[0]
        try:
            if name in settings.current().disable:  # Not even loaded: this is the way to roll back.
                _outcomes[name, module] = Status(name, library, None, "skipped", _DISABLED)
            else:
                patch = load(name)
                _apply(patch, next(target for target in patch.targets if target.module == module))
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            _outcomes[name, module] = Status(name, library, None, "failed", reason)
            message = f"{name} could not be applied to {library} ({reason})"
            if settings.current().strict:
                raise RuntimeError(f"hfpatch: {message}, and HFPATCH_STRICT is on.") from error
            warn_once(f"{message}. The job goes on without this patch.")


def undo_all() -> None:
    with _lock:
        _undo.close()
        _installed.clear()
        _outcomes.clear()


def status() -> list[Status]:
    return [_summarize(load(name)) for name in _trigger.CATALOG]


_DISABLED = "disabled by HFPATCH_DISABLE"


def _apply(patch: Patch, target: Target) -> None:
    key = (patch.name, target.module)
    package = sys.modules[target.module.partition(".")[0]]
    if not hasattr(package, "__version__"):  # Many projects have a folder of their own called `datasets`.
        reason = f"{package!r} has no version, so it is not the library"
        _outcomes[key] = Status(patch.name, target.distribution, None, "skipped", reason)
        return
    version = str(package.__version__)
    refusal = _refusal(patch, target, version)
    if refusal:
        _outcomes[key] = Status(patch.name, target.distribution, version, "skipped", refusal)
        if _release(version)[0] > target.newest_major:
            warn_once(f"{refusal}, so it is not patched. Upgrade hfpatch.")
        return

    # All importing comes before the lock: a thread that waits for it may hold an import lock.
    importlib.import_module("wrapt")
    wanted = target.hooks(_release(version))
    for hook in wanted:
        if hook.module not in sys.modules:
            importlib.import_module(hook.module)
    with _lock, ExitStack() as undo:
        if key in _outcomes or not _trigger.installed():
            return
        for hook in wanted:
            if hook not in _installed:
                hooks.install(hook, undo)
        _undo.push(undo.pop_all())
        _installed.update(wanted)
        _outcomes[key] = Status(patch.name, target.distribution, version, "applied", patch.cures)
    log.info("applied %s to %s %s", patch.name, target.distribution, version)


def _release(version: str) -> Release:
    from packaging.version import Version

    return (*Version(version).release, 0, 0)[:3]


def _refusal(patch: Patch, target: Target, version: str | None) -> str | None:
    if patch.name in settings.current().disable:
        return _DISABLED
    if patch.opt_in and patch.name not in settings.current().enable:
        return f"opt-in: set HFPATCH_ENABLE={patch.name}"
    if version is None:
        return None
    if _release(version) < target.since:
        oldest = ".".join(map(str, target.since))
        return f"{target.distribution} {version} is older than {oldest}, the oldest that this patch covers"
    if _release(version)[0] > target.newest_major:
        return f"{target.distribution} {version} is newer than {target.newest_major}.x, the newest tested"
    return None


def _describe(patch: Patch, target: Target) -> Status:
    from importlib import metadata, util

    package = target.module.partition(".")[0]
    version = getattr(sys.modules.get(package), "__version__", None)
    if version is None:
        try:
            version = metadata.version(target.distribution)
        except metadata.PackageNotFoundError:
            version = None
    outcome = _outcomes.get((patch.name, target.module))
    if outcome is not None:
        state, reason = outcome.state, outcome.reason
    elif sys.modules.get(package) is None and util.find_spec(package) is None:
        state, reason = "skipped", f"{target.distribution} is not installed"
    elif not _trigger.installed():
        state, reason = "skipped", "hfpatch is deactivated"
    else:
        refusal = _refusal(patch, target, None)
        state, reason = (
            ("skipped", refusal) if refusal else ("pending", f"{target.module} is not imported yet")
        )
    return Status(patch.name, target.distribution, version and str(version), state, reason)


def _summarize(patch: Patch) -> Status:
    """One record for a patch with several targets: the state that matters most, with its reasons."""
    described = [(target, _describe(patch, target)) for target in patch.targets]
    parts = [part for target, part in described if not target.auxiliary or part.state == "failed"]
    state = min((part.state for part in parts), key=["failed", "applied", "pending", "skipped"].index)
    versions = [part.version for part in parts]
    return Status(
        name=patch.name,
        target=", ".join(part.target for part in parts),
        version=", ".join(version or "-" for version in versions) if any(versions) else None,
        state=state,
        reason="; ".join(dict.fromkeys(part.reason for part in parts)),
    )


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
