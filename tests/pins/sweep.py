"""Installs each minor release of `datasets` with that one pin, and counts what works.

    python tests/pins/sweep.py FOLDER PYTHON_3_11 NEWEST_PYTHON [VERSION ...]

On each Python it runs everyday.py, and reads what exchange.py wrote with later releases, on stock and with
hfpatch. FOLDER keeps the results, so that some versions can be run again. The output is the tables in
docs/compatibility.md. It needs uv, and takes about 30 s a release.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from every_release import numbers, output, releases  # noqa: E402

# For each Python, the releases whose data is read: with `Json`, and before and after `List`.
WRITERS = (["5.2.0"], ["3.6.0", "4.4.2"])


def install(environment, version):
    wanted = f"datasets=={version}\npillow\nsqlalchemy\nh5py\npolars\nwrapt\npackaging"
    python = ("-q", "--python", environment / "bin/python")
    output(
        "uv", "pip", "sync", "-", *python, input=output("uv", "pip", "compile", "-", *python, input=wanted)
    )


def run(environment, script, *arguments, disabled=""):
    with tempfile.TemporaryDirectory() as home:
        variables = {
            "HF_HOME": f"{home}/.hf",
            "PYTHONPATH": str(HERE.parents[1]),
            "HFPATCH_DISABLE": disabled,
        }
        variables.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1")
        command = [environment / "bin/python", HERE / script, *arguments]
        done = subprocess.run(
            command, cwd=home, env={**os.environ, **variables}, capture_output=True, timeout=900
        )
    return (
        {"all": done.stderr.decode()[-300:]} if done.returncode else json.loads(done.stdout.splitlines()[-1])
    )


def sweep(folder, python, writers, versions):
    output("uv", "venv", "-q", "--allow-existing", "--python", python, environment := folder / "environment")
    for writer in (writer for writer in writers if not (folder / writer).exists()):
        install(environment, writer)
        assert not run(environment, "exchange.py", "write", folder / writer)
    for version in versions:
        install(environment, version)
        jobs = {"calls": ["everyday.py"]}
        jobs.update(
            {w: ["exchange.py", "read", folder / w] for w in writers if numbers(w) > numbers(version)}
        )
        results = {
            name: [run(environment, *job, disabled=off) for off in ("all", "")] for name, job in jobs.items()
        }
        (folder / f"{version}.json").write_text(json.dumps(results))


def report(title, found):
    """One row for each run of releases with the same failures. A count is a range over those releases."""

    def passes(results, way):
        counts = sorted(sum(problem is None for problem in each[way].values()) for each in results)
        return " to ".join(map(str, sorted({counts[0], counts[-1]})))

    def failures(version):
        stock, patched = found[version]
        return ", ".join(name for name, problem in patched.items() if problem), None in stock.values()

    print(f"\n{title}\n\n| datasets | Pass on stock | Pass with hfpatch | Still fail |\n|---|---|---|---|")
    for (failing, _), group in itertools.groupby(sorted(found, key=numbers), failures):
        versions = list(group)
        results, span = [found[v] for v in versions], " to ".join(dict.fromkeys([versions[0], versions[-1]]))
        print(f"| {span} | {passes(results, 0)} | {passes(results, 1)} | {failing or 'none'} |")


def main(folder, *words):
    lanes = [(Path(folder, str(n)).resolve(), *lane) for n, lane in enumerate(zip(words[:2], WRITERS))]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda lane: sweep(*lane, words[2:] or releases()), lanes))
    for path, python, writers in lanes:
        results = {file.stem: json.loads(file.read_text()) for file in path.glob("*.json")}
        for name in ("calls", *writers):
            report(f"{python}: {name}", {v: found[name] for v, found in results.items() if name in found})


if __name__ == "__main__":
    main(*sys.argv[1:])
