"""The one hook on each attribute that several patches need, `Dataset.map` aside.

A hook imports a patch's code only where it uses it, so a patch that is not applied is not loaded.
Where it sends the call `through` several steps, the last one named runs first.
"""

from __future__ import annotations

import functools
import sys
from typing import Callable, Iterator

from hfpatch import _decisions
from hfpatch._engine import gates
from hfpatch._engine.patch import Call, Hook, Release
from hfpatch._engine.registry import is_applied
from hfpatch._patches.datasets import ARROW, PY_UTILS, Step, follows_maps, journaled, right_rows

_WRITER = "datasets.arrow_writer"


def pool_hooks(release: Release) -> list[Hook]:
    hooks = [Hook(ARROW, "tempfile.NamedTemporaryFile", _temporary_file)]
    if release >= (2, 7):
        needs = ("pool", "func", "kwargs_iterable" if release >= (2, 8) else "iterable")
        hooks.append(Hook(PY_UTILS, "iflatmap_unordered", _run_in_pool, needs))
    if release < (2, 10):
        hooks.append(Hook(ARROW, "logging.tqdm", _count_rows))
    return hooks


def shard_hooks(release: Release) -> list[Hook]:
    if release < (2, 10):
        return []
    return [Hook(ARROW, "Dataset._map_single", _run_shard, ("shard", "cache_file_name", "features", "rank"))]


def save_hooks(release: Release) -> list[Hook]:
    return [Hook(ARROW, "Dataset.save_to_disk", _save, ("dataset_path",))]


def split_save_hooks(release: Release) -> list[Hook]:
    return [Hook("datasets.dataset_dict", "DatasetDict.save_to_disk", _save_splits, ("dataset_dict_path",))]


def cache_path_hooks(release: Release) -> list[Hook]:
    return [Hook(ARROW, "Dataset._get_cache_file_path", _cache_path)]


def writer_hooks(release: Release) -> list[Hook]:
    def hook(method: str, *needs: str) -> Hook:
        private = f"_{method}"  # Later releases have moved some of the work there.
        path = private if hasattr(sys.modules[_WRITER].ArrowWriter, private) else method
        return Hook(_WRITER, f"ArrowWriter.{path}", _WRITES[method], needs)

    return [
        hook("write_batch", "batch_examples"),
        hook("write_table", "pa_table"),
        hook("write_rows_on_file"),
    ]


def loading_hooks(release: Release) -> list[Hook]:
    return [Hook("datasets.load", "dataset_module_factory", _find_dataset, ("path", "download_config"))]


def builder_hooks(release: Release) -> list[Hook]:
    return [
        Hook("datasets.load", "load_dataset_builder", _make_builder, ("path", "data_dir", "data_files")),
        Hook("datasets.load", "CachedDatasetModuleFactory.get_module", _find_in_cache),
    ]


def build_hooks(release: Release) -> list[Hook]:
    return [
        Hook("datasets.builder", "DatasetBuilder.download_and_prepare", _load, ("download_mode",)),
        Hook("datasets.builder", "DatasetBuilder._download_and_prepare", _build),
    ]


def concatenation_hooks(release: Release) -> list[Hook]:
    name = "_concatenate_map_style_datasets" if release >= (2, 4) else "concatenate_datasets"
    return [Hook(ARROW, name, _concatenate, ("dsets", "axis"))]


def sort_hooks(release: Release) -> list[Hook]:
    return [Hook(ARROW, "Dataset.sort", _sort, ("load_from_cache_file", "keep_in_memory"))]


def buffer_hooks(release: Release) -> list[Hook]:
    return [Hook(ARROW, "Dataset.from_buffer", _from_buffer, ("buffer", "indices_buffer"))]


def _has_own_pool() -> bool:
    return any(map(is_applied, ("pool-exit", "worker-cap", "worker-watch")))


def _run_in_pool(call: Call) -> object:
    """Stock streams the shards of maps, builds and saves through this function."""
    if follows_maps():
        from hfpatch._patches.datasets.caches import shards

        if (steps := shards.run_in_workers(call)) is not None:
            return steps
    if _has_own_pool():
        from hfpatch._patches.datasets.pools import pool

        return pool.stream(call)
    return call()


def _run_shard(call: Call) -> object:
    """From 2.10 a shard is a generator, in the rank's own process or in a worker."""
    watch: Callable[[Iterator[Step]], Iterator[Step]] = iter
    if is_applied("worker-watch"):
        from hfpatch._patches.datasets.pools import worker_watch

        watch = worker_watch.watched
    if follows_maps():
        from hfpatch._patches.datasets.caches import shards

        return shards.run_here(call, watch)
    return watch(call())


def _count_rows(call: Call) -> object:
    """Before 2.10 a shard is a plain function, and only its progress bar shows that it moves."""
    if not call.args:
        return call()
    rows = call.args[0]
    if is_applied("worker-watch"):
        from hfpatch._patches.datasets.pools import worker_watch

        rows = worker_watch.watched(rows)
    if _has_own_pool():
        from hfpatch._patches.datasets.pools import pool

        rows = pool.reported(rows)
    if follows_maps():
        from hfpatch._patches.datasets.caches import transforms

        rows = transforms.counted(rows)
    call.args = (rows, *call.args[1:])
    return call()


def _temporary_file(call: Call) -> object:
    if _has_own_pool():
        from hfpatch._patches.datasets.pools import pool

        call = call.through(pool.temporary_file)
    if follows_maps():
        from hfpatch._patches.datasets.caches import transforms

        call = call.through(transforms.temporary_file)
    return call()


def _save(call: Call) -> object:
    if is_applied("cache-lock"):
        from hfpatch._patches.datasets.caches import save_to_disk

        call = call.through(save_to_disk.save)
    if is_applied("daemon-workers"):
        from hfpatch._patches.datasets.backports import daemon_workers

        call = call.through(daemon_workers.with_workers)
    if right_rows.corrects("large_rows"):
        from hfpatch._patches.datasets.right_rows import large_rows

        call = call.through(large_rows.save)
    if right_rows.corrects("empty_saves"):
        from hfpatch._patches.datasets.right_rows import empty_saves

        call = call.through(empty_saves.save)
    return journaled.save(call)


def _save_splits(call: Call) -> object:
    if is_applied("cache-lock"):
        from hfpatch._patches.datasets.caches import save_to_disk

        call = call.through(save_to_disk.save)
    return journaled.save(call)


def _cache_path(call: Call) -> object:
    if is_applied("readonly-data"):
        from hfpatch._patches.datasets.backports import readonly_data

        call = call.through(readonly_data.cache_path)
    path = call()
    if is_applied("any-num-proc"):
        from hfpatch._patches.datasets.backports import any_num_proc
        from hfpatch._patches.datasets.call import current

        if (transform := current.get()) is not None and transform.may_change_num_proc:
            transform.may_change_num_proc = False
            any_num_proc.raise_for_other_cache(transform.arguments, path)
    return path


def _write(method: str, call: Call) -> object:
    if method == "write_batch" and is_applied("fast-rows"):
        from hfpatch._patches.datasets.speed import fast_rows

        if gates.loaded("datasets") >= fast_rows.WRITES_WHOLE_BATCHES:
            from hfpatch._patches.datasets.speed.fast_rows import writing

            call = call.through(writing.write_batch)
    if is_applied("null-columns"):
        from hfpatch._patches.datasets.backports import null_columns

        call = call.through(null_columns.WRITES[method])
    if is_applied("large-batches"):
        from hfpatch._patches.datasets.backports import large_batches

        call = call.through(large_batches.WRITES[method])
    return call()


# Made once, since patches share a hook only if its wrapper is the same.
_WRITES = {
    name: functools.partial(_write, name) for name in ("write_batch", "write_table", "write_rows_on_file")
}


def _make_builder(call: Call) -> object:
    if right_rows.corrects("linked_files"):
        from hfpatch._patches.datasets.right_rows import linked_files

        call = call.through(linked_files.make_builder)
    if is_applied("hub-retry"):
        from hfpatch._patches.datasets.backports import hub_retry

        call = call.through(hub_retry.look_up)
    if is_applied("offline-cache"):
        from hfpatch._patches.datasets.offline import offline_cache

        call = call.through(offline_cache.make_builder)
    if is_applied("safe-files"):
        from hfpatch._patches.datasets.security.safe_files import cards

        call = call.through(cards.make_builder)
    if is_applied("no-remote-code"):
        from hfpatch._patches.datasets.security import no_remote_code

        call = call.through(no_remote_code.make_builder)
    return call()


def _find_in_cache(call: Call) -> object:
    if is_applied("hub-retry"):
        from hfpatch._patches.datasets.backports import hub_retry

        call = call.through(hub_retry.find_in_cache)
    if is_applied("offline-cache"):
        from hfpatch._patches.datasets.offline import offline_cache

        call = call.through(offline_cache.find_in_cache)
    return call()


def _find_dataset(call: Call) -> object:
    if right_rows.corrects("linked_files"):
        from hfpatch._patches.datasets.right_rows import linked_files

        call = call.through(linked_files.find_dataset)
    if is_applied("offline-cache"):
        from hfpatch._patches.datasets.offline import offline_cache

        call = call.through(offline_cache.find_dataset)
    if is_applied("duplicate-files"):
        from hfpatch._patches.datasets.backports import duplicate_files

        call = call.through(duplicate_files.find_dataset)
    if is_applied("newer-hub"):
        from hfpatch._patches.datasets.drift import newer_hub

        call = call.through(newer_hub.find_dataset)
    if is_applied("hub-retry"):
        from hfpatch._patches.datasets.backports import hub_retry

        call = call.through(hub_retry.look_up)
    if is_applied("safe-files"):
        from hfpatch._patches.datasets.security.safe_files import cards

        call = call.through(cards.find_dataset)
    if is_applied("no-remote-code"):
        from hfpatch._patches.datasets.security import no_remote_code

        call = call.through(no_remote_code.find_dataset)
    with _decisions.call("look-up"):
        return call()


def _concatenate(call: Call) -> object:
    if is_applied("null-columns"):
        from hfpatch._patches.datasets.backports import null_columns

        call = call.through(null_columns.concatenate)
    if is_applied("newer-pandas"):
        from hfpatch._patches.datasets.drift import newer_pandas

        call = call.through(newer_pandas.concatenate)
    if right_rows.corrects("axis_fingerprint"):
        from hfpatch._patches.datasets.right_rows import axis_fingerprint

        call = call.through(axis_fingerprint.concatenate)
    return call()


def _sort(call: Call) -> object:
    if is_applied("cache-lock"):
        from hfpatch._patches.datasets.caches import transforms

        call = call.through(transforms.sort)
    if right_rows.corrects("sorted_selections"):
        from hfpatch._patches.datasets.right_rows import sorted_selections

        call = call.through(sorted_selections.sort)
    return call()


def _from_buffer(call: Call) -> object:
    if is_applied("null-columns"):
        from hfpatch._patches.datasets.backports import null_columns

        call = call.through(null_columns.from_buffer)
    if right_rows.corrects("indices_buffer"):
        from hfpatch._patches.datasets.right_rows import indices_buffer

        call = call.through(indices_buffer.from_buffer)
    return call()


def _load(call: Call) -> object:
    if is_applied("build-lock"):
        from hfpatch._patches.datasets.builds import builder

        call = call.through(builder.prepare)
    if is_applied("right-rows"):
        from hfpatch._patches.datasets.right_rows import rebuilds

        call = call.through(rebuilds.prepare)
    if is_applied("offline-cache"):
        from hfpatch._patches.datasets.offline import offline_cache

        call = call.through(offline_cache.prepare)
    return journaled.load(call)


def _build(call: Call) -> object:
    journaled.note_build()
    if is_applied("worker-watch"):
        from hfpatch._patches.datasets.pools import worker_watch

        call = call.through(worker_watch.build)
    if is_applied("null-columns"):
        from hfpatch._patches.datasets.backports import null_columns

        call = call.through(null_columns.build)
    if is_applied("duplicate-files"):
        from hfpatch._patches.datasets.backports import duplicate_files

        call = call.through(duplicate_files.build)
    if right_rows.corrects("changed_files"):
        from hfpatch._patches.datasets.right_rows import changed_files, rebuilds

        call = call.through(changed_files.build).through(rebuilds.build)
    if right_rows.corrects("json_missing_columns"):
        from hfpatch._patches.datasets.right_rows import json_missing_columns

        call = call.through(json_missing_columns.build)
    return call()
