"""Keeps a load from being served a build that stock has got wrong.

A correction of a loader gives a test, which looks at the builder's inputs and at stock's folder. If it
finds the fault, the build gets another config id, and with it another folder and fingerprint.
"""

from __future__ import annotations

import hashlib
import os
from typing import Any, Callable, Iterator, NamedTuple, Optional

from hfpatch import _decisions
from hfpatch._engine.patch import Call, Change, Hook
from hfpatch._faults import or_stock
from hfpatch._log import warn_once
from hfpatch._patches.datasets import BUILDS


class Fault(NamedTuple):
    key: str  # Builds with equal keys have equal rows. It names folders, so it must not change.
    change: str = ""  # how the rows differ, for the warning; empty where stock has no rows to differ from
    subject: str = ""  # the file or the column


Test = Callable[[Any, str], Optional[Fault]]  # takes the builder, and stock's folder for it

_WHAT = "it did not use a build that stock gets wrong"
# Attributes of a builder that has been given another config id
_STOCK_ID, _FAULTS = "_stock_config_id", "_hfpatch_faults"

_tests: dict[str, Test] = {}


def when(test: Test) -> list[Change]:
    _tests[test.__module__] = test
    return [Hook("datasets.builder", "DatasetBuilder._build_cache_dir", _name_folder), BUILDS]


def is_renamed(builder: object) -> bool:
    return _STOCK_ID in vars(builder)


def prepare(call: Call) -> object:
    """A builder that only streams is not told of a build."""
    for _, change, subject in vars(call.args[0]).get(_FAULTS, ()):
        if change:
            _decisions.corrected("right-rows", _WHAT, "load", change, _decisions.NEW_NAME, subject)
    return call()


def say_of_new_build(builder: Any, key: str, change: str, subject: str) -> None:
    """For a fault that shows as the files are read, unless `prepare` has said so already."""
    if not any(fault[0] == key for fault in vars(builder).get(_FAULTS, ())):
        again = "No other step is computed again. A build that was made without hfpatch would still be used."
        _decisions.corrected("right-rows", f"it corrected {key}", "load", change, again, subject)


def source(builder: Any) -> str:
    """Its files, in words."""
    first, *others = [str(file) for files in builder.config.data_files.values() for file in files]
    return first.partition("?")[0] + (f" and {len(others)} more" if others else "")


def is_of(builder: object, loader: str) -> bool:
    wanted = f"datasets.packaged_modules.{loader}"
    return any(kind.__module__.startswith(wanted) for kind in type(builder).__mro__)


def local_files(builder: Any) -> Iterator[str]:
    for files in (builder.config.data_files or {}).values():
        yield from (file for file in map(str, files) if "://" not in file)


def _name_folder(call: Call) -> object:
    builder = call.args[0]
    # From 2.16 stock asks twice, and each time the question is about its own name.
    builder.config_id = vars(builder).pop(_STOCK_ID, builder.config_id)
    vars(builder).pop(_FAULTS, None)
    folder, faults = call(), []
    with or_stock("look for a wrong build"):
        # A script reads its files in its own way. A builder of the cache has none, and no say in its name.
        if type(builder).__module__.startswith("datasets.") and getattr(builder.config, "data_files", None):
            faults = [fault for _, test in sorted(_tests.items()) if (fault := test(builder, folder))]
    if not faults:
        return folder
    config_id, legacy = builder.config_id, getattr(builder, "_legacy_relative_data_dir", None)
    digest = hashlib.sha256(repr((config_id, [fault.key for fault in faults])).encode()).hexdigest()
    builder.config_id = f"{builder.config.name}-{digest[:16]}"
    builder._legacy_relative_data_dir = None  # From 2.16, a folder that stock takes whatever the id is
    corrected = call()
    if (
        os.path.isdir(folder)
        and not os.path.isdir(corrected)
        and not os.access(builder._cache_dir_root, os.W_OK)
    ):
        builder.config_id, builder._legacy_relative_data_dir = config_id, legacy
        warn_once(f"{folder} may hold wrong or stale rows. It is used, since it is in a read-only cache.")
        return folder
    setattr(builder, _STOCK_ID, config_id)
    setattr(builder, _FAULTS, list(map(tuple, faults)))  # A builder is pickled for its workers.
    _decisions.fired("right-rows", _WHAT)
    return corrected
