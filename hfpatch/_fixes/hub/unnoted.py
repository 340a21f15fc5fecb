"""What a call can mean in a cache that has no note of it, such as one that stock has made."""

from __future__ import annotations

import glob
import os
import re
import urllib.parse
from typing import Any, Mapping

from datasets import naming

from hfpatch._fixes.hub import entries
from hfpatch._fixes.hub.entries import Entry
from hfpatch._paths import Path

_DIGEST = re.compile(r"-[0-9a-f]{16}$")


def own_folder(dataset: str) -> str:
    owner, _, name = dataset.rpartition("/")
    return (
        f"{owner}___{naming.camelcase_to_snakecase(name)}" if owner else naming.camelcase_to_snakecase(name)
    )


def cached(cache: str, dataset: str) -> list[Entry]:
    """From 2.14 a dataset has a folder of its own. Before, it is a config of its file type's loader."""
    config = glob.escape(dataset.replace("/", "--"))
    patterns = [f"{glob.escape(own_folder(dataset))}/*/*/*", f"*/{config}-{'[0-9a-f]' * 16}/*/*"]
    paths = (
        path for pattern in patterns for path in sorted(glob.glob(os.path.join(glob.escape(cache), pattern)))
    )
    folders = (
        Path(os.path.relpath(path, cache)).as_posix() for path in paths if ".incomplete" not in path[-11:]
    )
    return list(filter(None, (entries.built(cache, folder) for folder in folders)))


def can_mean(call: Mapping[str, Any], entry: Entry, has_plain_names: bool) -> bool:
    """With `has_plain_names`, a folder's name shows whether it was built with more than a config's name."""
    config = entry.folder.split("/")[1]
    sources = entry.info.get("download_checksums")
    if call.keys() - {"path", "name", "revision", "data_files"}:
        return False
    if "name" in call and call["name"] not in (config, _DIGEST.sub("", config)):
        return False
    if "revision" in call and not _is_at(str(call["revision"]), entry):
        return False
    is_plain = config == entry.info.get("config_name")
    if "data_files" in call:
        return (
            not (has_plain_names and is_plain)
            and isinstance(sources, dict)
            and _has_files(call["data_files"], entry, list(sources))
        )
    return not has_plain_names or is_plain


def _is_at(revision: str, entry: Entry) -> bool:
    """The cache knows commits, and no names of branches."""
    known = f"{entry.folder} {entry.info.get('download_checksums')}"
    return re.fullmatch("[0-9a-f]{40}", revision) is not None and revision in known


def _has_files(given: Any, entry: Entry, sources: list[str]) -> bool:
    """Only plain names can be compared. A pattern may match more files than the entry was built from."""
    by_split = given if isinstance(given, Mapping) else {"train": given}
    names = [name for each in by_split.values() for name in ([each] if isinstance(each, str) else each)]
    paths = [
        re.sub(r".*?(@|/resolve/)[^/]+/", "", urllib.parse.unquote(source), count=1) for source in sources
    ]
    is_unambiguous = len(by_split) == 1 or len(names) == len(by_split)
    return (
        is_unambiguous and paths == names and list(entry.info.get("splits") or ()) == list(map(str, by_split))
    )


def advice(found: list[Entry]) -> str:
    listed = ", ".join(entry.folder for entry in found[:10]) + (", …" if found[10:] else "")
    return (
        f"hfpatch: the cache has {listed or 'nothing of this dataset'}, and no note of what this call means. "
        "Make the same call once online, with hfpatch, on this cache and with this release of datasets."
    )
