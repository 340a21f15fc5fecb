"""Compares hfpatch with stock on generated scripts.

cd tests && python -m differential FIRST_SEED COUNT [--newest PYTHON] [--drifted] [--source DIR]
                                                    [--observe | --same-results]
"""

import argparse
import collections
import sys

from differential.compare import Comparison

parser = argparse.ArgumentParser()
parser.add_argument("first", type=int)
parser.add_argument("count", type=int)
parser.add_argument("--newest", metavar="PYTHON", help="has the newest datasets, which judges the cures")
parser.add_argument("--drifted", action="store_true", help="datasets is the only pin, and fails on stock")
parser.add_argument("--observe", action="store_true", help="with HFPATCH_OBSERVE, and no difference excused")
parser.add_argument(
    "--same-results",
    action="store_true",
    help="that group alone, with no row or byte excused",
)
parser.add_argument(
    "--source", metavar="DIR", help="has another release of hfpatch, to try in this one's place"
)
options = parser.parse_args()
totals = collections.Counter()
with Comparison(
    options.newest, options.drifted, options.observe, options.source, options.same_results
) as comparison:
    for seed in range(options.first, options.first + options.count):
        result = comparison.check(seed)
        totals.update({"scripts": 1, "compared": result.compared, "not repeated by stock": result.unstable})
        totals["compared with the newest release"] += result.judged
        totals.update({f"scripts with the listed difference {name}": 1 for name in result.listed})
        if not result.compared:
            totals["scripts that hang on stock"] += 1
            print(f"=== seed {seed} hangs on stock", flush=True)
        if result.unlisted:
            totals["scripts with an unlisted difference"] += 1
            print(result.report(), flush=True)
print(dict(totals))
sys.exit(totals["scripts with an unlisted difference"] > 0)
