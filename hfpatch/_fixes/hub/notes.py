"""Notes, beside the cache, of what each online call resolved to.

docs/formats.md describes the format, which other hfpatch releases also read.
"""

from __future__ import annotations

import glob
import hashlib
import json
import os
import stat
import sys
from typing import Any, Mapping

from hfpatch import _filenames
from hfpatch._faults import suppress
from hfpatch._fixes.hub import note_rights
from hfpatch._paths import PurePath
from hfpatch._sharing.leases import files

FORMAT = 1
BUILDER, DATA, CONFIGS, SPLITS = "builder", "data", "configs", "splits"  # the kinds

# These arguments say how to get the data or where to keep it, and not which data it is.
_INCIDENTAL = (
    "token",
    "use_auth_token",
    "storage_options",
    "trust_remote_code",
    "cache_dir",
    "download_config",
    "download_mode",
    "dynamic_modules_path",
)


def significant(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that decide which data a call means.

    A `revision` of "main" is the default, and is left out.
    """
    given = {
        name: value
        for name, value in arguments.items()
        if name not in _INCIDENTAL and not name.startswith("_")
    }
    if _plain(given.get("revision")) == "main":
        del given["revision"]
    return given


def _plain(value: object) -> object:
    """A form of `value` for JSON, which is equal in two processes only for equal values.

    The order of splits and of columns counts.
    """
    if isinstance(value, Mapping):
        return [[str(name), _plain(each)] for name, each in value.items()]
    if isinstance(value, (list, tuple)):
        return {"items": [_plain(each) for each in value]}
    if isinstance(value, (str, PurePath)):
        return str(value)
    if isinstance(value, (set, frozenset)):
        return {"members": sorted(json.dumps(_plain(each)) for each in value)}
    if (
        value is None
        or isinstance(value, (int, float, bytes))
        or type(value).__module__.startswith("datasets.")
    ):
        return {"repr": repr(value)}
    # A `repr` may be cut short, as a long filter's is. Stock hashes such a value too, to name its folder.
    return {"hash": sys.modules["datasets.fingerprint"].Hasher.hash(value)}


class Notes:
    """The notes of one call, in one cache."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self.cache = cache_of(arguments)
        self._dataset = str(arguments["path"])
        self._folder = _filenames.notes(self.cache, self._dataset)
        self.arguments = significant(arguments)
        self._call = {name: _plain(value) for name, value in self.arguments.items()}
        self._release = sys.modules["datasets"].__version__
        self._key = _key(self._release, self._call)

    def read(self, kind: str) -> dict[str, Any] | None:
        return self._read(_filenames.note(self._folder, self._key, kind))

    def write(self, kind: str, content: Mapping[str, object]) -> None:
        """A cache that cannot be written to has no notes."""
        note = {"version": FORMAT, "release": self._release, **content}
        path = _filenames.note(self._folder, self._key, kind)
        if note == self._read(path):
            return
        with suppress(OSError):
            note_rights.make_folder(self.cache, self._folder)
            files.write_whole(path, json.dumps(note))

    def folders_of_other_calls(self, config: str | None = None) -> set[object]:
        """The folders of this dataset that notes assign to other calls.

        A call counts as this one if it differs only in the release of `datasets`, or in naming the `config`.
        """
        unnamed = {name: value for name, value in self._call.items() if name != "name"}
        alike = [self._call, *([unnamed, {**unnamed, "name": config}] if config else [])]
        folders: dict[bool, set[object]] = {True: set(), False: set()}
        for path in glob.glob(_filenames.note(glob.escape(self._folder), "*", DATA)):
            if (note := self._read(path)) is not None:
                is_alike = any(_key(note.get("release", self._release), call) in path for call in alike)
                folders[is_alike].add(str(note.get("folder")))
        return folders[False] - (folders[True] if config else set())

    def _read(self, path: str) -> dict[str, Any] | None:
        with suppress(OSError, ValueError, RecursionError):
            status = os.lstat(path)
            if stat.S_ISREG(status.st_mode) and note_rights.is_believed(self.cache, self._dataset, status):
                with open(path, "rb") as file:
                    note = json.load(file) if os.path.samestat(status, os.fstat(file.fileno())) else None
                if isinstance(note, dict) and note.get("version") == FORMAT:
                    return note
        return None


def _key(release: object, call: Mapping[str, object]) -> str:
    return hashlib.sha256(json.dumps([release, call], sort_keys=True).encode()).hexdigest()[:32]


def cache_of(arguments: Mapping[str, Any]) -> str:
    return os.path.expanduser(
        str(arguments.get("cache_dir") or sys.modules["datasets.config"].HF_DATASETS_CACHE)
    )
