"""Runs the laws on several releases, stock and patched, and prints how many pipelines break each.

    python tests/streams/sweep.py COUNT PYTHON [PYTHON ...]

Each Python has hfpatch's `test` extra and one release of `datasets`. The laws with workers need torchdata.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

LAWS = ["resume", "resume-workers", "shuffle", "shuffle-workers", "split", "split-workers"]


def counts(python, count, laws, **variables):
    environ = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", **variables}
    command = [python, "-m", "streams", "0", count, *laws]
    done = subprocess.run(
        command, cwd=Path(__file__).parent.parent, env=environ, capture_output=True, text=True
    )
    *failures, last = done.stdout.splitlines()
    print(*failures, sep="\n", end="\n" * bool(failures), file=sys.stderr)
    return json.loads(last)


def row(python, count):
    code = "from importlib import metadata; print(metadata.version('datasets'))"
    version = subprocess.check_output([python, "-c", code], text=True).strip()
    shuffled = [law for law in LAWS if "shuffle" in law]
    stock = counts(python, count, LAWS, HFPATCH_DISABLE="all")
    patched = counts(python, count, [law for law in LAWS if law not in shuffled])
    patched.update(
        counts(python, count, shuffled, HFPATCH_ENABLE="stream-shuffle") if "shuffle" in stock else {}
    )
    cells = (f"{stock[law][0]} → {patched[law][0]}" if law in stock else "" for law in LAWS)
    return f"| {version} | {' | '.join(cells)} |"


if __name__ == "__main__":
    print(f"| datasets | {' | '.join(LAWS)} |\n{'|---' * (len(LAWS) + 1)}|")
    with ThreadPoolExecutor(2) as pool:
        for line in pool.map(lambda python: row(python, sys.argv[1]), sys.argv[2:]):
            print(line, flush=True)
