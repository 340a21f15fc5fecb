"""daemon-workers: `num_proc` works in a daemonic process, such as a pool's or a `DataLoader`'s worker.

Python forbids it children, which would be left behind when it is ended. While a call with `num_proc`
runs, the process does not count as daemonic. worker-watch ends the workers with their parent.
See https://github.com/huggingface/datasets/issues/6089
"""

from __future__ import annotations

import sys
from contextlib import contextmanager
from typing import Iterator

from hfpatch import _decisions
from hfpatch._engine.patch import Call, Change, Hook, Release, Shared


@contextmanager
def allowed_children() -> Iterator[None]:
    """`datasets` opens pools of both packages, and each keeps its own note of what the process is."""
    packages = (sys.modules[name] for name in ("multiprocess", "multiprocessing") if name in sys.modules)
    configs = [package.current_process()._config for package in packages]
    daemonic = [config for config in configs if config.get("daemon")]
    for config in daemonic:
        _decisions.fired("daemon-workers", "it let a daemonic process have workers")
        config["daemon"] = False
    try:
        yield
    finally:
        for config in daemonic:
            config["daemon"] = True


def with_workers(call: Call) -> object:
    if not call.get("num_proc", getattr(call.args[0], "num_proc", None)):
        return call()
    return _as_parent(call)


def _as_parent(call: Call) -> object:
    with allowed_children():
        return call()


def _changes(release: Release) -> list[Change]:
    table: list[tuple[Release, Change]] = [
        ((2, 0), Shared("hfpatch._patches.datasets.map_owner", "hooks")),
        ((2, 8), Shared("hfpatch._patches.datasets.owners", "save_hooks")),
        ((2, 7), Hook("datasets", "GeneratorBasedBuilder._prepare_split", with_workers, ("num_proc",))),
        ((2, 7), Hook("datasets", "ArrowBasedBuilder._prepare_split", with_workers, ("num_proc",))),
        ((2, 0), Hook("datasets", "DownloadManager.download", _as_parent)),
        ((2, 0), Hook("datasets", "DownloadManager.extract", _as_parent)),
        ((2, 0), Hook("datasets.io.json", "JsonDatasetWriter.write", with_workers)),
        ((2, 0), Hook("datasets.io.csv", "CsvDatasetWriter.write", with_workers)),
        ((2, 6), Hook("datasets.io.sql", "SqlDatasetWriter.write", with_workers)),
    ]
    return [change for since, change in table if release >= since]


CHANGES = {"datasets": _changes}
