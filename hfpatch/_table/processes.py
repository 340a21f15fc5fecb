"""The rows for pools and caches. Their steps are the last on each attribute, just around stock's own work."""

from __future__ import annotations

import inspect
import sys

from hfpatch._engine.rows import ALL, DATASETS, Fault, Fix, How, Kind, Step, Target
from hfpatch._table.stock import (
    ARROW,
    BUILD,
    BUILDER,
    EXTRACT,
    FILTER,
    MAP,
    PREPARE,
    PY_UTILS,
    SAVE,
    SAVE_SPLITS,
    SORT,
    STREAMS,
    beside,
    look_at,
)

_FILES = "datasets.utils.file_utils"
_OLD_TOKENIZERS = "transformers.tokenization_utils_fast"
_TOKENIZERS = "transformers.tokenization_utils_tokenizers"
_CACHING = "load_from_cache_file, keep_in_memory"
_CACHE_PATH = f"{ARROW}:Dataset._get_cache_file_path"
_SHARD = f"{ARROW}:Dataset._map_single(shard, cache_file_name, features, rank)"
_SHARDED = DATASETS._replace(oldest="2.10")  # Before that a shard is no generator.
_UNSHARDED = ("2.0", "2.10")


def _on_pool_stream(function: str) -> list[Step]:
    """Stock streams the shards of maps, builds and saves through this function."""
    return [
        Step(f"{PY_UTILS}:iflatmap_unordered(pool, func, iterable)", function, releases=("2.7", "2.8")),
        Step(f"{PY_UTILS}:iflatmap_unordered(pool, func, kwargs_iterable)", function, releases=("2.8", None)),
    ]


def _has_incomplete_dir() -> bool:
    """build-lock replaces a function that stock defines inside this method."""
    method = inspect.unwrap(sys.modules[BUILDER].DatasetBuilder.download_and_prepare)
    if not any(getattr(const, "co_name", None) == "incomplete_dir" for const in method.__code__.co_consts):
        raise TypeError("DatasetBuilder.download_and_prepare has no incomplete_dir")
    return True


# `map_owner.py` runs the parts of several patches in one order.
_OWNED_MAP = (Step(MAP, "_caches.map_owner:run_map"), Step(FILTER, "_caches.map_owner:run_filter"))
_NOTE_MAPPED_FILES = Step(
    "datasets.table:_memory_mapped_arrow_table_from_file(filename)", "_caches.mapped_files:note"
)
_NOTE_HASHES = Step("datasets.fingerprint:Hasher.hash(value)", "_caches.transforms:note_hash")
_FOLLOW_MAPS = (
    *_OWNED_MAP,
    _NOTE_MAPPED_FILES,
    _NOTE_HASHES,
    Step(f"{ARROW}:os.path.exists", "_caches.transforms:exists"),
    Step(f"{ARROW}:tempfile.NamedTemporaryFile", "_caches.transforms:temporary_file"),
    Step(f"{ARROW}:shutil.move", "_caches.transforms:move"),
    Step(f"{ARROW}:os.chmod", "_caches.transforms:chmod"),
    Step(f"{ARROW}:Dataset.cleanup_cache_files", "_caches.transforms:clean_up"),
    Step(
        f"{ARROW}:Dataset._map_single(cache_only, rank, {_CACHING})",
        "_caches.transforms:old_shard",
        releases=_UNSHARDED,
    ),
    Step(f"{ARROW}:logging.tqdm", "_caches.transforms:count_rows", releases=_UNSHARDED),
    Step(f"{ARROW}:logging.tqdm", "_caches.transforms:note_bar", releases=("2.10", "2.16")),
    Step(f"{ARROW}:hf_tqdm.__init__", "_caches.transforms:note_bar", releases=("2.16", None)),
    Step(_SHARD, "_caches.shards:run_here", releases=("2.10", None)),
    *_on_pool_stream("_caches.shards:run_in_workers"),
)
# pool-exit, worker-cap and worker-watch all put our pool wherever `datasets` opens one.
_OWN_POOL = (
    Step(f"{ARROW}:Pool", "_pools.pool:open_pool", releases=("2.0", "4.8")),
    Step(f"{ARROW}:mp.Pool", "_pools.pool:open_pool", releases=("4.8", None)),
    Step(f"{ARROW}:mp.get_context", "_pools.pool:get_context", releases=("4.8", None)),
    Step(f"{STREAMS}:Pool", "_pools.pool:open_pool", releases=("4.0", "4.8")),
    Step(f"{STREAMS}:mp.get_context", "_pools.pool:get_context", releases=("4.8", None)),
    Step(f"{BUILDER}:Pool", "_pools.pool:open_pool", releases=("2.7", None)),
    Step(f"{PY_UTILS}:Pool", "_pools.pool:open_pool", releases=("2.0", "2.13")),
    Step("datasets.parallel.parallel:Pool", "_pools.pool:open_pool", releases=("2.13", None)),
    Step("datasets.io.csv:multiprocessing.Pool", "_pools.pool:open_pool"),
    Step("datasets.io.json:multiprocessing.Pool", "_pools.pool:open_pool"),
    Step("datasets.io.sql:multiprocessing.Pool", "_pools.pool:open_pool", releases=("2.6", None)),
    Step("datasets.table:Table.__getstate__", "_pools.pool:table_state", releases=("2.0", "2.16")),
    Step(f"{ARROW}:tempfile.NamedTemporaryFile", "_pools.pool:temporary_file"),
    Step(f"{ARROW}:logging.tqdm", "_pools.pool:report_rows", releases=_UNSHARDED),
    *_on_pool_stream("_pools.pool:stream"),
)

FIXES = (
    # Forking
    Fix(
        "fork-threads",
        Kind.CURE,
        "_pools.fork_threads",
        [
            Step("multiprocess.popen_fork:util._flush_std_streams", "before_fork"),
            Step("multiprocessing.popen_fork:util._flush_std_streams", "before_fork"),
        ],
    ),
    Fix(
        "daemon-workers",
        Kind.CURE,
        "_pools.daemon_workers",
        [
            *_OWNED_MAP,
            Step(SAVE, "with_workers", How.ENTERS, ("2.8", None)),
            Step(
                "datasets:GeneratorBasedBuilder._prepare_split(num_proc)",
                "with_workers",
                How.ENTERS,
                ("2.7", None),
            ),
            Step(
                "datasets:ArrowBasedBuilder._prepare_split(num_proc)",
                "with_workers",
                How.ENTERS,
                ("2.7", None),
            ),
            Step("datasets:DownloadManager.download", "as_parent", How.ENTERS),
            Step("datasets:DownloadManager.extract", "as_parent", How.ENTERS),
            Step("datasets.io.json:JsonDatasetWriter.write", "with_workers", How.ENTERS),
            Step("datasets.io.csv:CsvDatasetWriter.write", "with_workers", How.ENTERS),
            Step("datasets.io.sql:SqlDatasetWriter.write", "with_workers", How.ENTERS, ("2.6", None)),
        ],
    ),
    # The cache files of transforms
    Fix(
        "any-num-proc",
        Kind.CHOICE,
        "_caches.any_num_proc",
        [*_OWNED_MAP, Step(_CACHE_PATH, "cache_path")],
        releases=("2.10", "4.0"),
    ),
    Fix(
        "readonly-data",
        Kind.CURE,
        "_caches.readonly_data",
        [Step(_CACHE_PATH, "cache_path"), _NOTE_MAPPED_FILES],
    ),
    Fix(
        "cache-lock",
        Kind.CURE,
        "_caches.transforms",
        [
            *_FOLLOW_MAPS,
            Step(SORT, "sort"),
            Step(f"{ARROW}:Dataset.shuffle({_CACHING})", "shuffle"),
            Step(f"{ARROW}:Dataset.train_test_split({_CACHING})", "split"),
            Step(f"{ARROW}:Dataset.select(indices_cache_file_name)", "select"),
            Step(SAVE, "_caches.save_to_disk:save"),
            Step(SAVE_SPLITS, "_caches.save_to_disk:save"),
        ],
    ),
    Fix(
        "stable-fingerprint",
        Kind.CORRECTION,
        "_caches.stable_fingerprint",
        [
            *_FOLLOW_MAPS,
            Step("datasets.fingerprint:generate_random_fingerprint", "random_fingerprint"),
            Step("dill.detect:nestedglobals", "in_turn"),
            Step(
                f"{PY_UTILS}:dill._dill._save_with_postproc",
                "reattach_globals",
                releases=("2.3", "2.4"),
                when=beside("dill", "0.3.5", "0.3.6"),
            ),
        ],
        [
            Fault(
                "seeded-fingerprint",
                "wrong data",
                ("2.0.0", "2.17.0"),
                "After `random.seed`, two functions that cannot be hashed get the same random "
                "fingerprint, so one map is served the rows of the other.",
            )
        ],
        releases=ALL,
        looks=[look_at("datasets.fingerprint:generate_random_fingerprint", releases=("2.0", "2.17"))],
    ),
    Fix("stable-fingerprint", Kind.CURE, "_caches.reuse"),  # The steps above use it for a proven `map`.
    Fix(
        "stable-fingerprint",
        Kind.CURE,
        "_caches.reuse",
        [Step(f"{_OLD_TOKENIZERS}:PreTrainedTokenizerFast.set_truncation_and_padding", "note_settings")],
        releases=("4.0", "5.0"),
        target=Target("transformers", _OLD_TOKENIZERS, "4.0", 5, auxiliary=True),
    ),
    Fix(
        "stable-fingerprint",
        Kind.CURE,
        "_caches.reuse",
        [Step(f"{_TOKENIZERS}:TokenizersBackend.set_truncation_and_padding", "note_settings")],
        target=Target("transformers", _TOKENIZERS, "5.0", 5, auxiliary=True),
    ),
    # The steps of cache-lock ask whether these two are applied.
    Fix(
        "map-resume",
        Kind.CHOICE,
        "_caches.map_resume",
        [Step(_SHARD, "_caches.shards:run_here")],
        target=_SHARDED,
    ),
    Fix("ranks-help", Kind.CHOICE, "_sharing.ranks.ranks_help", _OWNED_MAP, target=_SHARDED),
    # Builds, downloads and extractions
    Fix(
        "build-lock",
        Kind.CURE,
        "_caches.builds.builder",
        [
            Step(PREPARE, "prepare", when=_has_incomplete_dir),
            Step(f"{BUILDER}:FileLock", "lock"),
            Step(f"{BUILDER}:contextlib.contextmanager", "swap_incomplete_dir"),
        ],
    ),
    Fix(
        "build-lock",
        Kind.CURE,
        "_caches.builds.downloads",
        [
            Step(f"{_FILES}:get_from_cache(force_download)", "download"),
            Step(f"{_FILES}:FileLock", "lock_download"),
            Step(f"{_FILES}:shutil.move", "finish"),
        ],
    ),
    Fix(
        "build-lock",
        Kind.CURE,
        "_caches.builds.extraction",
        [
            Step(f"{EXTRACT}:ExtractManager.extract(force_extract)", "extract_once"),
            Step(f"{EXTRACT}:FileLock", "lock_extraction"),
        ],
    ),
    Fix(
        "build-lock",
        Kind.CURE,
        "_caches.builds.stock_locks",
        [
            Step("datasets.load:FileLock", "script_lock", releases=("2.0", "2.19")),
            Step(f"{PY_UTILS}:FileLock", "script_lock", releases=("2.19", "4.0")),
        ],
    ),
    # Pools
    Fix(
        "pool-exit",
        Kind.CURE,
        "_pools.pool",
        _OWN_POOL,
        [
            Fault(
                "pool-hang",
                "hang",
                ("2.0.0", "3.3.2"),
                "`map` with `num_proc` can hang at its end, while it stops its workers.",
                upstream=7411,
            )
        ],
        releases=ALL,
    ),
    Fix("worker-cap", Kind.CURE, "_pools.cap", _OWN_POOL),
    Fix("worker-watch", Kind.CURE, "_caches.environ", [Step(f"{ARROW}:deepcopy", "borrow")]),
    Fix(
        "worker-watch",
        Kind.CURE,
        "_pools.worker_watch",
        [
            *_OWN_POOL,
            *_OWNED_MAP,
            Step(f"{ARROW}:logging.tqdm", "map_rows", releases=_UNSHARDED),
            Step(_SHARD, "map_steps", releases=("2.10", None)),
            Step(BUILD, "build", How.ENTERS),
            Step(f"{BUILDER}:logging.tqdm", "build_rows", releases=("2.0", "2.7")),
            Step(
                f"{BUILDER}:GeneratorBasedBuilder._prepare_split_single",
                "build_steps",
                releases=("2.7", None),
            ),
            Step(f"{BUILDER}:ArrowBasedBuilder._prepare_split_single", "build_steps", releases=("2.7", None)),
        ],
        [
            Fault(
                "killed-worker",
                "hang",
                ("2.0.0", "2.14.0"),
                "`map` with `num_proc` waits for ever if a worker is killed.",
                upstream=5976,
            )
        ],
        releases=ALL,
    ),
    # Under HFPATCH_OBSERVE, this row alone is applied beside the upkeep. Its steps only look.
    Fix(
        "observer",
        Kind.CURE,
        "_caches.observer",
        [
            *_OWNED_MAP,
            _NOTE_MAPPED_FILES,
            _NOTE_HASHES,
            Step(f"{ARROW}:os.path.exists", "exists"),
            Step(f"{PY_UTILS}:iflatmap_unordered(pool)", "note_pool", releases=("2.7", None)),
            Step(PREPARE, "load", How.ENTERS),
            Step(SAVE, "save", How.ENTERS),
            Step(SAVE_SPLITS, "save", How.ENTERS),
        ],
    ),
)
