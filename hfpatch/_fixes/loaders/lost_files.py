"""A cached build that has lost an Arrow file, as to a purge of scratch space, gets that file back.

Stock takes the build for whole and fails in every run. The data is built again aside, under a lease, and only
the missing files are put in place. So the caches of transforms stay, and other jobs keep the files they read.
"""

from __future__ import annotations

import copy
import itertools
import os
from typing import Any

import pyarrow
from datasets import naming

from hfpatch import _decisions
from hfpatch._engine import gates, settings
from hfpatch._engine.call import Call
from hfpatch._faults import or_stock, suppress
from hfpatch._log import log
from hfpatch._sharing.leases import build, files
from hfpatch._stock import is_of_script


def as_dataset(call: Call) -> object:
    builder = call.args[0]
    try:
        return call()
    except FileNotFoundError:
        is_back = False
        with or_stock("build the lost files of a dataset again"):
            is_built = os.path.isfile(os.path.join(builder._cache_dir, "dataset_info.json"))
            if is_built and _missing(builder):
                _restore(builder)
            # Another rank may have put the file back meanwhile.
            is_back = is_built and not _missing(builder)
        if not is_back:
            raise
    return call()


def _files(builder: Any, info: Any, folder: str, split: str) -> list[tuple[str, int]]:
    """The path and the number of rows of each file of a split."""
    is_legacy = folder == builder._cache_dir and getattr(builder, "_check_legacy_cache", bool)()
    lengths = info.splits[split].shard_lengths
    name = builder.name if is_legacy else builder.dataset_name
    paths = naming.filenames_for_dataset_split(folder, name, split, "arrow", lengths)
    return list(zip(paths, lengths or [info.splits[split].num_examples]))


def _missing(builder: Any) -> list[str]:
    splits = builder.info.splits or ()
    found = (file for split in splits for file in _files(builder, builder.info, builder._cache_dir, split))
    return [path for path, _ in found if not os.path.exists(path)]


def _has_transforms_of_unknown_rows(builder: Any) -> bool:
    """Whether nothing would show that a split's new rows are those that its cached transforms were made of.

    A build of data files is named by their versions, unless a card lists them in a folder or before 2.16.
    """
    is_of_commit = builder.repo_id and gates.loaded("datasets") >= (2, 16)
    if (
        builder.config.data_files
        and not is_of_script(builder)
        and (is_of_commit or not builder.BUILDER_CONFIGS)
    ):
        return False
    splits = (_files(builder, builder.info, builder._cache_dir, split) for split in builder.info.splits)
    has_lost_a_split = any(not any(os.path.exists(path) for path, _ in each) for each in splits)
    return has_lost_a_split and any(name.startswith("cache-") for name in os.listdir(builder._cache_dir))


def _restore(builder: Any) -> None:
    if _has_transforms_of_unknown_rows(builder):
        raise ValueError(f"the transforms in {builder._cache_dir} may be of other rows. Delete that folder.")
    target = os.path.join(builder._cache_dir, "lost-files")
    with suppress(build.Produced), build.Attempt().exclusive(
        target, lambda: not _missing(builder), settings.current()
    ) as work:
        log.warning("%s has gone from the cache, so its dataset is built again.", _missing(builder)[0])
        work.lease.start_pulse()  # A build runs the job's own code.
        twin: Any = object.__new__(type(builder))
        vars(twin).update(vars(builder), info=copy.deepcopy(builder.info))
        folder = os.path.join(work.staging, "build")
        twin.download_and_prepare(folder, dl_manager=getattr(builder, "dl_manager", None))
        for split in builder.info.splits:
            _restore_split(builder, twin.info, folder, split)
        _decisions.fired("failed-calls", "it built a lost file of a dataset again")


def _restore_split(builder: Any, info: Any, folder: str, split: str) -> None:
    old, new = _files(builder, builder.info, builder._cache_dir, split), _files(builder, info, folder, split)
    rows = pyarrow.concat_tables(_read(path) for path, _ in new)
    starts = itertools.accumulate((length for _, length in old), initial=0)
    parts = {path: rows.slice(start, length) for (path, length), start in zip(old, starts)}
    kept = [path for path in parts if os.path.exists(path)]
    # Rows of another build must not be mixed with those that remain, or with the transforms of the old ones.
    if len(rows) != sum(length for _, length in old) or not all(
        _read(each).equals(parts[each]) for each in kept
    ):
        raise ValueError(f"the source of {builder._cache_dir} has changed. Delete that folder.")
    for path in (path for path in parts if not os.path.exists(path)):
        draft = os.path.join(folder, "draft")
        with pyarrow.ipc.new_stream(draft, rows.schema) as writer:
            writer.write_table(parts[path])
        files.publish_file(draft, path)


def _read(path: str) -> pyarrow.Table:
    return pyarrow.ipc.open_stream(pyarrow.memory_map(path)).read_all()
