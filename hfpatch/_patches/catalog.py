"""Every patch: where its file is, what it cures, and where it applies. The order does not matter."""

from __future__ import annotations

import os
import sys
from dataclasses import replace

from hfpatch._engine.gates import Needs, Patch, Target, release, version
from hfpatch._engine.patch import Release, Shared

_DATASETS = Target(
    "datasets", "datasets", (2, 0), 5, common=(Shared("hfpatch._patches.datasets.old_dill", "hooks"),)
)
_SHARDED = replace(_DATASETS, since=(2, 10))  # Before that a shard is no generator.
_TORCH = Target("torch", "torch", (1, 13), 2)
_BACKPORTS = "hfpatch._patches.datasets.backports"
_OFFLINE = "hfpatch._patches.datasets.offline"
_SECURITY = "hfpatch._patches.datasets.security"
_SPEED = "hfpatch._patches.datasets.speed"
_STREAMS = "hfpatch._patches.datasets.streams"
_DRIFT = "hfpatch._patches.datasets.drift"


def _datasets(before: Release | None, *needs: Needs, since: Release = (2, 0), early: str = "") -> Target:
    """The releases of `datasets` up to `before`. `early` names a module that cannot run without the patch."""
    needs = (Needs("datasets", since, before), *needs)
    if early:
        return Target("datasets", early, (2, 0), 5, needs, early=True, auxiliary=True)
    return replace(_DATASETS, needs=needs)


def _python_breaks() -> str | None:
    if sys.version_info >= (3, 14) or release(version("dill") or "1") < (0, 3, 6):
        return None
    return "not needed with this Python and dill" if release(version("datasets") or "0") >= (2, 7) else None


def _pandas_breaks() -> str | None:
    is_old = release(version("datasets") or "0") < (2, 17, 1) or release(version("pandas") or "0") >= (3,)
    return None if is_old else f"not needed with pandas {version('pandas')}"


def _hub_refuses_short_ids() -> str | None:
    folder = os.path.dirname(sys.modules["huggingface_hub"].__file__ or "")
    parses_ids = os.path.exists(os.path.join(folder, "utils", "_hf_uris.py"))
    return None if parses_ids else f"not needed with huggingface_hub {version('huggingface_hub')}"


_PATCHES = (
    Patch(
        "pool-exit",
        "hfpatch._patches.datasets.pools",
        "the hang on leaving a process pool",
        (_DATASETS,),
        included_in=("worker-cap", "worker-watch"),
    ),
    Patch("worker-cap", "hfpatch._patches.datasets.pools", "num_proc above the usable CPUs", (_DATASETS,)),
    Patch(
        "worker-watch",
        "hfpatch._patches.datasets.pools",
        "dead, failing, stuck and orphaned workers",
        (_DATASETS,),
        included_in=("pool-exit", "worker-cap"),
        included="a pool that does not hang on a dead or failing worker",
    ),
    Patch(
        "cache-lock",
        "hfpatch._patches.datasets.caches",
        "races and repeated work in map and the other cached transforms",
        (_DATASETS,),
    ),
    Patch(
        "build-lock",
        "hfpatch._patches.datasets.builds",
        "races in downloading, extracting and building",
        (_DATASETS,),
    ),
    Patch(
        "stable-fingerprint",
        "hfpatch._patches.datasets.caches",
        "a map that is computed again despite its cache, or collides with another",
        (
            _DATASETS,
            Target(
                "transformers",
                "transformers.tokenization_utils_fast",
                (4, 0),
                5,
                (Needs("transformers", before=(5,)),),
                auxiliary=True,
            ),
            Target("transformers", "transformers.tokenization_utils_tokenizers", (5, 0), 5, auxiliary=True),
        ),
    ),
    Patch(
        "newer-pyarrow",
        _DRIFT,
        "a failing import, join or Array2D with a newer pyarrow",
        (
            _datasets((3, 5, 1), Needs("pyarrow", (20,))),
            _datasets((2, 14, 7), Needs("pyarrow", (21,)), early="datasets.config"),
        ),
    ),
    Patch(
        "newer-numpy",
        _DRIFT,
        "failing formats with a newer numpy",
        (_datasets((3, 1), Needs("numpy", (1, 24))),),
    ),
    Patch(
        "newer-pandas",
        _DRIFT,
        "failing CSV loads, JSON exports and casts with a newer pandas",
        (replace(_datasets(None, Needs("pandas", (2,))), probe=_pandas_breaks),),
    ),
    Patch(
        "newer-fsspec",
        _DRIFT,
        "failing loads with a newer fsspec",
        (_datasets((2, 18), Needs("fsspec", (2023, 10))),),
    ),
    Patch(
        "newer-torchvision",
        _DRIFT,
        "failing formats with a newer torchvision",
        (
            Target(
                "torchvision",
                "torchvision",
                (0, 0),
                0,
                (Needs("torchvision", (0, 26)), Needs("datasets", (3, 4), (5,))),
            ),
        ),
    ),
    Patch(
        "newer-python",
        _DRIFT,
        "a failing import, hash or worker on a newer Python",
        (
            replace(_datasets((4, 4), Needs("python", (3, 11))), probe=_python_breaks),
            _datasets((2, 7), Needs("python", (3, 11)), early="datasets.builder"),
        ),
    ),
    Patch(
        "newer-hub",
        _DRIFT,
        "failing loads from the Hub with a newer huggingface_hub",
        (
            replace(_datasets(None, since=(2, 14)), probe=_hub_refuses_short_ids),
            _datasets((2, 16), Needs("huggingface_hub", (1,)), early="datasets.config"),
        ),
    ),
    Patch("newer-data", _DRIFT, "features that a newer datasets wrote", (_datasets((5, 1)),)),
    Patch(
        "duplicate-files", _BACKPORTS, "a data file that is loaded twice", (_datasets(None, since=(2, 4)),)
    ),
    Patch("null-columns", _BACKPORTS, "a column that starts as None or []", (_DATASETS,)),
    Patch("large-batches", _BACKPORTS, "offset overflow in a batch over 2 GB", (_DATASETS,)),
    Patch("fork-threads", _BACKPORTS, "the hang at 0% after the parent has used OpenMP", (_DATASETS,)),
    Patch("daemon-workers", _BACKPORTS, "num_proc in a daemonic process", (_DATASETS,)),
    Patch("disk-space", _BACKPORTS, "a mount that reports no size taken for full", (_DATASETS,)),
    Patch("readonly-data", _BACKPORTS, "transforms of a dataset in a read-only folder", (_DATASETS,)),
    Patch("hub-retry", _BACKPORTS, "429 and server errors from the Hub", (_DATASETS,)),
    Patch("offline-cache", _OFFLINE, "a load that fails, or gives other rows, offline", (_DATASETS,)),
    Patch("local-loads", _OFFLINE, "a load of local files that waits for the network", (_DATASETS,)),
    Patch(
        "stream-resume",
        _STREAMS,
        "rows lost or repeated after load_state_dict",
        (_datasets(None, since=(2, 20)),),
    ),
    Patch(
        "stream-split",
        _STREAMS,
        "rows lost or repeated between ranks and DataLoader workers",
        (_datasets(None, since=(2, 9)),),
    ),
    Patch(
        "stream-exit",
        _STREAMS,
        "a hang or abort at exit after a Parquet stream was left unfinished",
        (_datasets(None, since=(3, 2)),),
    ),
    Patch(
        "stream-shuffle",
        _STREAMS,
        "shuffles that do not happen, and the buffer that a resume loses",
        (_datasets(None, since=(2, 9)),),
        opt_in=True,
        by_name=True,
    ),
    Patch(
        "exact-values",
        "hfpatch._patches.datasets",
        "values that change in a cast, format or export",
        (_DATASETS,),
    ),
    Patch(
        "right-rows",
        "hfpatch._patches.datasets",
        "transforms and loaders that give wrong or stale rows",
        (_DATASETS,),
    ),
    Patch("safe-files", _SECURITY, "downloaded data that leaves its folder or is unpickled", (_DATASETS,)),
    Patch(
        "strict-paths",
        _SECURITY,
        "local data that leaves its folder or is unpickled",
        (_DATASETS,),
        requires=("safe-files",),
        opt_in=True,
        by_name=True,
    ),
    Patch(
        "no-remote-code",
        _SECURITY,
        "Hub scripts that run unasked",
        (_datasets((4,)),),
        opt_in=True,
        by_name=True,
    ),
    Patch("fast-rows", _SPEED, "slow work on shuffled, split or filtered data", (_DATASETS,)),
    Patch("fast-loads", _SPEED, "shards that are opened one after another", (_datasets((2, 17)),)),
    Patch(
        "any-num-proc",
        _BACKPORTS,
        "a cache missed because num_proc changed",
        (_datasets((4,), since=(2, 10)),),
        opt_in=True,
        by_name=True,
    ),
    Patch(
        "map-resume",
        "hfpatch._patches.datasets.caches",
        "work lost to pre-emption, and one shard that holds up the rest",
        (_SHARDED,),
        requires=("cache-lock",),
        opt_in=True,
        by_name=True,
    ),
    Patch(
        "ranks-help",
        "hfpatch._patches.datasets.ranks",
        "ranks that idle in main_process_first",
        (_SHARDED,),
        requires=("cache-lock", "main-first"),
        opt_in=True,
        by_name=True,
    ),
    Patch(
        "main-first",
        "hfpatch._patches.accelerate",
        "collective timeouts while the main process prepares data",
        (
            Target("accelerate", "accelerate", (0, 20), 1),
            Target("transformers", "transformers.training_args", (4, 30), 5),
        ),
    ),
    Patch(
        "dataloader-args",
        "hfpatch._patches.torch",
        "worker-only DataLoader arguments refused at num_workers=0",
        (_TORCH,),
    ),
    Patch(
        "dataloader-cap",
        "hfpatch._patches.torch",
        "num_workers above the usable CPUs",
        (_TORCH,),
        opt_in=True,
    ),
    Patch(
        "tfds-workers",
        "hfpatch._patches.tfds",
        "tfds build --num-processes on a local builder",
        (Target("tensorflow-datasets", "tensorflow_datasets.scripts.cli.build", (4, 9, 3), 4),),
    ),
)

CATALOG = {patch.name: patch for patch in _PATCHES}
OBSERVER = Patch("observer", "hfpatch._patches.datasets.caches", "nothing", (_DATASETS,), only_looks=True)
