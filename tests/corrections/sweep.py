"""Runs the cases on several releases, stock and patched, and says where the ledger or a cure is wrong.

    cd tests && python -m corrections.sweep [--cases REGEX] PYTHON [PYTHON ...]

Each Python has wrapt and one release of `datasets`.
"""

import argparse
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from corrections import CASES, both_ways, is_right, load, observed
from hfpatch._commands import ledger
from hfpatch._engine.gates import release
from hfpatch._engine.rows import Kind
from hfpatch._table import TABLE


def problems(version, stock, patched):
    entries = {entry.name: entry for entry in ledger.entries()}
    for name in stock:
        entry = entries[CASES[name].entry]
        if entry.affects(version) and stock[name]["shows"] and is_right(name, stock[name]):
            yield f"{name}: the ledger has this release as affected, but stock is right"
        is_fixed = entry.fixed and release(version) >= release(entry.fixed)
        if is_fixed and not is_right(name, stock[name]):
            yield f"{name}: the ledger has this release as fixed, but stock gave {stock[name]['gave']!r}"
        must_be_right = entry.patch or is_right(name, stock[name])
        if must_be_right and not is_right(name, patched[name]):
            yield f"{name}: hfpatch gave {patched[name]['gave']!r}, and stock {stock[name]['gave']!r}"


def problems_of_observing(stock, patched, python=sys.executable):
    """An observed case gives stock's result, and foresees each result that a correction changes."""
    corrections = {
        f.name: fix.patch for fix in TABLE.fixes if fix.kind is Kind.CORRECTION for f in fix.faults
    }
    seen = observed([name for name in stock if stock[name]["gave"] != "hung"], python)
    for name in seen:
        fails = str(stock[name]["gave"]).startswith(("raised ", "ended with"))
        before, after, now = (
            json.dumps(each[name]["gave"], sort_keys=True) for each in (stock, patched, seen)
        )
        if now != before and not (fails and now.partition(":")[0] == before.partition(":")[0]):
            yield f"{name}: observed, it gave {now}, and on stock {before}"
        patch, foreseen = corrections.get(CASES[name].entry), seen[name]["foreseen"]
        if patch and before != after and not fails and patch not in [event["patch"] for event in foreseen]:
            yield f"{name}: {patch} changes its result, and observing did not foresee that"
        if before == after and (sure := [event["cause"] for event in foreseen if event["certain"]]):
            yield f"{name}: its result stays, but observing was certain that {sure[0]}"


def report(python, names):
    code = "from importlib import metadata; print(metadata.version('datasets'))"
    version = subprocess.check_output([python, "-c", code], text=True).strip()
    stock, patched = both_ways(names, python)
    wrong = [sum(not is_right(*pair) for pair in way.items()) for way in (stock, patched)]
    head = f"{version}: of {len(stock)} cases, {wrong[0]} are wrong on stock and {wrong[1]} with hfpatch"
    return head, [
        *problems(version, stock, patched),
        *problems_of_observing(stock, patched, python),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--cases", default="", help="matched against the module and name of each")
    parser.add_argument("pythons", nargs="+")
    options = parser.parse_args()
    chosen = [n for n, c in load().items() if re.search(options.cases, f"{c.function.__module__}.{n}")]
    has_problems = False
    with ThreadPoolExecutor(2) as pool:
        for head, found in pool.map(lambda python: report(python, chosen), options.pythons):
            print(head, *found, sep="\n    ", flush=True)
            has_problems |= bool(found)
    sys.exit(has_problems)
