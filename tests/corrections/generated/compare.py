"""Judges each trial by its own input, by stock, and by the newest release."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from corrections.generated.generate import trial
from hfpatch._commands import runner

FAILURES = ("WORSE THAN STOCK", "OTHER BYTES", "OTHER FINGERPRINT", "OTHER ERROR", "UNEXPLAINED")


def results(seeds, python=sys.executable, module="operations", **variables):
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder).resolve()
        environ = {**runner.environment(home), "PYTHONWARNINGS": "ignore", **variables}
        environ["PYTHONPATH"] = os.pathsep.join(map(str, list(Path(__file__).resolve().parents)[2:4]))
        command = [python, "-m", f"{__package__}.{module}", *map(str, seeds)]
        with open(home / "output", "wb") as output:
            job = subprocess.Popen(
                command, cwd=home, env=environ, stdout=output, stderr=output, start_new_session=True
            )
        try:
            assert job.wait(60 + 5 * len(seeds)) == 0, (home / "output").read_text()
            return json.loads((home / "results").read_text())
        finally:
            runner.end_all(job, home)


def is_right(trial, result):
    rows = trial.selected()
    if trial.operation == "to_csv":
        rows = ["" if row is None else str(row) for row in rows]
        if "int" in str(trial.kind):
            return [value.replace(".0", "") for value in result.get("values", ["?"])] == rows
    if trial.operation in ("numpy", "pandas", "to_json"):  # These may give an integer as a float.
        return result.get("values") == rows
    return json.dumps(result.get("values"), sort_keys=True) == json.dumps(rows, sort_keys=True)


def agree(one, other):
    return ("error" in one and "error" in other) or json.dumps(one.get("values")) == json.dumps(
        other.get("values")
    )


def known_difference(trial, stock, patched):
    """The entry of the ledger, or the deliberate change, that explains why this is not the input."""
    name, kind, values = trial.operation, repr(trial.kind), repr(trial.selected())
    through_numpy = name in ("numpy", "pandas")
    if name.endswith("parquet") and "error" in patched and "None" in values and re.search(r", [123]\)", kind):
        return "listed: parquet-fixed-size-nulls"
    if through_numpy and "'array'" in kind and patched.get("error") == "NotImplementedError":
        return "listed: array-free-in-pandas"
    if through_numpy and "'array'" in kind and None in trial.selected():
        return "listed: array-null-rows"
    if through_numpy and "int64" in kind and "values" in patched and "None" in repr(trial.rows):
        return f"listed: {name}-big-integers"
    if name.startswith("load_") and agree(patched, stock):
        return "a loader's, as on stock"
    return None


def beyond_the_newest(trial):
    """The entry of the ledger for a fault that hfpatch corrects and the newest release still has."""
    kinds = f"{trial.kind} {trial.target}"
    if "'array'" in kinds:
        return "listed: json-arrays" if trial.operation == "to_json" else "listed: array-free-null-rows"
    return "listed: fixed-size-other-rows" if re.search(r", [123]\)", kinds) else None


def verdict(seed, stock, patched, newest=None):
    case = trial(seed)
    if is_right(case, stock):
        if not is_right(case, patched):
            return "WORSE THAN STOCK"
        if stock.get("fingerprint") != patched.get("fingerprint"):
            return "OTHER FINGERPRINT"
        return "right" if stock.get("bytes") == patched.get("bytes") else "OTHER BYTES"
    if is_right(case, patched):
        if "error" in stock or newest is None or agree(patched, newest):
            return "cured"
        return beyond_the_newest(case) or "UNEXPLAINED"
    if "error" in stock and "error" in patched and stock["error"] not in (patched["error"], "ended"):
        return "OTHER ERROR"
    if "error" in patched and "error" not in stock:
        return "WORSE THAN STOCK"
    if newest is not None and agree(patched, newest):
        return "as the newest"
    if newest is not None and "error" not in stock and agree(stock, newest):
        return "WORSE THAN STOCK"
    return known_difference(case, stock, patched) or "UNEXPLAINED"
