"""Compares this Python's `datasets` with hfpatch, without it, and the newest release.

cd tests && python -m corrections.generated FIRST COUNT --newest PYTHON
"""

import argparse
import collections
import sys
from concurrent.futures import ThreadPoolExecutor

from corrections.generated import calls, compare, laws
from corrections.generated.generate import trial

parser = argparse.ArgumentParser()
parser.add_argument("first", type=int)
parser.add_argument("count", type=int)
parser.add_argument("--newest", metavar="PYTHON", required=True, help="has the newest datasets, and wrapt")
options = parser.parse_args()
seeds = range(options.first, options.first + options.count)
failed = False
for module, judge, describe in (
    ("operations", compare.verdict, trial),
    ("calls", laws.verdict, calls.call_of),
):
    with ThreadPoolExecutor(2) as pool:
        runs = [
            pool.submit(compare.results, seeds, module=module, HFPATCH_DISABLE="all"),
            pool.submit(compare.results, seeds, module=module),
            pool.submit(compare.results, seeds, options.newest, module, HFPATCH_DISABLE="all"),
        ]
    totals = collections.Counter()
    for seed, *found in zip(seeds, *(run.result() for run in runs)):
        judged = judge(seed, *found)
        totals[judged] += 1
        if judged in (*compare.FAILURES, *laws.BROKEN):
            failed = True
            print(f"{seed}: {judged}: {describe(seed)}")
            for name, result in zip(("stock", "hfpatch", "newest"), found):
                print(f"    {name}: {result}")
    print(f"{module}:", ", ".join(f"{count} {name}" for name, count in totals.most_common()))
sys.exit(failed)
