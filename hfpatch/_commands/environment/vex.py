"""`hfpatch check --vex`: an OpenVEX 0.2.0 document on the advisories of the installed `datasets`.

A mitigation is claimed only if its patches apply under the current settings, and harmless hostile data
has just been stopped under them.
"""

from __future__ import annotations

import datetime
import json
import sys
import uuid
from contextlib import closing
from typing import Iterator, NamedTuple, Sequence
from urllib.parse import quote

import hfpatch
from hfpatch._commands import ledger, runner, status, tables
from hfpatch._commands.environment import check
from hfpatch._commands.scenarios import SCENARIOS, harness
from hfpatch._engine import gates


class _Advisory(NamedTuple):
    aliases: tuple[str, ...]  # Each scanner knows it by one of its names.
    scenarios: tuple[str, ...]  # that test its mitigation


_PYARROW = "CVE-2023-47248"
_ADVISORIES = {
    "PYSEC-2026-3716": _Advisory(
        ("GHSA-379c-qx7v-6h59", "CVE-2026-66007"), ("downloaded-metadata", "local-metadata")
    ),
    "CVE-2026-65010": _Advisory((), ("planted-link",)),
    "CVE-2007-4559": _Advisory((), ("downloaded-tar", "local-tar")),
    _PYARROW: _Advisory(("GHSA-5wvp-7f3h-6wmm",), ("pickled-type",)),
}


def main() -> int:
    version = gates.version("datasets")
    if version is None:
        print("hfpatch check: datasets is not installed, so there is nothing to state.", file=sys.stderr)
        return 1
    trial = check.trial("datasets", check.variables())
    if trial["failure"]:
        message = check.problem("datasets", trial["failure"])["message"]
        print(f"hfpatch check: nothing can be tested. {tables.text(message)}", file=sys.stderr)
        return 1
    statements = list(_statements(version, check.applied(trial["patches"])))
    document = {
        "@context": "https://openvex.dev/ns/v0.2.0",
        "@id": uuid.uuid4().urn,
        "author": "hfpatch",
        "timestamp": datetime.datetime.now(datetime.timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "version": 1,
        "tooling": f"hfpatch {hfpatch.__version__}",
        "statements": statements,
    }
    print(json.dumps(document, indent=2))
    if any("impact_statement" in each for each in statements) and not status.auto_activation()["on"]:
        print(
            "hfpatch check: the mitigations hold only in jobs that import hfpatch. "
            "`hfpatch enable` makes that every job of this environment.",
            file=sys.stderr,
        )
    return 0


def _statements(version: str, applied: set[str]) -> Iterator[dict[str, object]]:
    for advisory, known in _ADVISORIES.items():
        entries = [entry for entry in ledger.entries() if advisory in entry.advisories]
        if not entries:
            raise OSError(f"The ledger has no entry for {advisory}. Install hfpatch again.")
        present = [entry for entry in entries if entry.affects(version)]
        library = "pyarrow" if advisory == _PYARROW else "datasets"
        if library == "pyarrow" and (
            not present or gates.release(gates.version(library) or "0") >= (14, 0, 1)
        ):
            continue  # It is pyarrow's advisory, and hfpatch has no part in what is then true of it.
        vulnerability = {"name": advisory, **({"aliases": known.aliases} if known.aliases else {})}
        about = {"vulnerability": vulnerability, "products": [{"@id": _package(library)}]}
        if present:
            yield {**about, **_mitigation(advisory, sorted({str(entry.patch) for entry in present}), applied)}
        elif all(gates.release(version) < gates.release(entry.since) for entry in entries):
            yield {**about, "status": "not_affected", "justification": "vulnerable_code_not_present"}
        else:
            yield {**about, "status": "fixed"}


def _mitigation(advisory: str, patches: Sequence[str], applied: set[str]) -> dict[str, object]:
    if missing := [patch for patch in patches if patch not in applied]:
        action = f"Run hfpatch with {' and '.join(missing)} applied, or upgrade datasets."
        if "strict-paths" in missing:
            action += " Local data is guarded only with HFPATCH_ENABLE=strict-paths."
        return {"status": "affected", "action_statement": action}
    tests = _ADVISORIES[advisory].scenarios
    for name in tests:
        if not (seen := _observe(name)).ok:
            action = f"Upgrade datasets. hfpatch did not pass its own test {name} here: {seen.seen}."
            return {"status": "affected", "action_statement": action}
    return {
        "status": "not_affected",
        "justification": "inline_mitigations_already_exist",
        "impact_statement": (
            f"In a process that runs hfpatch {hfpatch.__version__} with {' and '.join(patches)}, datasets "
            f"refuses such data. The tests {' and '.join(tests)} passed in this environment. "
            "Other code in the process is not guarded."
        ),
    }


def _observe(name: str) -> runner.Observation:
    [scenario] = [each for each in SCENARIOS if each.name == name]
    with closing(runner.ScenarioRun(scenario, check.variables())) as run:
        harness.wait_until(run.poll, 2 * harness.LIMIT_SECONDS)
        return run.observation or runner.Observation(False, "hang", "")


def _package(name: str) -> str:
    return f"pkg:pypi/{name}@{quote(gates.version(name) or '')}"
