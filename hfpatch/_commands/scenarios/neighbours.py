"""Faults in accelerate, torch and tensorflow-datasets."""

from __future__ import annotations

import json
import multiprocessing
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from hfpatch._commands.scenarios import harness
from hfpatch._commands.scenarios.harness import Result, Scenario

GROUP_TIMEOUT = 3


def torchrun(ranks: int) -> list[str]:
    """The command that starts `ranks` ranks on loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    where = ["--master_addr=127.0.0.1", f"--master_port={port}"]
    return [sys.executable, "-m", "torch.distributed.run", f"--nproc_per_node={ranks}", *where]


def impatient_group(folder: Path) -> None:
    """Start a gloo group whose timeout is short, once every rank is through its imports."""
    from datetime import timedelta

    import torch.distributed

    harness.gather(folder / "imported", int(os.environ["WORLD_SIZE"]), harness.LIMIT_SECONDS)
    torch.distributed.init_process_group("gloo", timeout=timedelta(seconds=GROUP_TIMEOUT))


def _prepare_slowly(folder: Path) -> None:
    import accelerate

    impatient_group(folder)
    state = accelerate.PartialState(cpu=True)
    try:
        with state.main_process_first():
            if state.is_main_process:
                time.sleep(2 * GROUP_TIMEOUT)
                (folder / "prepared").touch()
            harness.tally(folder / "finished", int((folder / "prepared").exists()))
    except RuntimeError as error:
        harness.tally(folder / "timeouts", int("time" in str(error).lower()))
        raise


def slow_main_process(folder: Path) -> Result:
    subprocess.run([*torchrun(2), *harness.command(_prepare_slowly, folder, folder / "result")])
    if harness.tally(folder / "finished", 0) == 2:
        return True, "ok"
    return False, "barrier times out" if harness.tally(folder / "timeouts", 0) else "the job fails"


def _map_first(folder: Path) -> None:
    import accelerate
    import datasets

    def meet(batch: object) -> None:
        (folder / f"parent-{os.getppid()}").touch()
        harness.wait_until(lambda: len(list(folder.glob("parent-*"))) == 2, 3)

    os.environ["HFPATCH_MAX_WORKERS"] = "1"
    state = accelerate.PartialState(cpu=True)
    with state.main_process_first():
        data = datasets.load_from_disk(str(folder / "numbers"))
        harness.tally(
            folder / "rows", len(data.map(harness.watched("first", meet), batched=True, num_proc=2))
        )


def parked_ranks(folder: Path) -> Result:
    harness.numbers(folder)
    subprocess.run([*torchrun(2), *harness.command(_map_first, folder, folder / "result")])
    workers = len(list(folder.glob("parent-*")))
    return workers == 2 and harness.tally(folder / "rows", 0) == 480, f"{workers} of 2 ranks work"


def worker_arguments(folder: Path) -> Result:
    from torch.utils.data import DataLoader

    loader = DataLoader(
        range(4), prefetch_factor=4, persistent_workers=True, multiprocessing_context="spawn", timeout=9
    )
    right = [int(batch) for batch in loader] == [0, 1, 2, 3]
    return right, "ok" if right else "wrong rows"


def too_many_loaders(folder: Path) -> Result:
    from torch.utils.data import DataLoader

    cpus = sorted(os.sched_getaffinity(0))[:2]
    os.sched_setaffinity(0, cpus)
    batches = iter(DataLoader(range(32), num_workers=8))
    workers = len(multiprocessing.active_children())
    if [int(batch) for batch in batches] != list(range(32)):
        return False, "wrong rows"
    return workers <= len(cpus), f"{workers} workers"


_TFDS_BUILDER = """
import numpy as np
import tensorflow_datasets as tfds

class Squares(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = [tfds.core.BuilderConfig(name="few"), tfds.core.BuilderConfig(name="many")]

    def _info(self):
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict({"x": np.int64}))

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples(5 * len(self.builder_config.name))}

    def _generate_examples(self, count):
        for x in range(count):
            yield x, {"x": x * x}
"""


def write_builder(folder: Path, preamble: str = "") -> None:
    (folder / "squares").mkdir(exist_ok=True)
    (folder / "squares" / "__init__.py").touch()
    (folder / "squares" / "squares.py").write_text(preamble + _TFDS_BUILDER)


def local_builder(folder: Path) -> Result:
    from tensorflow_datasets.core.utils import gcs_utils
    from tensorflow_datasets.scripts.cli import main

    gcs_utils._is_gcs_disabled = True  # Or it contacts Google Cloud. Forked workers inherit this.
    multiprocessing.set_start_method("fork")
    write_builder(folder)
    options = [f"--data_dir={folder / 'data'}", "--file_format=array_record", "--num-processes=2"]
    sys.argv = ["tfds", "build", str(folder / "squares"), *options]
    harness.arm()
    try:
        main.launch_cli()
    except SystemExit as ending:
        if ending.code:
            return False, f"exit {ending.code}"
    formats = [json.loads(file.read_text())["fileFormat"] for file in folder.rglob("dataset_info.json")]
    return (True, "ok") if formats == ["array_record"] * 2 else (False, "--file_format lost")


SCENARIOS = (
    Scenario(
        "main-first", "rank 0 outlasts the timeout", slow_main_process, ("accelerate", "torch"), (0, 20)
    ),
    Scenario(
        "ranks-help",
        "a map in main_process_first",
        parked_ranks,
        ("datasets", "accelerate", "torch"),
        (2, 10),
    ),
    Scenario("dataloader-args", "worker options, num_workers=0", worker_arguments, ("torch",), (1, 13)),
    Scenario("dataloader-cap", "num_workers=8 on 2 CPUs", too_many_loaders, ("torch",), (1, 13)),
    Scenario(
        "tfds-workers",
        "--num-processes, local builder",
        local_builder,
        ("tensorflow-datasets",),
        (4, 9, 3),
        True,
    ),
)
