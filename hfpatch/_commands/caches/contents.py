"""What the files of a cache are: whose data, or the result of a transform, and when they were last used."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from hfpatch import _filenames

_INFO, _STATE = "dataset_info.json", "state.json"
_CLUES = ("download_checksums", "features")
# Stock's own names. A builder's files end with a split's name, and a name that the job chose proves nothing.
_RESULT = re.compile(r"cache-([0-9a-f]{16})(?:_\d+_of_(\d+))?\.arrow")


class Folder:
    """One that has a dataset's files, or the results of transforms."""

    def __init__(self, path: str, root: str) -> None:
        self.path = path
        self._root = root
        self._info = _read(os.path.join(path, _INFO))
        self._state = _read(os.path.join(path, _STATE))

    def is_dataset(self) -> bool:
        return self._info is not None

    def result_of(self, name: str) -> str | None:
        """What the parts of one result have in common, or None if `name` may be a dataset's own data."""
        found = _RESULT.fullmatch(name)
        # Stock writes beside a dataset, and readonly-data in a folder of its own. Elsewhere it is a copy.
        is_ours = os.path.basename(os.path.dirname(self.path)) == _filenames.READ_ONLY_DATA
        if found is None or not (self.is_dataset() or is_ours):
            return None
        if self._state == {} or name in json.dumps(self._state):
            return None  # Old releases could save a dataset under the name of its cache file.
        return f"{found[1]} {found[2]}"

    def name(self) -> str:
        """What a person would call the dataset: its id on the Hub, its files, or where it was saved."""
        place, info = os.path.relpath(self.path, self._root), self._info or {}
        if self._state is not None or not info:
            return self.path if place == os.curdir else place
        builder, config = str(info.get("builder_name")), str(info.get("config_name") or "default")
        title = next((part for part in place.split(os.sep) if "___" in part), None)
        title = (title or str(info.get("dataset_name") or builder)).replace("___", "/")
        if title != builder or "/" in title:
            return title if config.startswith("default") else f"{title} ({config})"
        sources, columns = (list(each) if isinstance(each := info.get(key), dict) else [] for key in _CLUES)
        if sources:
            more = f" and {len(sources) - 1} more" if sources[1:] else ""
            return f"{title}: {re.sub(r'[?#].*|(?<=://)[^/]*@', '', sources[0])}{more}"
        return f"{title}, with the columns {', '.join(columns[:4])}" if columns else title


def _read(path: str) -> dict[str, Any] | None:
    """None if there is no such file, and empty if it cannot be understood."""
    if not os.path.lexists(path):
        return None
    with suppress(OSError, ValueError, RecursionError):
        if os.path.isfile(path) and isinstance(found := json.loads(Path(path).read_bytes()), dict):
            return found
    return {}
