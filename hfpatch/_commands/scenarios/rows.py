"""Loads that give stale rows, and calls that give none."""

from __future__ import annotations

import json
import tarfile
from pathlib import Path

from hfpatch._commands.scenarios import security
from hfpatch._commands.scenarios.harness import Result, Scenario


def replaced_archive(folder: Path) -> Result:
    import datasets

    for text in ("old", "new"):
        (folder / "rows.tar").write_bytes(security.tar_of([("rows.txt", tarfile.REGTYPE, text)]))
        output = Path(datasets.DownloadManager().extract(str(folder / "rows.tar")))
    return (True, "ok") if (output / "rows.txt").read_text() == "new" else (False, "old rows")


def batch_with_no_columns(folder: Path) -> Result:
    import datasets

    def work(batch: dict[str, list[int]]) -> dict[str, list[int]]:
        return {"y": batch["x"]} if batch["x"][0] != 2 else {}

    data = datasets.Dataset.from_dict({"x": list(range(6))})
    kept = list(data.map(work, batched=True, batch_size=2, remove_columns=["x"])["y"])
    return (True, "ok") if kept == [0, 1, 4, 5] else (False, "wrong rows")


def mixed_json(folder: Path) -> Result:
    import datasets

    rows: list[dict[str, object]] = [{"content": "Hello"}, {"content": [{"text": "Hi"}]}]
    (file := folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = datasets.load_dataset("json", data_files=str(file), cache_dir=str(folder / "cache"))
    return (True, "ok") if list(data["train"]) == rows else (False, "wrong rows")


SCENARIOS = (
    Scenario("right-rows", "extract an archive that was replaced", replaced_archive),
    Scenario("failed-calls", "a batch comes back as {}", batch_with_no_columns),
    Scenario("mixed-json", "a text in one row, then a list", mixed_json, since=(2, 14)),
)
