"""cache-lock: processes that ask for the same cached transform compute it once, together.

Stock checks whether the cache file exists, writes a temporary file and moves it into place, with
no lock. Every rank does the work and replaces the others' file, and a file that was cut short is
taken for whole. Those three steps go through a `CacheFile` here, which leases the file.
"""

from __future__ import annotations

from hfpatch._engine.patch import Change, Release
from hfpatch._patches.datasets import MAP, POOLS, SAVES, SHARDS, SORTS, SPLIT_SAVES
from hfpatch._patches.datasets.caches import transforms


def _changes(release: Release) -> list[Change]:
    return [
        MAP,
        POOLS,
        SHARDS,
        SAVES,
        SORTS,
        SPLIT_SAVES,
        *transforms.reordering_hooks(),
        *transforms.map_hooks(release),
    ]


CHANGES = {"datasets": _changes}
