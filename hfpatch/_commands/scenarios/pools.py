"""Faults of process pools and their workers."""

from __future__ import annotations

import os
import signal
import threading
import time
from pathlib import Path
from typing import Iterator

from hfpatch._commands.scenarios import harness
from hfpatch._commands.scenarios.harness import Result, Scenario
from hfpatch._host import processes


class Late:
    """Makes the worker that drops it come back late for its next task."""

    def __init__(self) -> None:
        self.home = os.getpid()

    def __call__(self, row: dict[str, int]) -> dict[str, int]:
        return {"y": row["x"] + 1}

    def __del__(self) -> None:
        if os.getpid() != self.home:
            time.sleep(0.7)


def _handle_sigterm() -> None:
    """As a job does that saves a checkpoint when it is preempted."""
    signal.signal(signal.SIGTERM, lambda *_: None)
    harness.arm()


def map_hang(folder: Path) -> Result:
    data = harness.numbers(folder)
    _handle_sigterm()
    right = list(data.map(Late(), num_proc=2)["y"]) == list(range(1, 241))
    return right, "ok" if right else "wrong rows"


def _generate(parts: list[int], late: Late) -> Iterator[dict[str, int]]:
    for part in parts:
        yield late({"x": part})


def builder_hang(folder: Path) -> Result:
    import datasets

    _handle_sigterm()
    options = {"parts": [0, 1], "late": Late()}
    data = datasets.Dataset.from_generator(_generate, gen_kwargs=options, num_proc=2, cache_dir=str(folder))
    right = list(data["y"]) == [1, 2]
    return right, "ok" if right else "wrong rows"


def pack(batch: dict[str, list[int]]) -> dict[str, list[list[int]]]:
    """Keeps a CPU busy, and drops what is left over in each batch, so the shards decide the rows."""
    began = time.process_time()
    while time.process_time() - began < 0.06:
        pass
    values = batch["x"]
    return {"block": [values[start : start + 7] for start in range(0, len(values) - 6, 7)]}


def _descendants() -> int:
    return len(processes.descendants(os.getpid()))


def too_many_workers(folder: Path) -> Result:
    data = harness.numbers(folder)
    cpus = sorted(os.sched_getaffinity(0))[:2]
    os.sched_setaffinity(0, cpus)
    counts, finished = [0], threading.Event()

    def count() -> None:
        while not finished.wait(0.02):
            counts.append(_descendants())

    threading.Thread(target=count, daemon=True).start()
    packed = data.map(pack, batched=True, remove_columns=["x"], num_proc=12)
    finished.set()
    if [block[0] for block in packed["block"]] != [shard * 20 + at for shard in range(12) for at in (0, 7)]:
        return False, "wrong rows"
    return max(counts) <= len(cpus) + 2, f"{max(counts)} processes"


def _die(row: dict[str, int]) -> dict[str, int]:
    if row["x"] == 130:
        os.kill(os.getpid(), signal.SIGKILL)
    return {"y": 0}


def killed_worker(folder: Path) -> Result:
    data = harness.numbers(folder)
    harness.arm()
    try:
        data.map(_die, num_proc=2)
    except RuntimeError as error:
        explained = "SIGKILL" in str(error.__cause__) and "shard 1" in str(error.__cause__)
        return explained, "names the signal" if explained else "no cause given"
    return False, "unnoticed"


class RowError(Exception):
    def __init__(self, row: int, problem: str) -> None:
        super().__init__(f"row {row} is {problem}")


def _refuse(row: dict[str, int]) -> None:
    raise RowError(row["x"], "bad")


def odd_exception(folder: Path) -> Result:
    data = harness.numbers(folder)
    harness.arm()
    try:
        data.map(_refuse, num_proc=2)
    except RowError:
        return True, "raised"
    return False, "unnoticed"


def orphans(folder: Path) -> Result:
    data = harness.numbers(folder)

    def linger(row: object) -> None:
        (folder / f"worker-{os.getpid()}").touch()
        time.sleep(harness.LIMIT_SECONDS)

    def workers() -> list[int]:
        return [int(file.name.partition("-")[2]) for file in folder.glob("worker-*")]

    def kill_this_rank() -> None:
        harness.wait_until(lambda: len(workers()) == 2)
        os.kill(os.getpid(), signal.SIGKILL)

    rank = os.fork()
    if rank == 0:
        try:
            threading.Thread(target=kill_this_rank).start()
            data.map(linger, num_proc=2)
        finally:
            os._exit(1)
    os.waitpid(rank, 0)
    if not workers():
        return False, "no workers started"
    ended = harness.wait_until(lambda: not any(map(processes.start_environment, workers())), 2.0)
    return ended, "workers end" if ended else "workers live on"


SCENARIOS = (
    Scenario("pool-exit", "map with a SIGTERM handler", map_hang, hangs=True),
    Scenario("pool-exit", "builder with a SIGTERM handler", builder_hang, since=(2, 9), hangs=True),
    Scenario("worker-cap", "num_proc=12 on 2 CPUs", too_many_workers),
    Scenario("worker-watch", "a worker is killed", killed_worker, hangs=True),
    Scenario("worker-watch", "exception with two arguments", odd_exception, hangs=True),
    Scenario("worker-watch", "the rank is killed", orphans),
)
