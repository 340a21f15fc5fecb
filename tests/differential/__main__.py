"""Compares hfpatch with stock on generated scripts.

cd tests && python -m differential FIRST_SEED COUNT
"""

import collections
import sys

from differential.compare import Comparison

first, count = map(int, sys.argv[1:])
totals = collections.Counter()
with Comparison() as comparison:
    for seed in range(first, first + count):
        result = comparison.check(seed)
        totals.update({"scripts": 1, "compared": result.compared, "not repeated by stock": result.unstable})
        totals.update({f"scripts with the listed difference {name}": 1 for name in result.listed})
        if not result.compared:
            totals["scripts that hang on stock"] += 1
            print(f"=== seed {seed} hangs on stock", flush=True)
        if result.unlisted:
            totals["scripts with an unlisted difference"] += 1
            print(result.report(), flush=True)
print(dict(totals))
sys.exit(totals["scripts with an unlisted difference"] > 0)
