"""readonly-data: transforms of a dataset in a read-only folder are cached in the user's own cache.

Stock writes beside the data, and fails with `PermissionError`. A finished cache that lies there is still
used. The other place depends only on the data's real path and its files' sizes and times. So ranks share
it, and new rows at that path get a new one, as they do when a writable folder is replaced.
"""

from __future__ import annotations

import errno
import glob
import os
import re
import sys
import tempfile
import traceback
from contextlib import suppress
from typing import Any

from datasets import config

from hfpatch import _decisions, _filenames
from hfpatch._caches import mapped_files
from hfpatch._engine import gates
from hfpatch._engine.call import Call
from hfpatch._engine.gates import Release


def _own_folder(cache: str, path: str, data: list[os.stat_result]) -> str:
    folder, name = os.path.split(path)
    unversioned = _filenames.own_cache(cache, os.path.realpath(folder))  # as hfpatch 0.2.0 named it
    earlier = glob.glob(glob.escape(os.path.join(unversioned, os.path.splitext(name)[0])) + "*")
    if earlier and min(map(os.path.getmtime, earlier)) > max(status.st_ctime for status in data):
        return unversioned
    versions = [(status.st_size, status.st_mtime_ns) for status in data]
    return _filenames.own_cache(cache, f"{os.path.realpath(folder)} {versions}")


def _is_cached(path: str, options: dict[str, Any], release: Release) -> bool:
    """Whether stock will find all that it wants at `path`."""
    stem = path[: -len(".arrow")]
    shards = options.get("num_proc") or 1
    if options.get("load_from_cache_file") is False:
        return False
    if release >= (4,):  # Any number of shards will do.
        counts = {
            int(n)
            for name in glob.glob(glob.escape(stem) + "*")
            for n in re.findall(r"(\d+)\.arrow$", name[len(stem) :])
        }
    else:
        counts = {shards} - {1}
    template = stem + options.get("suffix_template", "") + ".arrow"
    whole = (all(os.path.exists(template.format(rank=r, num_proc=n)) for r in range(n)) for n in counts - {0})
    return (os.path.exists(path) and (shards == 1 or release >= (4,))) or any(whole)


def _is_read_only(folder: str) -> bool:
    if not os.access(folder, os.W_OK):  # A network filesystem may yet allow it.
        try:
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            return error.errno in (errno.EACCES, errno.EPERM, errno.EROFS)
    return False


def cache_path(call: Call) -> object:
    path = call()
    folder, name = os.path.split(path)
    if not _is_read_only(folder or "."):
        return path
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    transform = next((frame for frame in frames if "load_from_cache_file" in frame.f_code.co_varnames), None)
    if transform is None or _is_cached(path, transform.f_locals, gates.loaded("datasets")):
        return path
    names = [os.fspath(file["filename"]) for file in call.args[0].cache_files]
    for cache in (config.HF_DATASETS_CACHE, config.DEFAULT_HF_DATASETS_CACHE):  # The first may hold the data.
        with suppress(OSError):
            data = [
                mapped_files.last.get(file) or os.stat(file)
                for file in names
                if os.path.dirname(file) == folder
            ]
            own = _own_folder(os.path.expanduser(cache), path, data or [os.stat(folder)])
            if not transform.f_locals.get("keep_in_memory"):
                os.makedirs(own, exist_ok=True)
            _decisions.fired("readonly-data", "it used the user's own cache")
            return os.path.join(own, name)
    return path
