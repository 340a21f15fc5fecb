"""The ledger of stock's faults: which releases have each, and whether hfpatch cures it.

The entries are the lines of the JSON Lines files in this folder, one file for each part of `datasets`.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

from hfpatch._engine.gates import release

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
    """All of them, the worst first. Raises OSError if a file is missing."""
    files = [Path(__file__).with_name(f"{part}.jsonl") for part in _PARTS]
    rows = [json.loads(line) for file in files for line in file.read_text("utf-8").splitlines()]
    found = [Entry(**{**row, "advisories": tuple(row.get("advisories", ()))}) for row in rows]
    return sorted(found, key=lambda entry: KINDS.index(entry.kind))
