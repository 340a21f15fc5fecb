"""What hfpatch adds to a small cold map whose function reaches a real object.

    python benchmarks/objects.py    # in the environment `objects` of tox.ini

Each run is a fresh fork of one process. hfpatch is activated in every other one.
"""

import os
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

os.environ.update(HFPATCH_DISABLE="all", HF_DATASETS_DISABLE_PROGRESS_BARS="1")
sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

import datasets
from objects import held

import hfpatch
from hfpatch._commands.scenarios import harness

RUNS = 5


def measure(name, folder, is_patched):
    if is_patched:
        hfpatch.deactivate()
        del os.environ["HFPATCH_DISABLE"]
        hfpatch.activate()
        assert any(record.state == "applied" for record in hfpatch.status())
    held.OBJECT, held.USE = held.MAKERS[name][1](folder)
    held.by_global({"text": held.TEXTS[0]})
    with tempfile.TemporaryDirectory() as place:
        datasets.Dataset.from_dict({"text": held.TEXTS[:4]}).save_to_disk(place)
        data = datasets.load_from_disk(place)
        data.map(dict)  # It loads hfpatch's own modules.
        peak, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
        data.map(held.by_global)
        seconds = time.perf_counter() - began
        return 1000 * seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak) / 1000


def compare(name, folder):
    __import__(held.MAKERS[name][0])
    held.MAKERS[name][1](Path(tempfile.mkdtemp(dir=folder)))  # It may import more.
    runs = [
        [harness.ranks(1, lambda _, on=on: measure(name, folder, on))[0] for on in (False, True)]
        for _ in range(RUNS)
    ]
    (stock_ms, stock_mb), (ms, mb) = (
        [statistics.median(values) for values in zip(*side)] for side in zip(*runs)
    )
    return f"{ms / stock_ms:5.2f}x the time, {ms - stock_ms:5.1f} ms and {mb - stock_mb:4.1f} MB more"


for name in held.MAKERS:
    with tempfile.TemporaryDirectory() as folder:
        print(
            f"{name:36}",
            *harness.ranks(1, lambda _, name=name, folder=folder: compare(name, Path(folder))),
            flush=True,
        )
