"""The rows that go with every patch of `datasets`. Their code is loaded with the library."""

from __future__ import annotations

from hfpatch._engine.rows import UPKEEP, Fix, How, Kind, Step
from hfpatch._table.stock import (
    BUILD,
    BUILDER,
    FIND_DATASET,
    PREPARE,
    PY_UTILS,
    SAVE,
    SAVE_SPLITS,
    beside,
    for_journal,
    if_present,
)

FIXES = (
    # A fingerprint is made of stock's functions, and not of our stubs.
    Fix(
        UPKEEP,
        Kind.CURE,
        "_engine.old_dill",
        [
            Step("dill.detect:globalvars", "stock_globals", How.DECORATES),
            Step(f"{PY_UTILS}:Pickler.save(obj)", "save_stock", when=beside("dill", before="0.3.6")),
        ],
    ),
    Fix(
        UPKEEP,
        Kind.CURE,
        "_engine.loading",
        [
            Step("multiprocess.popen_fork:util._flush_std_streams", "load_for_child"),
            Step("multiprocessing.popen_fork:util._flush_std_streams", "load_for_child"),
        ],
    ),
    Fix(
        UPKEEP,
        Kind.CURE,
        "_engine.journaled",
        [
            if_present(FIND_DATASET, "look_up", How.ENTERS),
            if_present(PREPARE, "load", How.ENTERS),
            if_present(BUILD, "build", How.ENTERS),
            if_present(SAVE, "save", How.ENTERS),
            if_present(SAVE_SPLITS, "save", How.ENTERS),
            for_journal(f"{BUILDER}:DatasetBuilder._as_dataset", "inherit_from_build"),
            for_journal("datasets.fingerprint:update_fingerprint(fingerprint)", "inherit_from_input"),
        ],
    ),
)
