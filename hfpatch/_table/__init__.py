"""The table: every patch, and the fixes that it is made of. `_engine/rows.py` says what a row holds.

The rows are in a file for each part of `datasets`. The steps on one attribute run in the order in which
they are read: the files in the order of `_PARTS`, and each from top to bottom. Stock's own function is last.
"""

from __future__ import annotations

from hfpatch._engine.rows import Kind, Patch, Table
from hfpatch._table import (
    dependencies,
    failures,
    hub,
    loaders,
    neighbours,
    processes,
    security,
    streams,
    transforms,
    upkeep,
    values,
)

_PARTS = (
    upkeep,
    hub,
    failures,
    loaders,
    security,
    transforms,
    values,
    streams,
    dependencies,
    processes,
    neighbours,
)

_PATCHES = (
    Patch("pool-exit", "the hang on leaving a process pool", included_in=("worker-cap", "worker-watch")),
    Patch("worker-cap", "num_proc above the usable CPUs"),
    Patch(
        "worker-watch",
        "dead, failing, stuck and orphaned workers",
        included_in=("pool-exit", "worker-cap"),
        included="a pool that does not hang on a dead or failing worker",
    ),
    Patch("cache-lock", "races and repeated work in map and the other cached transforms"),
    Patch("build-lock", "races in downloading, extracting and building"),
    Patch("stable-fingerprint", "a map that is computed again despite its cache, or collides with another"),
    Patch("newer-pyarrow", "a failing import, join or Array2D with a newer pyarrow"),
    Patch("newer-numpy", "failing formats with a newer numpy"),
    Patch("newer-pandas", "failing CSV loads, JSON exports and casts with a newer pandas"),
    Patch("newer-fsspec", "failing loads with a newer fsspec"),
    Patch("newer-torchvision", "failing formats with a newer torchvision"),
    Patch("newer-python", "a failing import, hash or worker on a newer Python"),
    Patch("newer-hub", "failing loads from the Hub with a newer huggingface_hub"),
    Patch("newer-data", "features that a newer datasets wrote"),
    Patch("duplicate-files", "a data file that is loaded twice"),
    Patch("null-columns", "a column that starts as None or []"),
    Patch("large-batches", "offset overflow in a batch over 2 GB"),
    Patch("failed-calls", "calls that fail or hang, and have one right answer"),
    Patch("mixed-json", "JSON whose fields change type", uses=("newer-data",)),
    Patch("fork-threads", "the hang at 0% after the parent has used OpenMP"),
    Patch("daemon-workers", "num_proc in a daemonic process"),
    Patch("disk-space", "a mount that reports no size taken for full"),
    Patch("readonly-data", "transforms of a dataset in a read-only folder"),
    Patch("hub-retry", "429 and server errors from the Hub"),
    Patch("offline-cache", "a load that fails, or gives other rows, offline"),
    Patch("local-loads", "a load of local files that waits for the network"),
    Patch("stream-resume", "rows lost or repeated after load_state_dict"),
    Patch("stream-split", "rows lost or repeated between ranks and DataLoader workers"),
    Patch("stream-exit", "a hang or abort at exit after a Parquet stream was left unfinished"),
    Patch(
        "stream-shuffle",
        "shuffles that do not happen, and the buffer that a resume loses",
        opt_in=True,
        uses=("stream-resume",),
    ),
    Patch("exact-values", "values that change in a cast, format or export"),
    Patch("right-rows", "transforms and loaders that give wrong or stale rows"),
    Patch("safe-files", "downloaded data that leaves its folder or is unpickled"),
    Patch(
        "strict-paths",
        "local data that leaves its folder or is unpickled",
        opt_in=True,
        requires=("safe-files",),
    ),
    Patch("no-remote-code", "Hub scripts that run unasked", opt_in=True),
    Patch("fast-rows", "slow work on shuffled, split or filtered data"),
    Patch("fast-maps", "slow work around the function of a map or filter"),
    Patch("fast-loads", "shards that are opened one after another"),
    Patch("any-num-proc", "a cache missed because num_proc changed", opt_in=True),
    Patch(
        "map-resume",
        "work lost to pre-emption, and one shard that holds up the rest",
        opt_in=True,
        requires=("cache-lock",),
    ),
    Patch(
        "ranks-help",
        "ranks that idle in main_process_first",
        opt_in=True,
        requires=("cache-lock", "main-first"),
    ),
    Patch("main-first", "collective timeouts while the main process prepares data"),
    Patch("dataloader-args", "worker-only DataLoader arguments refused at num_workers=0"),
    Patch("dataloader-cap", "num_workers above the usable CPUs", opt_in=True),
    Patch("tfds-workers", "tfds build --num-processes on a local builder"),
)

PATCHES = {patch.name: patch for patch in _PATCHES}
_FIXES = [fix for part in _PARTS for fix in part.FIXES]
_MAY_CHANGE_RESULTS = {fix.patch for fix in _FIXES if fix.kind is not Kind.CURE}
_GROUPS = {
    "core": ("pool-exit", "worker-cap", "cache-lock"),  # Admins rely on this never growing.
    "same-results": tuple(
        patch.name for patch in _PATCHES if not patch.opt_in and patch.name not in _MAY_CHANGE_RESULTS
    ),
}
TABLE = Table(PATCHES, _FIXES, Patch("observer", "nothing"), _GROUPS)
