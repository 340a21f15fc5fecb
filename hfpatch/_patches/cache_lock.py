"""cache-lock: processes that ask for the same cached transform compute it once, together.

Stock checks whether the cache file exists, writes a temporary file and moves it into place, with
no lock. Every rank does the work and replaces the others' file, and a file that was cut short is
taken for whole. Those three steps go through a `Transform` here, which leases the file.
"""

from __future__ import annotations

from hfpatch._engine.patch import Hook, Patch, Release
from hfpatch._patches import _cache_files, _cache_shards, _datasets, _save_to_disk
from hfpatch._patches._datasets import ARROW, PY_UTILS

_SHARD = ("shard", "cache_file_name", "features", "rank")


def _hooks(release: Release) -> list[Hook]:
    if release < (2, 10):  # `_map_single` looks in the cache itself, as `sort` does.
        mapping = [_cache_files.around("_map_single", "cache_only")]
    else:  # `map` looks, and `_map_single` is a generator that computes a missing shard.
        mapping = [
            _cache_files.around("map"),
            Hook(ARROW, "Dataset._map_single", _cache_shards.one, _SHARD),
            Hook(PY_UTILS, "iflatmap_unordered", _cache_shards.many, ("pool", "func", "kwargs_iterable")),
        ]
    return [
        *mapping,
        *map(_cache_files.around, ("sort", "shuffle", "train_test_split")),
        Hook(ARROW, "Dataset.select", _cache_files.around_select, ("indices_cache_file_name",)),
        Hook(ARROW, "os.path.exists", _cache_files.exists),
        Hook(ARROW, "tempfile.NamedTemporaryFile", _cache_files.temporary_file),
        Hook(ARROW, "shutil.move", _cache_files.move),
        Hook(ARROW, "os.chmod", _cache_files.chmod),
        Hook(ARROW, "hf_tqdm.__init__" if release >= (2, 16) else "logging.tqdm", _cache_files.progress_bar),
        *_save_to_disk.HOOKS,
    ]


PATCH = Patch(
    name="cache-lock",
    cures="races and repeated work in map and the other cached transforms",
    targets=(_datasets.target(_hooks),),
)
