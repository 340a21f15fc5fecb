"""`hfpatch verify`: runs the scenarios and reports what each showed."""

from __future__ import annotations

import collections
import json
import os
import signal
import sys
from contextlib import closing
from importlib import metadata
from typing import Any, Sequence

import hfpatch
from hfpatch._commands import runner, tables
from hfpatch._commands.environment import check
from hfpatch._commands.scenarios import SCENARIOS
from hfpatch._engine import selection
from hfpatch._table import TABLE

_ROW = "{:<19} {:<32} {:<24} {:<22} {}"
_ABSENT = "not in this release"  # in JSON. In the table it would read as if hfpatch lacked the cure.
_COLOURS = {"cured": 32, "FAILED": 31}


def main(patches: Sequence[str], as_json: bool, cache_dir: str | None) -> int:
    for name in ("SIGTERM", "SIGHUP"):  # So that these clean up as Ctrl-C does.
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda number, frame: sys.exit(128 + number))
    if cache_dir is not None and not os.access(os.path.join(os.path.expanduser(cache_dir), ""), os.W_OK):
        raise OSError(f"--cache-dir {cache_dir} is not a folder that this user can write in.")
    wanted = selection.current(TABLE)
    chosen = [scenario for scenario in SCENARIOS if scenario.patch in (patches or wanted.only)]
    runnable = [scenario for scenario in chosen if not scenario.missing()]
    versions = {name: metadata.version(name) for scenario in runnable for name in scenario.needs}
    skipped = [{"patch": s.patch, "scenario": s.name, "reason": s.missing()} for s in chosen if s.missing()]
    imports = "datasets" not in versions or runner.stock_imports()
    if not imports and (failure := check.trial("datasets", {})["failure"]):
        message = check.problem("datasets", failure)["message"]
        if as_json:
            about = {"ok": False, "hfpatch": hfpatch.__version__, "versions": versions}
            print(json.dumps({**about, "results": [], "skipped": skipped, "error": message}, indent=2))
        print(f"hfpatch verify: {tables.text(message)}", file=sys.stderr)
        return 1
    if runnable and not as_json:
        print(f"hfpatch {hfpatch.__version__} on {', '.join(' '.join(pair) for pair in versions.items())}")
        if not imports:
            print("Stock datasets cannot be imported, so the newer-* patches stay on for the other faults.")
        print(_ROW.format("patch", "fault", "stock", "with hfpatch", "verdict"), flush=True)

    rows = []
    with closing(
        runner.compare(runnable, cache_dir and os.path.expanduser(cache_dir), imports)
    ) as comparisons:
        for scenario, stock, patched in comparisons:
            verdict = "FAILED" if not patched.ok else _ABSENT if stock.ok else "cured"
            rows.append(
                {
                    "patch": scenario.patch,
                    "scenario": scenario.name,
                    "fault": scenario.fault,
                    "stock": stock.seen,
                    "stock_ok": stock.ok,
                    "hfpatch": patched.seen,
                    "verdict": verdict.lower(),
                }
            )
            if not as_json:
                line = _ROW.format(scenario.patch, scenario.fault, stock.seen, patched.seen, _paint(verdict))
                print(line, flush=True)
            if not patched.ok:
                refusal = wanted.refusal(scenario.patch)
                why = f"{scenario.patch} is {refusal}." if refusal else patched.output[-3000:]
                print(f"{scenario.name} failed with hfpatch. {why}", file=sys.stderr, flush=True)

    ok = bool(rows) and all(row["verdict"] != "failed" for row in rows)
    if as_json:
        report: dict[str, Any] = {"ok": ok, "hfpatch": hfpatch.__version__, "versions": versions}
        print(json.dumps({**report, "results": rows, "skipped": skipped}, indent=2))
    else:
        for entry in skipped:
            print(f"Not checked: {entry['scenario']} ({entry['patch']}), as {entry['reason']}.")
        counts = collections.Counter(row["verdict"] for row in rows)
        verdicts = (
            f"{counts['cured']} cured, {counts[_ABSENT]} that stock does not have, {counts['failed']} failed"
        )
        print(f"{tables.counted(len(rows), 'fault')} checked: {verdicts}.")
    if not rows:
        print("hfpatch verify: there is nothing to check in this environment.", file=sys.stderr)
    return 0 if ok else 1


def _paint(verdict: str) -> str:
    if verdict in _COLOURS and sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        return f"\033[{_COLOURS[verdict]}m{verdict}\033[0m"
    return "stock is right too" if verdict == _ABSENT else verdict
