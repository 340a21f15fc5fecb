"""The part of stable-fingerprint that finds the result of a proven `map` under its key, and files it there.

Each shard has an entry beside the cache files. A call that misses under stock's name gets the entry's file
under that name too, by a hard link. Where none can be made, it loads the file by its other name.
"""

from __future__ import annotations

import hashlib
import os
from typing import Any, Mapping

from hfpatch import _filenames
from hfpatch._engine import gates
from hfpatch._faults import or_stock
from hfpatch._mechanisms.host import mounts
from hfpatch._mechanisms.leases import entries, files
from hfpatch._mechanisms.proofs import tokenizers


class Reuse:
    """Of one call. A worker gets a copy without the tokenizers, since its own are thrown away."""

    def __init__(self, key: str, folder: str, input_folder: str, held: list[Any]) -> None:
        """The two folders differ if the input's is read-only. `held` has the function's tokenizers."""
        self.sources: dict[str, str] = {}  # by stock's name, the file to load where there is no link
        self._key, self._folders = key, list(dict.fromkeys([folder, input_folder]))
        self._held, self._left_before = held, list(map(tokenizers.leftovers, held))

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_held": [], "_left_before": []}

    def target(self, shard: Mapping[str, Any] | None = None) -> str:
        """What is leased for a shard in the place of stock's name, or else the name of the whole call."""
        key = self._key
        if shard is not None:
            rows = len(shard["shard"] if "shard" in shard else shard["self"])
            place = f"{key} {shard.get('rank') or 0} {shard.get('offset') or 0} {rows}"
            key = hashlib.sha256(place.encode()).hexdigest()[:32]
        return _filenames.keyed(self._folders[0], key)

    def fetch(self, target: str, path: str) -> bool:
        """Return whether the shard that stock looks for at `path` can now be loaded."""
        for folder in self._folders:
            mounts.look_up_again(_filenames.entry(beside := os.path.join(folder, os.path.basename(target))))
            if (entry := entries.read(beside)) is None:
                continue
            # Before 2.10 a cache hit takes its fingerprint from the file, so a link would show on stock.
            may_link = gates.loaded("datasets") >= (2, 10) or entries.version(path) == entry.version
            if not (may_link and entries.link(entry, path)):
                if entries.version(entry.path) != entry.version:
                    continue
                self.sources[path] = entry.path
            files.note_use(entry.path)  # for `hfpatch prune`
            with or_stock("leave in a tokenizer what its calls would have"):
                for tokenizer, left in zip(self._held, entry.notes or ()):
                    tokenizers.restore(tokenizer, left)
            return True
        return False

    def file(self, target: str, path: str, version: list[int]) -> None:
        """Raises OSError if the entry cannot be written."""
        notes = list(map(tokenizers.leftovers, self._held))
        for before, after in zip(self._left_before, notes):
            after["warnings"] = dict(after["warnings"].items() - before["warnings"].items())
        entries.write(target, entries.Entry(path, version, notes))
