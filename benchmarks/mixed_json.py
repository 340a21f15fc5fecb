"""Loads JSON of mixed types at two sizes, beside stock's load of the same rows with one type.

    python benchmarks/mixed_json.py [MEGABYTES]

Stock fails on the mixed file. Each figure is the best of three runs, and the sides take turns.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

LOAD = """
import resource, sys, time
import hfpatch, datasets

began = time.process_time()
datasets.load_dataset("json", data_files=sys.argv[1], cache_dir=sys.argv[2])
print(time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


def write(path, megabytes, is_mixed):
    """The odd row is the last, so stock's own try is as long as it can be."""
    turns = [{"role": role, "content": "Some words of a chat. " * 10} for role in ("user", "assistant") * 2]
    line = json.dumps({"id": 1, "turns": turns}) + "\n"
    last = [{"role": "user", "content": [{"type": "text", "text": "Hi"}] if is_mixed else "Hi"}]
    with open(path, "w") as file:
        file.writelines(line for _ in range(megabytes * 2**20 // len(line)))
        file.write(json.dumps({"id": 2, "turns": last}))


def measure(path, **variables):
    with tempfile.TemporaryDirectory() as cache:
        environ = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", **variables}
        done = subprocess.run(
            [sys.executable, "-c", LOAD, path, cache], env=environ, capture_output=True, check=True
        )
    return tuple(map(float, done.stdout.split()[-2:]))


def main(usual):
    for megabytes in (usual, 10 * usual):
        with tempfile.TemporaryDirectory() as folder:
            plain, mixed = (str(Path(folder, name)) for name in ("plain.jsonl", "mixed.jsonl"))
            write(plain, megabytes, is_mixed=False)
            write(mixed, megabytes, is_mixed=True)
            runs = [(measure(plain, HFPATCH_DISABLE="all"), measure(plain), measure(mixed)) for _ in range(3)]
        (seconds, memory), *others = ([min(each) for each in zip(*side)] for side in zip(*runs))
        for name, (own_seconds, own_memory) in zip(("one type", "mixed"), others):
            ratios = f"{own_seconds / seconds:.2f}x stock's CPU time, {own_memory / memory:.2f}x its memory"
            print(f"{megabytes} MB, {name}: {ratios} ({own_seconds:.1f} s, {own_memory:.0f} MB)", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 15)
