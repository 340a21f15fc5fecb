"""The ledger of stock's faults: which releases have each, and whether hfpatch cures it.

A fault that has a cure is in the row of its fix, in `_table`. The others are the lines of the JSON Lines
files in this folder, one file for each part of `datasets`.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hfpatch._engine.gates import release
from hfpatch._engine.rows import Fault
from hfpatch._table import TABLE

KINDS = ("wrong data", "lost data", "security", "crash", "hang")  # the worst first
_PARTS = ("loaders", "security", "streams", "transforms", "values")


@dataclass(frozen=True)
class Entry:
    name: str
    kind: str
    since: str  # the first release that has the fault, or 2.0.0
    fixed: str | None  # the first that has not
    upstream: int | None  # the number of upstream's issue or pull request
    symptom: str
    checked: str  # "run" if the fault was provoked, and "read" if it is known from the source or a report
    patch: str | None = None
    left: str | None = None  # why there is no cure, or what `patch` leaves
    advisories: tuple[str, ...] = ()

    def affects(self, version: str) -> bool:
        return release(self.since) <= release(version) and (
            self.fixed is None or release(version) < release(self.fixed)
        )


def entries() -> list[Entry]:
    """All of them, the worst first. Raises OSError if a file is missing or empty."""
    rows = [row for part in _PARTS for row in _read(Path(__file__).with_name(f"{part}.jsonl"))]
    left = [Entry(**{**row, "advisories": tuple(row.get("advisories", ()))}) for row in rows]
    cured = [_entry(fault, fix.patch) for fix in TABLE.fixes for fault in fix.faults]
    return sorted([*cured, *left], key=lambda entry: KINDS.index(entry.kind))


def _read(file: Path) -> list[dict[str, Any]]:
    if not (lines := file.read_text("utf-8").splitlines()):
        raise OSError(f"The ledger's file {file} is empty. Install hfpatch again.")
    return list(map(json.loads, lines))


def _entry(fault: Fault, patch: str) -> Entry:
    facts = fault._asdict()
    kind, (since, fixed) = facts.pop("harm"), facts.pop("releases")
    return Entry(**facts, kind=kind, since=since, fixed=fixed, patch=patch)
