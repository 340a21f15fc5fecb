"""Runs the trials side by side, offline, and reports on them."""

from __future__ import annotations

import collections
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any, Iterator

import hfpatch
from hfpatch._commands import ledger, runner, tables
from hfpatch._commands.environment import pins
from hfpatch._engine import gates, registry, selection, settings
from hfpatch._host.textfiles import read
from hfpatch._table import PATCHES, TABLE

_NEIGHBOURS = ("transformers", "accelerate", "torch")
_LIMIT_SECONDS = 120


def main(as_json: bool) -> int:
    chosen = variables()
    libraries = [name for name in ("datasets", *_NEIGHBOURS) if gates.version(name)]
    with ThreadPoolExecutor(len(_NEIGHBOURS) + 2) as threads:
        on_stock = threads.submit(trial, "datasets", {"HFPATCH_DISABLE": "all"})
        trials = dict(zip(libraries, threads.map(lambda name: trial(name, chosen), libraries)))
    problems = [problem(name, each["failure"]) for name, each in trials.items() if each["failure"]]
    if "datasets" not in trials:
        problems.insert(
            0, {"library": "datasets", "message": "datasets is not installed.", "pins": ["datasets"]}
        )
    working = [each for each in trials.values() if each["failure"] is None]
    report = {
        "ok": not any(each["library"] == "datasets" for each in problems),
        "works_on_stock": on_stock.result()["failure"] is None,
        "hfpatch": hfpatch.__version__,
        "versions": {name: gates.version(name) for name in libraries},
        "problems": problems,
        "faults": list(_faults([record for each in working for record in each["patches"]])),
        "ledger": list(_entries(applied(trials["datasets"]["patches"]))) if "datasets" in trials else [],
    }
    print(json.dumps(report, indent=2)) if as_json else _show(report)
    return 0 if report["ok"] else 1


def variables() -> dict[str, str]:
    """The settings that choose the patches, for a process of a trial."""
    chosen = selection.current(TABLE)
    only = ",".join(name for name in chosen.only if name in chosen.enable or not PATCHES[name].opt_in)
    lists = {"HFPATCH_DISABLE": ",".join(chosen.disable), "HFPATCH_ENABLE": ",".join(chosen.enable)}
    return lists if len(chosen.only) == len(PATCHES) else {**lists, "HFPATCH_ONLY": only or "none"}


def applied(records: list[dict[str, Any]]) -> set[str]:
    """The patches that a job gets. A trial never only observes, but a job might."""
    names = {record["name"] for record in records if record["state"] == "applied"}
    return set() if settings.current().observe else names


def trial(library: str, variables: dict[str, str]) -> dict[str, Any]:
    """A library may crash the process that imports it, so each gets one of its own."""
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result")
        line = [sys.executable, "-m", __name__.rpartition(".")[0], library, str(result)]
        environ = {**runner.environment(Path(folder)), **variables}
        try:
            done = subprocess.run(line, env=environ, cwd=folder, capture_output=True, timeout=_LIMIT_SECONDS)
            error = f"its process ended with the status {done.returncode}"
        except subprocess.TimeoutExpired:
            error = f"it took over {_LIMIT_SECONDS} s"
        failure = {"step": "imported", "error": error, "packages": [library], "missing": None}
        return dict(json.loads(read(result) or "null") or {"failure": failure, "patches": []})


def problem(library: str, failure: dict[str, Any]) -> dict[str, Any]:
    mending = pins.mending(failure)
    others = [
        name for name in failure["packages"] if name not in (library, "hfpatch") and gates.version(name)
    ]
    where = f", in {others[-1]} {gates.version(others[-1])}" if others else ""
    message = f"{library} {gates.version(library)} cannot be {failure['step']}{where}: {failure['error']}"
    cure = (
        f"pip install {' '.join(map(repr, mending))} should mend it."
        if mending
        else "No pin is known for this."
    )
    return {"library": library, "message": f"{message.rstrip('.')}. {cure}", "pins": mending}


def _faults(records: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Those whose patch applies to these releases, whether or not it is on."""
    for name, patch in PATCHES.items():
        own = [record for record in records if record["name"] == name]
        if any(record["state"] == "applied" for record in own):
            reason = "HFPATCH_OBSERVE is on" if settings.current().observe else None
            yield {"patch": name, "fault": patch.cures, "cured": reason is None, "reason": reason}
        elif reasons := [r["reason"] for r in own if r["state"] == "failed" or _is_held_back(r)]:
            yield {"patch": name, "fault": patch.cures, "cured": False, "reason": reasons[0]}


def _entries(patches: set[str]) -> Iterator[dict[str, Any]]:
    """Those of the ledger that the installed release has, worst first."""
    version = gates.version("datasets") or "0"
    for entry in (entry for entry in ledger.entries() if entry.affects(version)):
        if entry.patch is None:
            cured, reason = "no", entry.left
        elif entry.patch in patches:
            cured, reason = "partly" if entry.left else "yes", entry.left
        elif PATCHES[entry.patch].opt_in and entry.patch not in selection.current(TABLE).enable:
            cured, reason = "no", f"It needs HFPATCH_ENABLE={entry.patch}."
        else:
            cured, reason = "no", f"{entry.patch} is not applied."
        facts = {name: value for name, value in asdict(entry).items() if name != "left"}
        yield {**facts, "cured": cured, "reason": reason}


def _is_held_back(record: dict[str, Any]) -> bool:
    """Whether a setting, or a library that is too new, keeps off a patch that these releases need."""
    fixes = [fix for fix in TABLE.fixes_of(record["name"]) if not fix.target.auxiliary]
    found = [(fix, version) for fix in fixes if (version := gates.version(fix.target.distribution))]
    if registry.switched_off(TABLE, PATCHES[record["name"]]):
        # A probe needs its library to be imported, which this process does not risk.
        return any(gates.refusal(fix._replace(probe=None), version) is None for fix, version in found)
    return any(gates.is_too_new(fix.target, version) for fix, version in found)


def _row(entry: dict[str, Any]) -> tuple[object, ...]:
    symptom = entry["symptom"] + (f" ({entry['reason']})" if entry["reason"] else "")
    return (
        entry["kind"],
        entry["cured"],
        entry["fixed"],
        entry["upstream"] and f"#{entry['upstream']}",
        symptom,
    )


def _show(report: dict[str, Any]) -> None:
    versions = ", ".join(" ".join(pair) for pair in report["versions"].items())
    print(f"hfpatch {report['hfpatch']} on {versions or 'none of its libraries'}")
    if report["faults"]:
        rows = (
            (f["patch"], f["fault"], "yes" if f["cured"] else f"no, {f['reason']}") for f in report["faults"]
        )
        tables.show(("patch", "fault", "cured"), rows)
    if entries := report["ledger"]:
        counts = collections.Counter(entry["cured"] for entry in entries)
        print(
            f"\nThis release has {tables.counted(len(entries), 'known fault')}: {counts['yes']} cured, "
            f"{counts['partly']} partly, and {counts['no']} not."
        )
        tables.show(("kind", "cured", "fixed in", "upstream", "symptom"), map(_row, entries))
        print()
    for each in report["problems"]:
        print(tables.text(each["message"]))
    if report["ok"]:
        print(f"datasets is usable with hfpatch{'' if report['works_on_stock'] else ', and not without it'}.")
    else:
        print("datasets is not usable.")
