"""Faults of `map` and `load_dataset` that one process meets by itself."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from hfpatch._commands.scenarios import builds, harness, hub
from hfpatch._commands.scenarios.harness import Result, Scenario, expect
from hfpatch._host import libc


def duplicate_file(folder: Path) -> Result:
    import datasets

    (folder / "corpus").mkdir()
    (folder / "corpus/train-training.jsonl").write_text('{"x": 1}\n{"x": 2}\n')
    rows = len(datasets.load_dataset(str(folder / "corpus"), split="train"))
    return rows == 2, f"{rows} rows"


def late_values(folder: Path) -> Result:
    def note(row: dict[str, int]) -> dict[str, Any]:
        return {"note": None if row["x"] < 200 else "text"}

    mapped = harness.numbers(folder).map(note, writer_batch_size=100)
    return expect(list(mapped["note"]), [None] * 200 + ["text"] * 40)


def large_batch(folder: Path) -> Result:
    import pyarrow

    row = pyarrow.table({"text": [["a" * 24_000_000]]})  # Every row shares this memory.
    data = harness.numbers(folder, 100).with_format("arrow")
    mapped = data.map(
        lambda batch: pyarrow.concat_tables([row] * len(batch)), batched=True, remove_columns="x"
    )
    return expect((len(mapped), mapped.with_format(None)[99] == {"text": ["a" * 24_000_000]}), (100, True))


def _openmp_threads(row: object = None) -> dict[str, int]:
    import ctypes

    entered: list[None] = []
    body = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: entered.append(None))
    ctypes.CDLL("libgomp.so.1").GOMP_parallel(body, None, 0, 0)
    return {"threads": len(entered)}


def fork_after_openmp(folder: Path) -> Result:
    os.environ["OMP_NUM_THREADS"] = "3"
    data = harness.numbers(folder, 2)
    before = _openmp_threads()["threads"]
    harness.arm()
    mapped = data.map(_openmp_threads, num_proc=2, new_fingerprint="threads")
    return expect([*mapped["threads"], _openmp_threads()["threads"]], [before] * 3)


def _map_in_shards(folder: Path) -> list[int]:
    return list(harness.numbers(folder, 4).map(lambda _, rank: {"y": rank}, with_rank=True, num_proc=2)["y"])


def map_in_a_daemon(folder: Path) -> Result:
    import datasets  # noqa: F401
    import multiprocess

    with multiprocess.Pool(1) as pool:
        return expect(pool.apply(_map_in_shards, [folder]), [0, 0, 1, 1])


def sizeless_mount(folder: Path) -> Result:
    import datasets  # noqa: F401

    os.statvfs = lambda path: os.statvfs_result((4096, 4096, 0, 0, 0, 0, 0, 0, 0, 255))
    return expect(builds.build(folder, lambda: None), list(range(100)))


def obey_modes() -> None:
    """Drop the capabilities with which root writes anywhere."""
    libc.call("capset", bytearray(b"\x22\x05\x08\x20" + bytes(4)), bytearray(24))


def read_only_folder(folder: Path) -> Result:
    data = harness.numbers(folder)
    obey_modes()
    os.chmod(folder / "numbers", 0o555)
    try:
        return expect(data.map(lambda row: {"y": -row["x"]})[1]["y"], -1)
    finally:
        os.chmod(folder / "numbers", 0o755)


def rate_limit(folder: Path) -> Result:
    def refuse(path: str) -> hub.Refusal:
        return (429, {"RateLimit": '"api";r=0;t=0'}) if "/api/" in path and next(refusals, 0) else None

    refusals = iter([1] * 3)
    with hub.serving(refuse) as datasets:
        return expect(list(datasets.load_dataset(hub.ID, split="train")), hub.ROWS)


def other_num_proc(folder: Path) -> Result:
    data = harness.numbers(folder)
    for num_proc in (2, 4):
        data.map(lambda row: {"y": harness.tally(folder / "rows")}, num_proc=num_proc)
    return harness.times_done(harness.tally(folder / "rows", 0), 240)


SCENARIOS = (
    Scenario("duplicate-files", "2 rows that two patterns match", duplicate_file),
    Scenario("null-columns", "a column that starts as None", late_values),
    Scenario("large-batches", "a batch of 2.4 GB", large_batch, gigabytes=4),
    Scenario("fork-threads", "map after OpenMP code", fork_after_openmp, hangs=True, library="gomp"),
    Scenario("daemon-workers", "num_proc in a pool's worker", map_in_a_daemon),
    Scenario("disk-space", "a mount with no size (mocked)", sizeless_mount),
    Scenario("readonly-data", "map in a read-only folder", read_only_folder),
    Scenario("hub-retry", "the Hub answers 429", rate_limit, since=(2, 4)),
    Scenario("any-num-proc", "num_proc 2, then 4", other_num_proc, since=(2, 10)),
)
