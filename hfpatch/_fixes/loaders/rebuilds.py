"""Keeps a load from being served a build that stock has got wrong.

A correction of a loader gives a test, which looks at the builder's inputs and at stock's folder. If it
finds the fault, the build gets another config id, and with it another folder and fingerprint.
"""

from __future__ import annotations

import copy
import hashlib
import json
import os
import weakref
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Callable, ContextManager, NamedTuple, Optional

from hfpatch import _decisions, _filenames
from hfpatch._engine.call import Call, setting
from hfpatch._faults import or_stock, raise_if_from_signal_handler, suppress
from hfpatch._log import warn_once
from hfpatch._paths import Path
from hfpatch._stock import Builder, data_files, is_of_script, reuses_build


class Fault(NamedTuple):
    key: str  # Builds with equal keys have equal rows. It names folders, so it must not change.
    change: str = ""  # how the rows differ, for the warning; empty where stock has no rows to differ from
    subject: str = ""  # the file or the column
    is_staleness: bool = False  # A new build of stock's would not have this fault.
    is_shown: bool = True  # Otherwise its key only tells apart the builds that another fault has renamed.
    is_certain: bool = True  # A look may be unable to tell.


@dataclass
class Build:
    folder: str | None
    is_renamed: bool
    extracts_anew: bool
    said: set[tuple[str, str]] = field(default_factory=set)


building: ContextVar[Build | None] = ContextVar("building", default=None)  # Forked workers inherit it.

Test = Callable[[Any, str], Optional[Fault]]  # takes the builder, and stock's folder for it

_WHAT = "it did not use a build that stock gets wrong"
# Attributes of a builder that has been given another config id
_STOCKS = "_hfpatch_stocks"  # stock's config id, legacy folder and folder
_FAULTS = "_hfpatch_faults"

_tests: dict[str, Test] = {}
_looks: dict[str, Test] = {}
_first_features: weakref.WeakKeyDictionary[Builder, object] = weakref.WeakKeyDictionary()


def finds_wrong_builds(test: Test) -> Test:
    """Marks the test of a fix. Its file is imported only on the releases that have its fault."""
    _tests[test.__module__] = test
    return test


def foresees_wrong_builds(look: Test) -> Test:
    """Marks what an observed job runs in the place of a test that writes, fetches or quotes a value."""
    _looks[look.__module__] = look
    return look


def is_renamed(builder: object) -> bool:
    return _STOCKS in vars(builder)


def prepare(call: Call) -> object:
    """The warnings come from here, since a builder that only streams uses no build."""
    builder = call.args[0]
    builds_anew = not reuses_build(call.get("download_mode"))
    if builds_anew and is_renamed(builder) and all(fault.is_staleness for fault in _faults(builder)):
        _take_stocks_name(builder)
    try:
        result = call()
    except Exception as error:
        raise_if_from_signal_handler(error)
        if not is_renamed(builder) or call.get("output_dir") or not _go_back(builder, error):
            raise
        return call()
    for fault in _faults(builder):
        if fault.change:
            cause = _decisions.corrected(
                "right-rows", _WHAT, "load", fault.change, _decisions.NEW_NAME, fault.subject
            )
            _decisions.mark(builder._cache_dir, cause)
    with suppress(OSError, ValueError, TypeError):
        for line in Path(_said_in(builder._cache_dir)).read_text().splitlines():
            _say(*json.loads(line))
    return result


def _faults(builder: object) -> list[Fault]:
    return [Fault(*each) for each in vars(builder).get(_FAULTS, ())]


def _take_stocks_name(builder: Builder) -> None:
    builder.config_id, builder._legacy_relative_data_dir, builder._cache_dir = vars(builder).pop(_STOCKS)
    del vars(builder)[_FAULTS]
    with suppress(OSError, ValueError):  # Stock did this on finding that build, which may have gone since.
        builder.info = type(builder.info).from_directory(builder._cache_dir)


def _go_back(builder: Builder, error: Exception) -> bool:
    """Turn to stock's build, if there is one. A correction must not fail a load that works on stock."""
    folder = vars(builder)[_STOCKS][2]
    if not Path(folder, "dataset_info.json").is_file():
        return False
    _take_stocks_name(builder)
    cause = type(error.__cause__ or error).__name__
    warn_once(f"{folder} holds wrong or stale rows. It is used, since a new build fails with {cause}.")
    return True


def build(call: Call) -> ContextManager[None]:
    builder = call.args[0]
    manager = call.kwargs.get("dl_manager") or call.args[1]
    if is_renamed(builder):
        builder.info.splits = None  # The counts in a card are those of stock's build.
    current = None
    with or_stock("follow a build"):
        options = getattr(manager, "download_config", None) or manager._download_config
        current = Build(_folder_of(builder), is_renamed(builder), options.force_extract)
    return setting(building, current)


def _folder_of(builder: Builder) -> str | None:
    """The folder that the builder is writing to now, or None if that is outside the cache."""
    folder = str(getattr(builder, "_output_dir", None) or builder._cache_dir)
    return folder if folder.startswith(str(builder._cache_dir_root)) and "://" not in folder else None


def say_as_it_is_read(fault: Fault) -> None:
    """Warn of a fault that shows only as the files are read.

    The warning is kept with the build, for later loads to repeat.
    """
    current = building.get()
    key = fault.key
    change = fault.change
    subject = fault.subject
    if current is not None and current.is_renamed:  # `prepare` says that its rows differ.
        return
    if current is not None and current.folder is not None and (key, subject) not in current.said:
        current.said.add((key, subject))
        with suppress(OSError), open(_said_in(current.folder), "a") as file:
            file.write(json.dumps([key, change, subject]) + "\n")
    _say(key, change, subject)


def _say(key: str, change: str, subject: str) -> None:
    again = "Its fingerprint is stock's, so nothing is computed again for it."
    _decisions.corrected("right-rows", f"it corrected {key}", "load", change, again, subject)


def _said_in(folder: str) -> str:
    return _filenames.sources(os.path.join(folder, "corrected"))


def source(builder: Builder) -> str:
    """The builder's files, in words for a message."""
    first, *others = data_files(builder)
    return first.partition("?")[0] + (f" and {len(others)} more" if others else "")


def column(builder: Builder, name: str) -> str:
    return f"the column {name!r} of {source(builder)}"


def has_only_local_files(builder: Builder) -> bool:
    """False for a builder that has no files at all."""
    return 0 < len(local_files(builder)) == len(data_files(builder))


def is_of(builder: object, loader: str) -> bool:
    wanted = f"datasets.packaged_modules.{loader}"
    return any(kind.__module__.startswith(wanted) for kind in type(builder).__mro__)


def local_files(builder: Builder) -> list[str]:
    return [file for file in data_files(builder) if "://" not in file]


def _can_be_tested(builder: Builder) -> bool:
    """A script reads its files in its own way. A builder of the cache has none, and no say in its name."""
    return not is_of_script(builder) and bool(getattr(builder.config, "data_files", None))


def name_folder(call: Call) -> object:
    builder = call.args[0]
    # From 2.16 stock asks twice, and each time the question is about its own name.
    builder.config_id = vars(builder).pop(_STOCKS, [builder.config_id])[0]
    vars(builder).pop(_FAULTS, None)
    folder = call()
    faults = []
    with or_stock("look for a wrong build"):
        if _can_be_tested(builder):
            faults = [fault for _, test in sorted(_tests.items()) if (fault := test(builder, folder))]
    if not any(fault.is_shown for fault in faults):
        return folder
    config_id = builder.config_id
    legacy = getattr(builder, "_legacy_relative_data_dir", None)
    digest = hashlib.sha256(repr((config_id, [fault.key for fault in faults])).encode()).hexdigest()
    builder.config_id = f"{builder.config.name}-{digest[:16]}"
    builder._legacy_relative_data_dir = None  # From 2.16, a folder that stock takes whatever the id is
    corrected = call()
    if (
        os.path.isdir(folder)
        and not os.path.isdir(corrected)
        and not os.access(builder._cache_dir_root, os.W_OK)
    ):
        builder.config_id = config_id
        builder._legacy_relative_data_dir = legacy
        warn_once(f"{folder} may hold wrong or stale rows. It is used, since it is in a read-only cache.")
        return folder
    setattr(builder, _STOCKS, (config_id, legacy, folder))
    setattr(builder, _FAULTS, [tuple(fault) for fault in faults if fault.is_shown])  # plain, for a worker
    _decisions.fired("right-rows", _WHAT)
    return corrected


def note_features(call: Call) -> None:
    """The tests are written for a builder that has not yet taken its features from stock's build."""
    if _can_be_tested(builder := call.args[0]):
        _first_features.setdefault(builder, builder.info.features)


def look(call: Call) -> None:
    """Stock's build exists now, as it will when hfpatch is turned on."""
    builder = call.args[0]
    if not _can_be_tested(builder) or call.get("output_dir"):
        return
    twin = object.__new__(type(builder))
    vars(twin).update(vars(builder), info=copy.copy(builder.info))
    twin.info.features = _first_features.get(builder)
    for _, test in sorted({**_tests, **_looks}.items()):
        if (fault := test(twin, builder._cache_dir)) and fault.change:
            cause = _decisions.foresee("right-rows", "load", fault.change, fault.subject, fault.is_certain)
            _decisions.mark(builder._cache_dir, cause)


def foresee_as_it_is_read(change: str, subject: str) -> None:
    """A fault that no test finds is corrected in a new build or a stream, and stays in stock's build."""
    _decisions.foresee("right-rows", "load", change, subject, is_certain=False)
