"""Runs the named cases, each in a fork, and writes the file `results`."""

import json
import multiprocessing
import os
import sys
import traceback
from importlib.util import find_spec
from pathlib import Path

import hfpatch  # noqa: F401
from corrections import load
from hfpatch._engine import gates

LIMIT_SECONDS = 30


def run(case, folder):
    os.chdir(folder)
    if "HFPATCH_JOURNAL" in os.environ:
        os.environ["HFPATCH_JOURNAL"] = f"{folder}.journal"
    try:
        gave = json.dumps(case.function())
    except Exception as error:
        gave = json.dumps(f"raised {type(error).__name__}: {str(error)[:200]}")
        if "SHOW_TRACEBACKS" in os.environ:
            traceback.print_exc()
    (folder / "gave").write_text(gave)


def in_a_fork(name, case):
    folder = Path(name).resolve()
    folder.mkdir()
    process = multiprocessing.get_context("fork").Process(target=run, args=(case, folder))
    process.start()
    process.join(LIMIT_SECONDS)
    ending = "hung" if process.is_alive() else f"ended with {process.exitcode}"
    process.kill()
    return json.loads((folder / "gave").read_text()) if (folder / "gave").exists() else ending


if __name__ == "__main__":
    import datasets

    datasets.disable_progress_bar()
    datasets.logging.set_verbosity_error()
    cases, results = load(), {}
    for name in sys.argv[1:]:
        case = cases[name]
        if gates.loaded("datasets") >= case.since and all(map(find_spec, case.needs)):
            results[name] = {"gave": in_a_fork(name, case), "shows": bool(case.shows())}
            lines = (
                line
                for file in Path(f"{name}.journal").glob("*.jsonl")
                for line in file.read_text().splitlines()
            )
            results[name]["foreseen"] = [
                event for event in map(json.loads, lines) if event["event"] == "foreseen"
            ]
    Path("results").write_text(json.dumps(results))
