"""Measures hfpatch against stock in one run, and checks that their rows are equal.

    python benchmarks/run.py [--repeats N] [CASE ...]

A case is skipped if its libraries are not installed. docs/benchmarks.md has the method and figures.
"""

import argparse
import compileall
import platform
import shutil
import statistics
import subprocess
import sysconfig
import tempfile
import time
import venv
from importlib import metadata, util

from measure import Bench

import hfpatch
from hfpatch._mechanisms.host import memory

CPUS = hfpatch.usable_cpus()


def report(what, value, at_least=None, at_most=None):
    missed = (at_least is not None and value < at_least) or (at_most is not None and value > at_most)
    target = f"at least {at_least:g}" if at_least else f"at most {at_most:g}" if at_most else None
    print(
        f"  {what}: {value:.2f}" + (f" (target: {target}{', MISSED' * missed})" if target else ""), flush=True
    )


def ways(floor=False, **options):
    found = {"stock": {**options, "patched": False}, "hfpatch": {**options, "patched": True}}
    return {**found, "floor": {**found["stock"], "num_proc": CPUS}} if floor else found


def ratio(results, key, over, under):
    return results[over][key] / results[under][key]


def many_shards(bench):
    """Tokenize and pack 8,000 rows, num_proc=64"""
    results = bench.compare(ways(floor=True, job="pack", rows=8000, num_proc=64), memory=True)
    report("speed over stock", ratio(results, "seconds", "stock", "hfpatch"), at_least=4.5)
    report("time over the floor", ratio(results, "seconds", "hfpatch", "floor"), at_most=1.3)
    report("memory over stock", ratio(results, "pss", "hfpatch", "stock"), at_most=0.25)


def tiny_shards(bench):
    """Tokenize and pack 1,000 rows, num_proc=256"""
    num_proc = 256
    if memory.available() < 22 * 2**30:  # Stock takes about 80 MiB for each worker.
        num_proc = 128
        print("  memory is short, so num_proc=128")
    results = bench.compare(ways(floor=True, job="pack", rows=1000, num_proc=num_proc), memory=True)
    report("speed over stock", ratio(results, "seconds", "stock", "hfpatch"), at_least=8)


def fitting(bench):
    """Tokenize and pack 80,000 rows, num_proc = CPUs"""
    results = bench.compare(ways(job="pack", rows=80_000, num_proc=CPUS), memory=True)
    report("time over stock", ratio(results, "seconds", "hfpatch", "stock"), at_most=1.03)
    report("memory over stock", ratio(results, "pss", "hfpatch", "stock"), at_most=1)


def sleeping(bench):
    """A function that sleeps for 5 s in each shard, num_proc=16"""
    results = bench.compare(ways(job="sleep", rows=8000, num_proc=16))
    report("time over stock", ratio(results, "seconds", "hfpatch", "stock"), at_most=1.2)


def warm(bench):
    """A warm cache of 8,000 rows, num_proc=64"""
    results = bench.compare(ways(job="pack", rows=8000, num_proc=64, warm=True))
    report("time over stock", ratio(results, "seconds", "hfpatch", "stock"), at_most=1.05)


def three_ranks(bench):
    """3 ranks, each with its own CPU-bound map, num_proc=8"""
    results = bench.compare(ways(job="busy_ranks", rows=1000, num_proc=8, ranks=3, local_ranks=3))
    report("most workers at once on stock", results["stock"]["workers"])
    report("most workers at once", results["hfpatch"]["workers"], at_most=3 * CPUS + 1)


def one_of_eight(bench):
    """One of 8 local ranks maps while the others wait, num_proc=8"""
    results = bench.compare(ways(job="busy_ranks", rows=1000, num_proc=8, ranks=1, local_ranks=8))
    report("CPUs kept busy", results["hfpatch"]["cpus"], at_least=0.9 * CPUS)


def sharing(bench):
    """4 ranks share 8 shards of 2 s, one worker each. "stock" is one such rank going first"""
    options = {"job": "shared", "rows": 1000, "num_proc": 8, "patched": True}
    one = {"HFPATCH_MAX_WORKERS": "1"}
    first = {**options, "ranks": 1, "env": {**one, "HFPATCH_DISABLE": "cache-lock"}}
    results = bench.compare({"stock": first, "hfpatch": {**options, "ranks": 4, "env": one}})
    report("speed over one rank going first", ratio(results, "seconds", "stock", "hfpatch"), at_least=3.5)


def export(bench):
    """to_json of 80,000 rows, num_proc=8"""
    results = bench.compare(ways(job="export", rows=80_000, num_proc=8))
    report("time over stock", ratio(results, "seconds", "hfpatch", "stock"), at_most=1)


def start_up(bench):
    """Start-up after `hfpatch enable`"""
    pythons = []
    for name in ("off", "on"):
        venv.create(bench.folder / name, symlinks=True)
        [site] = (bench.folder / name).glob("lib/*/site-packages")
        compileall.compile_dir(shutil.copytree(hfpatch.__path__[0], site / "hfpatch"), quiet=1)
        (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
        pythons.append([bench.folder / name / "bin/python", "-E"])
    subprocess.run(
        [*pythons[1], "-m", "hfpatch", "enable"], cwd=bench.folder, check=True, capture_output=True
    )
    for code, count in (("pass", 100), ("import datasets", 5)):
        times = [], []
        for _ in range(count * bench.repeats):
            for python, seconds in zip(pythons, times):
                began = time.perf_counter()
                subprocess.run([*python, "-c", code], cwd=bench.folder, check=True)
                seconds.append(time.perf_counter() - began)
        off, on = map(statistics.median, times)
        report(f"python -c {code!r}, {on * 1000:.1f} ms over {off * 1000:.1f} ms", on / off, at_most=1.1)


def dataloader(bench):
    """The first batch of DataLoader(num_workers=16) under spawn, with dataloader-cap"""
    env = {"HFPATCH_ENABLE": "dataloader-cap"}
    results = bench.compare(ways(job="first_batch", num_workers=16, env=env), memory=True)
    report("speed over stock", ratio(results, "seconds", "stock", "hfpatch"), at_least=4)
    report("stock's memory over hfpatch's", ratio(results, "pss", "stock", "hfpatch"), at_least=4)


NEEDS = {
    **dict.fromkeys([many_shards, tiny_shards, fitting, warm], ("datasets", "transformers")),
    **dict.fromkeys([sleeping, three_ranks, one_of_eight, sharing, export, start_up], ("datasets",)),
    dataloader: ("torch",),
}


def main():
    cases = {case.__name__: case for case in NEEDS}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join(cases)}")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each way (default: 3)")
    options = parser.parse_args()
    if set(options.cases) - set(cases) or options.repeats < 1:
        parser.error(f"the cases are {', '.join(cases)}, and --repeats is 1 or more")
    found = [name for name in ("datasets", "transformers", "torch") if util.find_spec(name)]
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in found)
    print(f"Python {platform.python_version()}, {versions}, {CPUS} CPUs")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.cases or cases:
            missing = set(NEEDS[cases[name]]) - set(found)
            print(f"{name}: {f'needs {min(missing)}' if missing else cases[name].__doc__}", flush=True)
            if not missing:
                cases[name](Bench(folder, options.repeats))


if __name__ == "__main__":
    main()
