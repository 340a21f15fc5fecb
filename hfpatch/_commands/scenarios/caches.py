"""Faults of the files that transforms and `save_to_disk` write."""

from __future__ import annotations

import os
import signal
from pathlib import Path

from hfpatch._commands.scenarios import harness
from hfpatch._commands.scenarios.harness import Result, Scenario


def _double(batch: dict[str, list[int]]) -> dict[str, list[int]]:
    return {"y": [2 * x for x in batch["x"]]}


def repeated_map(folder: Path) -> Result:
    def count(batch: dict[str, list[int]]) -> None:
        harness.gather(folder / "entered", 6)
        harness.tally(folder / "rows", len(batch["x"]))

    data, work = harness.numbers(folder), harness.watched("repeated", count, _double)
    results = harness.ranks(6, lambda _: list(data.map(work, batched=True)["y"]))
    if results != [list(range(0, 480, 2))] * 6:
        return False, "wrong rows"
    if harness.litter(folder / "numbers"):
        return False, "files are left behind"
    return harness.times_done(harness.tally(folder / "rows", 0), once=240)


def cut_cache_file(folder: Path) -> Result:
    import pyarrow

    data = harness.numbers(folder)

    def run() -> tuple[int, str]:
        result = data.map(lambda batch: {"y": batch["x"]}, batched=True, batch_size=60)
        return len(result), result.cache_files[0]["filename"]

    _, path = run()
    with pyarrow.OSFile(path) as file:
        pyarrow.ipc.open_stream(file).read_next_batch()
        edge = file.tell()
    os.truncate(path, edge)
    rows, _ = run()
    return rows == 240, "recomputed" if rows == 240 else f"{rows} of 240 rows"


def save_over_reader(folder: Path) -> Result:
    import datasets

    rows = 200_000
    harness.numbers(folder, rows)

    def work(rank: int) -> int:
        if rank == 1:
            harness.wait_until((folder / "loaded").exists)
            datasets.Dataset.from_dict({"x": [0]}).save_to_disk(str(folder / "numbers"))
            return harness.tally(folder / "saved")
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        data = datasets.load_from_disk(str(folder / "numbers"))
        (folder / "loaded").touch()
        harness.wait_until((folder / "saved").exists)
        return int(data[rows - 1]["x"])

    results = harness.ranks(2, work)
    if results[0] == f"exit -{signal.SIGBUS.value}":
        return False, "reader dies of SIGBUS"
    return (True, "ok") if results == [rows - 1, 1] else (False, f"reader got {results[0]}")


def killed_map(folder: Path) -> Result:
    def count(batch: object) -> None:
        if harness.tally(folder / "rows", 6) == 168:
            os.kill(os.getpid(), signal.SIGKILL)

    data, work = harness.numbers(folder), harness.watched("killed", count)
    results = [harness.ranks(1, lambda _: len(data.map(work, batched=True, batch_size=6))) for _ in range(2)]
    done = harness.tally(folder / "rows", 0) / 240
    return results[1] == [240] and done <= 1.1, f"{done:.2f}x the work"


SCENARIOS = (
    Scenario("cache-lock", "6 ranks run one map", repeated_map),
    Scenario("cache-lock", "cache file cut at a batch edge", cut_cache_file),
    Scenario("cache-lock", "save_to_disk over a reader", save_over_reader),
    Scenario("map-resume", "a map is killed at 70%", killed_map, since=(2, 10)),
)
