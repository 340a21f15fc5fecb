"""From 2.14 to 3.2 a pattern silently passes over the local files that are symbolic links.

That is so with fsspec 2023.10 or later, which lists a link as neither a file nor a folder.
Beside other data, a link could change the splits, the labels or the loader, or have other columns, and so
fail a load that works. So links are read only where stock finds no data at all, and are otherwise warned of.

If one link is broken, none is read, so that a load never gives a part of the rows. `Dataset.from_json` gives
the old rows if a link is turned to a new target that has the very same time as the old one.
"""

from __future__ import annotations

import functools
import os
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Callable

from hfpatch import _decisions
from hfpatch._engine.call import Call, setting
from hfpatch._faults import suppress
from hfpatch._fixes.loaders import contents, rebuilds
from hfpatch._log import warn_once
from hfpatch._stock import Builder


@dataclass
class _Search:
    """One try at finding the files of a load."""

    reads_links: bool
    skipped: str | None = None  # the first link that it has passed over


_search: ContextVar[_Search | None] = ContextVar("search", default=None)


class _Disk:
    """The local disk, as `datasets.data_files` sees it. The real one is shared, so it stays as it is."""

    def __init__(self, filesystem: Any, search: _Search) -> None:
        self._filesystem, self._search = filesystem, search

    def __getattr__(self, name: str) -> object:
        return getattr(self._filesystem, name)

    def glob(self, pattern: str, **options: object) -> object:
        found = self._filesystem.glob(pattern, **options)
        if not options.get("detail"):
            return found
        others = (path for path, info in found.items() if info["type"] != "file" and info.get("islink"))
        if self._search.reads_links:
            # A broken link is listed too, so that the search fails and does not give a part of the data.
            links = (path for path in others if os.path.isfile(path) or not os.path.exists(path))
            return {**found, **{link: {**found[link], "type": "file"} for link in links}}
        self._search.skipped = self._search.skipped or next(filter(os.path.isfile, others), None)
        return found


def find_filesystem(call: Call) -> object:
    filesystem, *rest = call()
    if (search := _search.get()) is not None and filesystem.protocol in ("file", ("file", "local")):
        filesystem = _Disk(filesystem, search)
    return (filesystem, *rest)


def _is_empty(splits: object) -> bool:
    """A script's config may hold its files in any other form."""
    return isinstance(splits, dict) and bool(splits) and not any(splits.values())


def _find(call: Call, is_empty: Callable[[Any], bool]) -> object:
    if _search.get() is not None:  # The outermost call decides for the whole load.
        return call()
    stock = _Search(reads_links=False)
    try:
        with setting(_search, stock):
            found = call()
    except (FileNotFoundError, ValueError):  # The second is for a split with no file to tell its format.
        if stock.skipped is not None:
            with suppress(OSError):  # A link is broken, and a job may catch stock's own kind of error.
                return _with_links(call)
        raise
    if stock.skipped is None:
        return found
    if is_empty(found):
        with suppress(Exception):  # A builder with no files can still be asked about its dataset.
            return _with_links(call)
    warn_once(
        f"symbolic links such as {stock.skipped} are skipped by this release of datasets. "
        "To read one, give its name in `data_files`, with no wildcard."
    )
    return found


make_builder = functools.partial(_find, is_empty=lambda builder: _is_empty(builder.config.data_files))
# For `get_dataset_config_names` and its like. Stock raises if it finds no file to pick a loader by.
find_dataset = functools.partial(_find, is_empty=lambda module: False)
resolve = functools.partial(_find, is_empty=_is_empty)  # for `Dataset.from_json` and its like


def _with_links(call: Call) -> object:
    with setting(_search, _Search(reads_links=True)):
        found = call()
    _decisions.fired("right-rows", "it found data files that are links")
    return found


@rebuilds.finds_wrong_builds
def _targets(builder: Builder, folder: str) -> rebuilds.Fault | None:
    """Stock names a build by the paths and times of its links at most, and a new target may be as old."""
    if (search := _search.get()) is None or not search.reads_links:
        return None
    files = sorted(map(os.path.realpath, rebuilds.local_files(builder)))
    return rebuilds.Fault(f"links to {files} {contents.digest({'': files}) if files else ''}")
