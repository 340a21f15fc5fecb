"""Runs the jobs of work.py in child processes, for their time or for their memory."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from hfpatch._commands.scenarios import neighbours

WORK = Path(__file__).resolve().with_name("work.py")


def tree_pss(root):
    """The proportional set size of a process and its descendants, in bytes."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
    family = {root}
    while children := {pid for pid, parent in parents.items() if parent in family} - family:
        family |= children
    total = 0
    for pid in family:
        with suppress(OSError, IndexError):
            total += 1024 * int(Path(f"/proc/{pid}/smaps_rollup").read_text().partition("Pss:")[2].split()[0])
    return total


class Bench:
    def __init__(self, folder, repeats, newest=None):
        self.newest = newest  # a Python with the newest `datasets`
        self.folder = Path(folder)
        self.repeats = repeats

    def once(self, options, sample=False):
        options = dict(options)
        environ = {name: value for name, value in os.environ.items() if not name.startswith("HFPATCH_")}
        environ.update(options.pop("env", {}), HF_DATASETS_DISABLE_PROGRESS_BARS="1")
        command = [options.pop("python", sys.executable)]
        if ranks := options.pop("torchrun", None):
            command += neighbours.torchrun(ranks)[1:]
        if options["job"] not in ("corpus", "first_batch"):  # a cold cache for every run
            shutil.rmtree(self.folder / "run", ignore_errors=True)
            options["folder"] = str(shutil.copytree(self._corpus(options.pop("rows")), self.folder / "run"))
            os.sync()
        peak = 0
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
            process = subprocess.Popen(
                [*command, WORK, json.dumps(options)], env=environ, stdout=out, stderr=log
            )
            while sample and process.poll() is None:
                peak = max(peak, tree_pss(process.pid))
                time.sleep(0.05)
            process.wait()
            out.seek(0), log.seek(0)
            if process.returncode:
                raise SystemExit(f"{options} failed:\n{log.read()}")
            return {**(json.loads(out.read().splitlines()[-1]) or {}), "pss": peak}

    def compare(self, ways, memory=False):
        """Each way's median of interleaved runs. Sampling costs time, so memory has its own run."""
        if self.newest:
            ways = {**ways, "newest": {**ways["stock"], "python": self.newest}}
        runs = [{name: self.once(options) for name, options in ways.items()} for _ in range(self.repeats)]
        if any(run["hfpatch"]["digest"] != run["stock"]["digest"] for run in runs):
            raise SystemExit(f"hfpatch's rows differ from stock's: {runs}")
        results = {}
        for name, options in ways.items():
            times = [run[name]["seconds"] for run in runs]
            median = statistics.median_low(times)
            result = results[name] = next(run[name] for run in runs if run[name]["seconds"] == median)
            result["cpu"] = statistics.median(run[name].get("cpu", 0) for run in runs)
            result["pss"] = self.once(options, sample=True)["pss"] if memory else 0
            pss = f"{result['pss'] / 2**20:7.0f} MiB peak PSS" if memory else ""
            spread = f"({min(times):.2f} to {max(times):.2f})"
            print(f"  {name:8}{median:8.4g} s {spread:19}{result['rows']:7} rows{pss}", flush=True)
        if self.newest:
            ratio = results["hfpatch"]["seconds"] / results["newest"]["seconds"]
            print(f"  time over the newest release's: {ratio:.2f}")
        return results

    def in_turns(self, **options):
        """For a job that compares the two ways itself: the median of each of its figures."""
        runs = [self.once({**options, "patched": False}) for _ in range(self.repeats)]
        return {key: statistics.median(run[key] for run in runs) for key in runs[0]}

    def _corpus(self, rows):
        path = self.folder / f"corpus-{rows}"
        if not path.exists():
            self.once({"job": "corpus", "patched": False, "folder": str(path), "rows": rows})
        return path
