"""Runs the `datasets` scenarios on the last patch release of every minor version since 2.0.

    python tests/every_release.py [VERSION ...]

Each release gets the dependencies of its day, in an environment that is then deleted. It stops if a
default patch cannot be applied. docs/compatibility.md sums up the output. It needs uv and pip.
"""

import datetime
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PATCHES = ["pool-exit", "worker-cap", "worker-watch", "cache-lock", "build-lock", "stable-fingerprint"]
AT_ONCE = 3  # A scenario spends much of its time waiting for a hang.
PYTHONS = {(2, 0): "3.8", (2, 14): "3.9", (2, 18): "3.10", (3, 0): "3.11", (4, 0): "3.12", (4, 5): "3.13"}


def output(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def numbers(version):
    return tuple(map(int, version.split(".")))


def releases():
    listed = output(sys.executable, "-m", "pip", "index", "versions", "datasets", "--ignore-requires-python")
    versions = sorted(set(re.findall(r"\b\d+\.\d+\.\d+\b", listed)), key=numbers)
    return list({numbers(version)[:2]: version for version in versions if numbers(version) >= (2,)}.values())


def verify(version, folder, wheel):
    python = PYTHONS[max(since for since in PYTHONS if since <= numbers(version))]
    output("uv", "venv", "-q", "--python", python, folder)
    environ = {**os.environ, "VIRTUAL_ENV": folder, "UV_COMPILE_BYTECODE": "1"}
    pin = f"datasets=={version}"
    lock = output(
        "uv", "pip", "compile", "-q", "-", "--no-deps", "--format=pylock.toml", input=pin, env=environ
    )
    day = datetime.date.fromisoformat(re.search(r"upload-time = (\d+-\d+-\d+)", lock)[1])
    cutoff = f"--exclude-newer={day + datetime.timedelta(days=1)}"
    output("uv", "pip", "install", "-q", cutoff, pin, "transformers", env=environ)
    output("uv", "pip", "install", "-q", wheel, env=environ)
    output(f"{folder}/bin/python", "-c", "import hfpatch, datasets", env={**environ, "HFPATCH_STRICT": "1"})
    done = subprocess.run([f"{folder}/bin/hfpatch", "verify", "--json", *PATCHES], stdout=subprocess.PIPE)
    return python, {row["scenario"]: row for row in json.loads(done.stdout)["results"]}


def checked(version, wheel):
    with tempfile.TemporaryDirectory() as folder:
        python, rows = verify(version, folder, wheel)
    print(version, python, {name: row["verdict"] for name, row in rows.items()}, file=sys.stderr, flush=True)
    return python, rows


def print_ranges(start, versions, columns):
    """One row for each run of consecutive releases that show the same."""
    for text, run in itertools.groupby(versions, columns):
        first, *rest = run
        print(f"{start}| {first}{f' to {rest[-1]}' if rest else ''} | {text} |")


def main():
    versions = sys.argv[1:] or releases()
    with tempfile.TemporaryDirectory() as built, ThreadPoolExecutor(AT_ONCE) as pool:
        output("uv", "build", "-q", "--wheel", "--out-dir", built, ROOT)
        [wheel] = Path(built).glob("*.whl")
        results = dict(zip(versions, pool.map(checked, versions, itertools.repeat(wheel))))

    print("| datasets | Python | Faults on stock | Faults with hfpatch |\n|---|---|---|---|")

    def summary(version):
        python, rows = results[version]
        stock = sum(not row["stock_ok"] for row in rows.values())
        failed = [name for name, row in rows.items() if row["verdict"] == "failed"]
        return f"{python} | {stock} of {len(rows)} | {', '.join(failed) or 'none'}"

    print_ranges("", results, summary)

    print("\n| Fault | datasets | Stock | With hfpatch |\n|---|---|---|---|")
    newest = list(results.values())[-1][1]
    for name in sorted(newest, key=lambda name: (PATCHES.index(newest[name]["patch"]), name)):

        def seen(version, name=name):
            row = results[version][1][name]
            return " | ".join(re.sub(r"^[1-4] of 4", "some of 4", row[way]) for way in ("stock", "hfpatch"))

        print_ranges(f"| {newest[name]['fault']} ", [v for v in results if name in results[v][1]], seen)
    return any(row["verdict"] == "failed" for _, rows in results.values() for row in rows.values())


if __name__ == "__main__":
    sys.exit(main())
