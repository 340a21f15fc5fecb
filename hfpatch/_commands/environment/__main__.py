"""Tries one library in this fresh process, and writes what happened: ``LIBRARY RESULT_FILE``."""

from __future__ import annotations

import importlib
import json
import sys
import traceback
from dataclasses import asdict
from pathlib import Path
from typing import Any

import hfpatch


def _use(datasets: Any) -> None:
    """The least that a job does: load a file, map it, save it and read it again."""
    Path("rows.jsonl").write_text('{"x": 1}\n{"x": 2}\n')
    loaded = datasets.load_dataset("json", data_files="rows.jsonl", split="train")
    loaded.map(lambda row: {"y": 2 * row["x"]}).save_to_disk("saved")
    if (rows := datasets.load_from_disk("saved")[:]) != {"x": [1, 2], "y": [2, 4]}:
        raise ValueError(f"a load, map and save gave the wrong rows: {rows}")


def _failure(step: str, error: BaseException) -> dict[str, Any]:
    """`packages` are those that were running, from the outermost to the one that raised."""
    first = error
    while first.__cause__ is not None:
        first = first.__cause__
    frames = [frame for each in (error, first) for frame, _ in traceback.walk_tb(each.__traceback__)]
    names = (str(frame.f_globals.get("__name__")).partition(".")[0] for frame in frames)
    return {
        "step": step,
        "error": f"{type(first).__name__}: {next(filter(None, str(first).splitlines()), '')}",
        "packages": list(dict.fromkeys(names)),
        "missing": first.name if isinstance(first, ModuleNotFoundError) else None,
    }


if __name__ == "__main__":
    library, result_file = sys.argv[1:]
    step, failure = "imported", None
    try:
        module = importlib.import_module(library)
        if library == "datasets":
            step = "used"
            _use(module)
    except Exception as error:
        failure = _failure(step, error)
    patches = [asdict(record) for record in hfpatch.status()]
    Path(result_file).write_text(json.dumps({"failure": failure, "patches": patches}))
