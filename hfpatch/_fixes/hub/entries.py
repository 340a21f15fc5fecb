"""One dataset in the cache, and what a note says of it."""

from __future__ import annotations

import glob
import io
import json
import os
from dataclasses import dataclass
from typing import Any, Mapping

from hfpatch._faults import suppress
from hfpatch._paths import Path
from hfpatch._stock import Builder

INFO = "dataset_info.json"


@dataclass(frozen=True)
class Entry:
    cache: str
    folder: str  # from the cache. Stock makes the fingerprints from it.
    info: Mapping[str, Any]

    @property
    def path(self) -> str:
        return os.path.join(self.cache, self.folder)

    def is_built(self) -> bool:
        return os.path.exists(os.path.join(self.path, INFO))


def built(cache: str, folder: object) -> Entry | None:
    """None unless `folder` lies in the `cache` and has a whole dataset."""
    if not isinstance(folder, str) or os.path.isabs(folder) or os.pardir in folder.split("/"):
        return None
    with suppress(OSError, ValueError):
        info = json.loads(Path(cache, folder, INFO).read_bytes())
        if isinstance(info, dict) and glob.glob(
            os.path.join(glob.escape(os.path.join(cache, folder)), "*.arrow")
        ):
            return Entry(cache, folder, info)
    return None


def from_note(cache: str, note: Mapping[str, Any] | None) -> Entry | None:
    """A note has an `info` of its own only for a dataset that had not been built."""
    if note is None:
        return None
    folder = note.get("folder")
    info = note.get("info")
    is_sound = isinstance(folder, str) and isinstance(info, dict) and os.pardir not in folder
    return built(cache, folder) or (
        Entry(cache, str(folder).lstrip("/"), dict(info or {})) if is_sound else None
    )


def revisions(cache: str, folder: str) -> list[str]:
    """The folders of all built revisions of the same config as `folder`."""
    config = "/".join(folder.split("/")[:2])
    found = Path(cache, config).glob(f"*/*/{INFO}")
    return sorted(path.parent.relative_to(cache).as_posix() for path in found)


def folder_of(builder: Builder) -> str:
    return Path(os.path.relpath(builder._cache_dir, builder._cache_dir_root)).as_posix()


def for_note(builder: Builder) -> dict[str, object]:
    note: dict[str, object] = {"folder": folder_of(builder)}
    if not os.path.exists(os.path.join(builder._cache_dir, INFO)):
        builder.info._dump_info(text := io.BytesIO())
        # The keys of the checksums are addresses, which can have secrets in them.
        note["info"] = {**json.loads(text.getvalue()), "download_checksums": None}
    return note
