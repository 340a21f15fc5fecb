"""Measures hfpatch against stock in one run, and checks that their rows are equal.

    python benchmarks/run.py [--repeats N] [--newest PYTHON] [CASE ...]

A case is skipped if its libraries are not installed. docs/benchmarks.md has the method and figures.
"""

import argparse
import compileall
import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from importlib import metadata, util

from measure import Bench

import hfpatch
from hfpatch._commands.scenarios import hub
from hfpatch._engine import gates
from hfpatch._host import memory
from hfpatch._table import PATCHES

CPUS = hfpatch.usable_cpus()
RESUME = {"HFPATCH_ENABLE": "map-resume"}
TRUSTED = {**RESUME, "HFPATCH_SHARE": "trust"}  # for a function that reads the clock


def report(what, value, at_least=None, at_most=None):
    missed = (at_least is not None and value < at_least) or (at_most is not None and value > at_most)
    target = f"at least {at_least:g}" if at_least else f"at most {at_most:g}" if at_most else None
    if missed:
        target += ", MISSED"
    print(f"  {what}: {value:.2f}" + (f" (target: {target})" if target else ""), flush=True)


def ways(floor=False, **options):
    found = {"stock": {**options, "patched": False}, "hfpatch": {**options, "patched": True}}
    return {**found, "floor": {**found["stock"], "num_proc": CPUS}} if floor else found


def ratio(results, key, over, under):
    return results[over][key] / results[under][key]


def many_shards(bench):
    """Tokenize and pack 8,000 rows, num_proc=64"""
    results = bench.compare(ways(floor=True, job="pack", rows=8000, num_proc=64), memory=True)
    report("speed over stock", ratio(results, "seconds", "stock", "hfpatch"), at_least=4.5)
    report("time over the floor", ratio(results, "seconds", "hfpatch", "floor"), at_most=1.15)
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
    report("CPU time over stock", ratio(results, "cpu", "hfpatch", "stock"), at_most=1.03)
    report("time over stock", ratio(results, "seconds", "hfpatch", "stock"))
    report("memory over stock", ratio(results, "pss", "hfpatch", "stock"), at_most=1)


def sleeping(bench):
    """A function that sleeps for 5 s in each shard, num_proc=16"""
    results = bench.compare(ways(job="sleep", rows=8000, num_proc=16))
    report("time over stock", ratio(results, "seconds", "hfpatch", "stock"), at_most=1.2)


def warm(bench):
    """A warm cache of 8,000 rows, num_proc=64"""
    report("time over stock", bench.in_turns(job="warm", rows=8000, num_proc=64)["seconds"], at_most=1.05)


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


def script(bench, rows=50_000):
    """One process loads 50,000 chats, filters, splits, applies a chat template, tokenizes, packs and saves"""
    sides = ways(job="script", rows=rows)
    results = bench.compare({**sides, "floor": {**sides["stock"], "is_floor": True}})
    report("speed over stock", ratio(results, "seconds", "stock", "hfpatch"), at_least=1.35)
    if bench.newest:
        report("speed over the newest release", ratio(results, "seconds", "newest", "hfpatch"), at_least=1.35)
    report("time over the floor", ratio(results, "seconds", "hfpatch", "floor"))
    report("peak RSS over stock", ratio(results, "peak", "hfpatch", "stock"), at_most=1.1)


def short_script(bench):
    """The same with 5,000 chats"""
    script(bench, 5000)


def long_script(bench):
    """The memory of the same with 500,000 chats, from one run of each side"""
    stock, ours = (bench.once(side) for side in ways(job="script", rows=500_000).values())
    if ours["digest"] != stock["digest"]:
        raise SystemExit("hfpatch's files differ from stock's")
    report(f"peak RSS over stock's {stock['peak'] / 1024:.0f} MiB", ours["peak"] / stock["peak"], at_most=1.1)


def ordinary(bench):
    """Tokenize and group 16,000 rows in main_process_first, 4 ranks, num_proc=8"""
    results = bench.compare(ways(floor=True, job="ordinary", rows=16_000, torchrun=4))
    report("speed over stock", ratio(results, "seconds", "stock", "hfpatch"), at_least=2)
    report("time over the floor", ratio(results, "seconds", "hfpatch", "floor"))


def ordinary_busy(bench):
    """The same beside one busy process for each CPU"""
    others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(CPUS)]
    try:
        ordinary(bench)
    finally:
        for process in others:
            process.kill(), process.wait()


def helping(bench):
    """The same on 800 rows, waiting 5 s a shard, one worker a rank. "stock" is without ranks-help"""
    options, one = (
        {"job": "ordinary", "rows": 800, "torchrun": 4, "waits": 5},
        {"HFPATCH_MAX_WORKERS": "1"},
    )
    helped = {**options, "patched": True, "env": {**one, "HFPATCH_ENABLE": "ranks-help"}}
    results = Bench(bench.folder, bench.repeats).compare({"stock": {**helped, "env": one}, "hfpatch": helped})
    report("speed over the main process alone", ratio(results, "seconds", "stock", "hfpatch"), at_least=3.4)


def preemption(bench):
    """A map of 20 s with no num_proc is killed at 70% and run again, with map-resume"""
    killed, whole = (
        bench.compare(ways(job="preempted", rows=10_000, kills=k, env=TRUSTED)) for k in (True, False)
    )
    for name in killed:
        over = killed[name]["seconds"] / whole["stock"]["seconds"]
        report(
            f"{name}: both runs' time over one of stock's", over, at_most=1.1 if name == "hfpatch" else None
        )
    report("uninterrupted, time over stock", ratio(whole, "seconds", "hfpatch", "stock"), at_most=1.05)


def straggler(bench):
    """One of 4 shards has all 16 s of waiting, with map-resume"""
    results = bench.compare(ways(job="straggler", rows=6400, env=RESUME))
    report("speed over stock", ratio(results, "seconds", "stock", "hfpatch"), at_least=3)


def heavy_last(bench):
    """The last of 8 CPU-bound shards has ten times the input"""
    results = bench.compare(ways(job="heavy_last", rows=100))
    report("time over stock", ratio(results, "seconds", "hfpatch", "stock"), at_most=1)


def small_calls(bench):
    """The CPU time of a cold call on 100 rows, over 600 calls"""
    for call in ("map", "unproven map", "shuffle", "save_to_disk"):
        result = bench.in_turns(job="small", rows=100, call=call)
        report(f"{call}, over stock's {result['stock'] * 1000:.1f} ms", result["cpu"], at_most=1.15)
        if bench.newest:
            newest = bench.in_turns(job="small", rows=100, call=call, python=bench.newest)["stock"]
            report(f"{call}, over the newest release's", result["cpu"] * result["stock"] / newest)


def holding(bench):
    """A cold map of 100 rows, whose function reaches a trie of a million nodes or a memmap of 400 MB"""
    for what in ("trie", "memmap"):
        stock, ours, *_ = bench.compare(ways(job="holding", rows=100, what=what)).values()
        report(f"{what}, ms more than stock", 1000 * (ours["seconds"] - stock["seconds"]), at_most=30)
        report(f"{what}, MB more than stock", (ours["growth"] - stock["growth"]) / 10**6, at_most=20)


def scaling(bench):
    """hfpatch alone: pack 8,000 rows in 16 shards, then ten times the rows, and ten times both"""
    options = {"job": "pack", "patched": True}
    runs = [
        {**options, "rows": rows, "num_proc": shards}
        for rows, shards in ((8000, 16), (80_000, 16), (80_000, 160))
    ]
    base, *larger = ({**bench.once(run), "pss": bench.once(run, sample=True)["pss"]} for run in runs)
    for name, result in zip(("rows", "rows and shards"), larger):
        for key, measure in (("seconds", "time"), ("pss", "memory")):
            report(f"10x the {name}, {measure}", result[key] / base[key], at_most=10)


def journal(bench):
    """Pack 16,000 rows, num_proc = CPUs. "stock" is hfpatch without HFPATCH_JOURNAL"""
    off = {"job": "pack", "rows": 16_000, "num_proc": CPUS, "patched": True}
    on = {**off, "env": {"HFPATCH_JOURNAL": str(bench.folder / "journal")}}
    results = Bench(bench.folder, bench.repeats).compare({"stock": off, "hfpatch": on})
    report("CPU time with it over without", ratio(results, "cpu", "hfpatch", "stock"), at_most=1.02)


def observing(bench):
    """Pack 12,000 rows in one process, 7 times, with HFPATCH_OBSERVE"""
    env = {"HFPATCH_OBSERVE": "1", "HFPATCH_JOURNAL": str(bench.folder / "observed")}
    result = bench.in_turns(job="observed", rows=12_000, env=env)
    report(f"time over stock, which uses {result['stock']:.1f} s of CPU", result["seconds"], at_most=1.03)


def estimate(bench):
    """What `report` takes the surplus workers of many_shards to cost, against what hfpatch saves"""
    options, journal = {"job": "pack", "rows": 8000, "num_proc": 64}, bench.folder / "estimate"
    observed = {**options, "patched": True, "env": {"HFPATCH_OBSERVE": "1", "HFPATCH_JOURNAL": str(journal)}}
    results = bench.compare({"stock": observed, "hfpatch": {**options, "patched": True}})
    [site] = json.loads(
        subprocess.check_output([sys.executable, "-m", "hfpatch", "report", journal, "--json"])
    )["sites"]
    saved = results["stock"]["seconds"] - results["hfpatch"]["seconds"]
    report(f"the estimate over the {saved:.1f} s that are saved", site["seconds"] / site["jobs"] / saved)


def streaming(bench):
    """Read a stream of 20,000 rows from a local Arrow file, 7 times. A shuffle has stream-shuffle"""
    for steps in ([], ["map"], ["batched map"], ["filter"], ["numpy"], ["shuffle"], ["map", "shuffle"]):
        env = {"HFPATCH_ENABLE": "stream-shuffle"} if "shuffle" in steps else {}
        seconds = bench.in_turns(job="stream", rows=20_000, steps=steps, env=env)["seconds"]
        report(f"{', '.join(steps) or 'no transform'}, speed over stock", 1 / seconds, at_least=0.97)


def corrections(bench):
    """The CPU time of calls that a correction looks at, and that stock gets right"""
    forms = [
        "array",
        "field",
        "lines",
        *["mixed lines"] * (gates.release(metadata.version("datasets")) >= (4, 7)),
    ]
    for form in forms:
        for rows in (10_000, 100_000):
            result = bench.in_turns(job="json_floats", rows=100, form=form, count=rows, decimals=None)
            report(f"JSON floats, {form}, {rows} rows", result["cpu"], at_most=1.15)
    report(
        "a nested map with batch_size=8", bench.in_turns(job="small_batches", rows=100)["cpu"], at_most=1.15
    )
    for steps in (False, True):
        result = bench.in_turns(job="states", rows=5000, steps=steps)
        report(f"state_dict after each row{', mapped' * steps}", result["cpu"], at_most=1.15)
    for form in ("array", "field"):
        result = bench.in_turns(job="json_floats", rows=100, form=form, count=10_000, decimals=15)
        report(f"JSON floats that stock gets wrong, {form}", result["cpu"])


def online(bench):
    """A cached load from the stand-in Hub, 120 times"""
    with hub.listening(hub.Repository()) as url:
        env = dict.fromkeys(("HF_ENDPOINT", "http_proxy", "https_proxy"), url)
        env.update(no_proxy="127.0.0.1", HF_HOME=str(bench.folder / "home"))
        others = ",".join(name for name in PATCHES if name != "offline-cache")
        for what, disabled, limit in (("offline-cache alone", others, 1.03), ("all patches", "", None)):
            result = bench.in_turns(job="online", rows=100, env={**env, "HFPATCH_DISABLE": disabled})
            report(f"{what}, time over stock", result["seconds"], at_most=limit)


def big_cache(bench):
    """`hfpatch cache` on 10,000 and on 100,000 small Arrow files"""
    for count in (10_000, 100_000):
        for number in range(count):
            (folder := bench.folder / f"tree-{count}/{number // 1000}").mkdir(parents=True, exist_ok=True)
            (folder / f"cache-{number}.arrow").write_bytes(b"\xff" * 4 + bytes(4))
        began = time.perf_counter()
        command = subprocess.Popen(
            [sys.executable, "-m", "hfpatch", "cache", folder.parent], stdout=subprocess.DEVNULL
        )
        peak = os.wait4(command.pid, 0)[2].ru_maxrss / 1024
        print(f"  {count} files: {time.perf_counter() - began:.1f} s, {peak:.0f} MiB")


def start_up(bench):
    """Start-up after `hfpatch enable`, with a settings file"""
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
    (bench.folder / "on/etc").mkdir()
    (bench.folder / "on/etc/hfpatch.ini").write_text("[hfpatch]\nworker_limit = 8\n")
    for code, count, limit in (("pass", 100, 1.1), ("import datasets", 5, 1.05)):
        times = [], []
        for _ in range(count * bench.repeats):
            for python, seconds in zip(pythons, times):
                began = time.perf_counter()
                subprocess.run([*python, "-c", code], cwd=bench.folder, check=True)
                seconds.append(time.perf_counter() - began)
        off, on = map(statistics.median, times)
        report(f"python -c {code!r}, {on * 1000:.1f} ms over {off * 1000:.1f} ms", on / off, at_most=limit)


def site_start_up(bench):
    """Start-up with the folder of `enable --site` on PYTHONPATH, against an empty folder there"""
    venv.create(bench.folder / "bare", symlinks=True)
    (bench.folder / "empty").mkdir()
    enable = [sys.executable, "-m", "hfpatch", "enable", "--site", bench.folder / "site"]
    subprocess.run(enable, check=True, capture_output=True)
    times = {"empty": [], "site": []}
    for _ in range(100 * bench.repeats):
        for name, seconds in times.items():
            began, environ = time.perf_counter(), {"PYTHONPATH": str(bench.folder / name)}
            subprocess.run([bench.folder / "bare/bin/python", "-c", "pass"], env=environ, check=True)
            seconds.append(time.perf_counter() - began)
    off, on = map(statistics.median, times.values())
    report(f"python -c pass, {on * 1000:.1f} ms over {off * 1000:.1f} ms", on / off, at_most=1.1)


def dataloader(bench):
    """The first batch of DataLoader(num_workers=16) under spawn, with dataloader-cap"""
    env = {"HFPATCH_ENABLE": "dataloader-cap"}
    results = bench.compare(ways(job="first_batch", num_workers=16, env=env), memory=True)
    report("speed over stock", ratio(results, "seconds", "stock", "hfpatch"), at_least=4)
    report("stock's memory over hfpatch's", ratio(results, "pss", "stock", "hfpatch"), at_least=4)


NEEDS = {
    **dict.fromkeys(
        [
            many_shards,
            tiny_shards,
            fitting,
            warm,
            scaling,
            journal,
            observing,
            estimate,
            script,
            short_script,
            long_script,
        ],
        ("datasets", "transformers"),
    ),
    **dict.fromkeys(
        [sleeping, three_ranks, one_of_eight, sharing, export, start_up, streaming, online], ("datasets",)
    ),
    **dict.fromkeys([preemption, straggler, heavy_last, small_calls, holding, big_cache], ("datasets",)),
    corrections: ("datasets",),
    **dict.fromkeys([ordinary, ordinary_busy, helping], ("datasets", "transformers", "torch", "accelerate")),
    site_start_up: (),
    dataloader: ("torch",),
}


def main():
    cases = {case.__name__: case for case in NEEDS}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join(cases)}")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each way (default: 3)")
    parser.add_argument(
        "--newest", metavar="PYTHON", help="also run stock in this Python, which has hfpatch installed"
    )
    options = parser.parse_args()
    if set(options.cases) - set(cases) or options.repeats < 1:
        parser.error(f"the cases are {', '.join(cases)}, and --repeats is 1 or more")
    found = [name for name in ("datasets", "transformers", "torch", "accelerate") if util.find_spec(name)]
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in found)
    print(f"Python {platform.python_version()}, {versions}, {CPUS} CPUs")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.cases or cases:
            missing = set(NEEDS[cases[name]]) - set(found)
            print(f"{name}: {f'needs {min(missing)}' if missing else cases[name].__doc__}", flush=True)
            if not missing:
                cases[name](Bench(folder, options.repeats, options.newest))


if __name__ == "__main__":
    main()
