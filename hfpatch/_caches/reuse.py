"""The part of stable-fingerprint that finds the result of a proven `map` under its key, and files it there.

Each shard has an entry beside the cache files. A call that misses under stock's name gets the entry's file
under that name too, by a hard link or else as a copy.
"""

from __future__ import annotations

import collections
import hashlib
import json
import os
import shutil
import stat
import sys
from typing import Any, Mapping

from hfpatch import _filenames
from hfpatch._caches import mapped_files
from hfpatch._engine import gates
from hfpatch._engine.call import Call
from hfpatch._faults import or_stock, suppress
from hfpatch._host import mounts, processes
from hfpatch._sharing.leases import arrow_stream, entries, files
from hfpatch._sharing.proofs import tokenizers

_METADATA = b"huggingface"  # the key of a file's schema that has its features and its fingerprint

_settings_made: collections.Counter[int] = collections.Counter()  # by the id of a fast tokenizer


def note_settings(call: Call) -> object:
    """Count the times that a tokenizer sets its truncation and padding. Its state does not show them."""
    _settings_made[id(call.args[0])] += 1
    return call()


class Reuse:
    """Finds and files the results of one call.

    A worker gets a copy without the tokenizers, since the worker's own tokenizers are thrown away.
    """

    def __init__(self, key: str, folders: list[str], fingerprint: str, held: list[Any]) -> None:
        """`folders` are the folder of the cache files and the input's, which differ if the input is
        read-only.

        `fingerprint` is the input's, and `held` lists the function's tokenizers.
        """
        self.fetched: set[str] = set()
        self._key = key
        self._folders = list(dict.fromkeys(folders))
        self._fingerprint = fingerprint
        self._held = [(each, tokenizers.leftovers(each), _settings_made[id(each)]) for each in held]

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_held": []}

    def target(self, shard: Mapping[str, Any] | None = None) -> str:
        """The path that is leased for `shard` in the place of stock's file name.

        Without a shard, the path that names the whole call.
        """
        key = self._key
        if shard is not None:
            rows = len(shard["shard"] if "shard" in shard else shard["self"])
            place = f"{key} {shard.get('rank') or 0} {shard.get('offset') or 0} {rows}"
            key = hashlib.sha256(place.encode()).hexdigest()[:32]
        return _filenames.keyed(self._folders[0], key)

    def fetch(self, target: str, path: str) -> bool:
        """Return whether the shard's result is now at `path`, where stock looks for it."""
        if path in self.fetched:
            return True
        for folder in self._folders:
            beside = os.path.join(folder, os.path.basename(target))
            mounts.look_up_again(_filenames.entry(beside))
            with suppress(OSError):  # The file has just gone, or stock could not write here either.
                if (
                    (entry := entries.read(beside)) is not None
                    and self._fits(entry)
                    and self._place(entry, path)
                ):
                    self.fetched.add(path)
                    files.note_use(entry.path)  # for `hfpatch prune`
                    with or_stock("leave in a tokenizer what its calls would have"):
                        for (tokenizer, *_), left in zip(self._held, entry.notes or ()):
                            tokenizers.restore(tokenizer, left)
                    break
        return path in self.fetched

    def _fits(self, entry: entries.Entry) -> bool:
        """Whether the entry's notes on the tokenizers' warnings hold for this call too.

        A tokenizer gives each warning once. A run whose tokenizer had given one already cannot tell whether
        its own rows cause that warning, so its entry serves only calls whose tokenizer has given it too.
        """
        notes = entry.notes if isinstance(entry.notes, list) else []
        return all(
            set(left.get("had", ())) <= before["warnings"].keys()
            for (_, before, _), left in zip(self._held, notes)
            if isinstance(left, dict)
        )

    def _place(self, entry: entries.Entry, path: str) -> bool:
        if files.version(path) == entry.version:
            return True
        pyarrow = sys.modules["pyarrow"]
        with open(entry.path, "rb") as source:
            if files.version_of(status := os.fstat(source.fileno())) != entry.version:
                return False
            schema = pyarrow.ipc.read_schema(pyarrow.py_buffer(arrow_stream.read_schema(source)))
            described = json.loads(schema.metadata[_METADATA])
            # Before 2.10 a hit takes its fingerprint from the file. Later it does if that is the input's.
            stored = described.get("fingerprint", "")
            uses_stored_fingerprint = gates.loaded("datasets") < (2, 10) or self._fingerprint in stored
            our_mode = 0o666 & ~processes.umask()
            is_like_ours = status.st_uid == os.geteuid() and stat.S_IMODE(status.st_mode) == our_mode
            if not uses_stored_fingerprint and is_like_ours and entries.link(entry, path):
                return True
            described["fingerprint"] = os.path.basename(path)[len("cache-") : -len(".arrow")]
            schema = schema.with_metadata({**schema.metadata, _METADATA: json.dumps(described)})
            scratch = _filenames.scratch(path, os.urandom(8).hex())
            try:
                with open(scratch, "xb") as copy:
                    copy.write(schema.serialize())
                    shutil.copyfileobj(source, copy)
                version = files.publish_version(scratch, path)
            finally:
                files.remove(scratch)
        if version is not None:
            mapped_files.originals[tuple(version)] = tuple(entry.version)
        return version is not None

    def note_copy(self, target: str, path: str) -> None:
        """A worker has put the result of the key at `path`."""
        entry = entries.read(target)
        version = files.version(path)
        if entry is not None and version is not None and version != entry.version:
            mapped_files.originals[tuple(version)] = tuple(entry.version)

    def file(self, target: str, path: str, version: list[int]) -> None:
        """Write the entry that leads from the key to `path`. Raises OSError if it cannot be written."""
        notes = []
        for tokenizer, before, settings_made in self._held:
            after = tokenizers.leftovers(tokenizer)
            added = {name: on for name, on in after["warnings"].items() if name not in before["warnings"]}
            warnings = {"warnings": added, "had": list(before["warnings"])}
            notes.append({**after, **warnings} if _settings_made[id(tokenizer)] > settings_made else warnings)
        entries.write(target, entries.Entry(path, version, notes))
