"""One record for each patch, for `hfpatch.status`."""

from __future__ import annotations

from dataclasses import dataclass

from hfpatch._engine import gates, loading, registry, selection
from hfpatch._engine.registry import APPLIED, FAILED, PENDING, SKIPPED
from hfpatch._engine.rows import Patch, Table, Target

_MOST_TELLING_FIRST = (FAILED, APPLIED, PENDING, SKIPPED)


@dataclass(frozen=True)
class Status:
    name: str
    target: str
    version: str | None
    state: str  # pending, applied, skipped or failed
    reason: str
    replaces: tuple[str, ...] = ()


def of_all(table: Table) -> list[Status]:
    loading.load_all()  # A patch that is called applied must not fail later.
    return [_summarize(table, patch) for patch in table.patches.values()]


def _outcome(table: Table, patch: Patch, target: Target) -> registry.Outcome:
    if loading.is_unloaded((patch.name, target.module)):
        return registry.Outcome(PENDING, "its code cannot be loaded now")
    outcome = registry.outcome(table, patch, target)
    if outcome.state == APPLIED and not loading.is_applied(patch.name, target.module):
        return registry.Outcome(FAILED, "its code could not be loaded")  # There was no room to record why.
    return outcome


def _summarize(table: Table, patch: Patch) -> Status:
    """A patch with several targets gets the state that matters most, and the reasons of all."""
    parts = {target: _outcome(table, patch, target) for target in table.targets_of(patch.name)}
    replaces = tuple(name for part in parts.values() for name in part.replaces)
    parts = {target: part for target, part in parts.items() if not target.auxiliary or part.state == FAILED}
    state = min((part.state for part in parts.values()), key=_MOST_TELLING_FIRST.index)
    reason = "; ".join(dict.fromkeys(part.reason for part in parts.values()))
    others = [name for name in patch.included_in if registry.is_on(table, table.patches[name])]
    if others and reason in (selection.DISABLED, selection.LEFT_OUT):
        reason += f", but {patch.included} comes with {' and '.join(others)}"
    versions = [gates.version(target.distribution, target.package) for target in parts]
    version = ", ".join(version or "-" for version in versions) if any(versions) else None
    return Status(patch.name, ", ".join(t.distribution for t in parts), version, state, reason, replaces)
