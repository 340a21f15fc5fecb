"""daemon-workers: `num_proc` works in a daemonic process, such as a pool's or a `DataLoader`'s worker.

Python forbids it children, which would be left behind when it is ended. While a call with `num_proc`
runs, the process does not count as daemonic. worker-watch ends the workers with their parent.
See https://github.com/huggingface/datasets/issues/6089
"""

from __future__ import annotations

import functools
import sys
from typing import Any

from hfpatch._engine.patch import Call, Hook, Release


def _as_parent(call: Call, package: str) -> Any:
    config = sys.modules[package].current_process()._config
    if not config.get("daemon") or not call.get("num_proc", getattr(call.args[0], "num_proc", None)):
        return call()
    config["daemon"] = False
    try:
        return call()
    finally:
        config["daemon"] = True


def _changes(release: Release) -> list[Hook]:
    pools = functools.partial(_as_parent, package="multiprocess")
    exports = functools.partial(_as_parent, package="multiprocessing")
    table = [
        ((2, 0), "arrow_dataset", "Dataset.map", pools, ("num_proc",)),
        ((2, 8), "arrow_dataset", "Dataset.save_to_disk", pools, ("num_proc",)),
        ((2, 7), "builder", "DatasetBuilder.download_and_prepare", pools, ("num_proc",)),
        ((2, 0), "io.json", "JsonDatasetWriter.write", exports, ()),
        ((2, 0), "io.csv", "CsvDatasetWriter.write", exports, ()),
        ((2, 6), "io.sql", "SqlDatasetWriter.write", exports, ()),
    ]
    return [
        Hook(f"datasets.{module}", path, wrapper, needs, layer=-1)
        for since, module, path, wrapper, needs in table
        if release >= since
    ]


CHANGES = {"datasets": _changes}
