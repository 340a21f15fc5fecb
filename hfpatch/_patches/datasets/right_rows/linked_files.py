"""From 2.14 to 3.2 a pattern silently passes over the local files that are symbolic links.

That is so with fsspec 2023.10 or later, which lists a link as neither a file nor a folder.
The files name the cache, so a build that lacks some is not found again.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from hfpatch import _decisions
from hfpatch._engine.patch import Call, Change, Hook, Release, Shared
from hfpatch._faults import suppress
from hfpatch._log import warn_once

_STRAYS_SKIPPED = "symbolic links are skipped unless all the files beside them have their ending."


class _Link(str):
    """A path that stock passes over."""


# By folder, the guessed patterns that are to find no links. Stock hashes them, so they can bear no mark.
_stock_patterns: dict[str, set[str]] = {}


class _Following:
    """The local disk, as `datasets.data_files` sees it. The real one is shared, so it stays as it is."""

    def __init__(self, filesystem: Any) -> None:
        self._filesystem = filesystem

    def __getattr__(self, name: str) -> object:
        return getattr(self._filesystem, name)

    def glob(self, pattern: str, **options: object) -> object:
        found = self._filesystem.glob(pattern, **options)
        return _followed(found) if options.get("detail") else found


def find_filesystem(call: Call) -> object:
    filesystem, *rest = call()
    is_local = filesystem.protocol in ("file", ("file", "local"))
    return (_Following(filesystem) if is_local else filesystem, *rest)


def _followed(found: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    return dict(
        (_Link(path), {**info, "type": "file"})
        if info["type"] != "file" and info.get("islink") and os.path.isfile(path)
        else (path, info)
        for path, info in found.items()
    )


def _guess_splits(call: Call) -> object:
    """Links may add splits. But a `test.jsonl` must not take away the `train` made of the other files."""
    resolve = call.get("pattern_resolver")
    folder = os.path.realpath(resolve.keywords["base_path"])
    _stock_patterns.pop(folder, None)  # The last guess would hide links from this one.
    met: list[str] = []

    def as_stock(pattern: str) -> list[str]:
        files = resolve(pattern)
        met.extend(files)
        return _without_links(files)

    call.set("pattern_resolver", as_stock)
    try:
        stock = call()
    except FileNotFoundError:
        if not _has_links(met):
            raise
        stock = {}
    if not _has_links(met):
        return stock
    call.set("pattern_resolver", resolve)
    if all(os.path.basename(file).startswith("LICENSE") for file in _without_links(met)):
        return call()
    with suppress(ValueError):  # A link has a name that no split may have.
        if not _strays(met) and stock.items() <= (ours := call()).items():
            return ours
    warn_once("a folder's symbolic links are skipped, as they would change its splits. Pass `data_files`.")
    _stock_patterns[folder] = {pattern for patterns in stock.values() for pattern in patterns}
    return stock


def _resolve(call: Call) -> object:
    from datasets.data_files import METADATA_PATTERNS

    if not _has_links(files := call()):
        return files
    if call.get("pattern") in METADATA_PATTERNS:  # Stock lists these apart, then adds them to every split.
        call.set("pattern", "**")
        if _strays(call()).intersection(files):
            warn_once(_STRAYS_SKIPPED)
            return _without_links(files)
        return _without_doubles(files)
    patterns = _stock_patterns.get(os.path.realpath(call.get("base_path") or "."), ())
    return _without_links(files) if call.get("pattern") in patterns else _without_doubles(files)


def _without_links(files: list[str]) -> list[str]:
    return [file for file in files if not isinstance(file, _Link)]


def _settle(call: Call) -> object:
    """Stock has the last list of a split's files here, and goes on to use that very list."""
    files = call.get("data_files")
    if _has_links(files):
        if strays := _strays(kept := _without_doubles(files)):
            warn_once(_STRAYS_SKIPPED)
        if _has_links(kept := [file for file in kept if file not in strays]):
            _decisions.fired("right-rows", "it found a data file that is a link")
        files[:] = map(str, kept)
    return call()


def _has_links(files: list[str]) -> bool:
    return any(isinstance(file, _Link) for file in files)


def _strays(files: list[str]) -> set[str]:
    """A link is read only if all of stock's files have its ending. Then it cannot change the loader."""
    links = {file for file in files if isinstance(file, _Link)}
    data = [file for file in _without_links(files) if not os.path.basename(file).startswith("LICENSE")]
    endings = set(map(_endings, data))
    return {link for link in links if endings and endings != {_endings(link)}}


def _endings(file: str) -> tuple[str, ...]:
    """The last one, and any earlier one that names a format, as in `rows.csv.gz`."""
    from datasets.packaged_modules import _EXTENSION_TO_MODULE as known

    endings = Path(file.lower()).suffixes
    return (*(ending for ending in endings[:-1] if ending in known), *endings[-1:])


def _without_doubles(files: list[str]) -> list[str]:
    if not _has_links(files):
        return files
    read = {_identity(file, follow=not isinstance(file, _Link)) for file in files} - {None}
    return [file for file in files if not (isinstance(file, _Link) and _doubles(file, read))]


def _doubles(link: str, read: set[object]) -> bool:
    """As `latest.jsonl` does. Two links to one file elsewhere are equal shards in a store, and both count."""
    with suppress(OSError):
        step = os.path.join(os.path.dirname(link), os.readlink(link))
        return _identity(link, follow=True) in read or _identity(step, follow=False) in read
    return True


def _identity(path: str, follow: bool) -> object:
    with suppress(OSError):
        stat = os.stat(path, follow_symlinks=follow)
        return stat.st_dev, stat.st_ino
    return None


def changes(release: Release) -> list[Change]:
    return [
        Shared("hfpatch._patches.datasets.loader_owners", "filesystem_hooks"),
        Hook("datasets.data_files", "_get_data_files_patterns", _guess_splits, ("pattern_resolver",)),
        Hook("datasets.data_files", "resolve_pattern", _resolve, ("pattern", "base_path")),
        Hook("datasets.data_files", "_get_origin_metadata", _settle, ("data_files",)),
    ]
