"""readonly-data: transforms of a dataset in a read-only folder are cached in the user's own cache.

Stock writes beside the data, and fails with `PermissionError`. A finished cache that lies there is still
used. The other place depends only on the data's real path, so ranks share it.
"""

from __future__ import annotations

import glob
import os
import sys
import traceback
from typing import Any

from datasets import config

from hfpatch import _filenames
from hfpatch._engine.patch import Call, Hook, Release


def _is_cached(path: str, options: dict[str, Any], release: Release) -> bool:
    """Whether stock will find all that it wants at `path`."""
    stem, shards = path[: -len(".arrow")], options.get("num_proc") or 1
    if options.get("load_from_cache_file") is False:
        return False
    if release >= (4,):  # Any number of shards will do.
        counts = {
            len(glob.glob(glob.escape(stem) + "*" + name[-15:]))
            for name in glob.glob(glob.escape(stem) + "_*")
        }
    else:
        counts = {shards} - {1}
    template = stem + options.get("suffix_template", "") + ".arrow"
    whole = (all(os.path.exists(template.format(rank=r, num_proc=n)) for r in range(n)) for n in counts)
    return (os.path.exists(path) and (shards == 1 or release >= (4,))) or any(whole)


def _cache_path(call: Call, release: Release) -> Any:
    path = call()
    folder, name = os.path.split(path)
    if os.access(folder or ".", os.W_OK, effective_ids=True) or not os.path.isdir(folder or "."):
        return path
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    transform = next((frame for frame in frames if "load_from_cache_file" in frame.f_code.co_varnames), None)
    if transform is None or _is_cached(path, transform.f_locals, release):
        return path
    own = _filenames.own_cache(str(config.HF_DATASETS_CACHE), os.path.realpath(folder))
    if not transform.f_locals.get("keep_in_memory"):
        os.makedirs(own, exist_ok=True)
    return os.path.join(own, name)


CHANGES = {
    "datasets": lambda release: [
        Hook(
            "datasets.arrow_dataset",
            "Dataset._get_cache_file_path",
            lambda call: _cache_path(call, release),
            layer=1,
        )
    ]
}
