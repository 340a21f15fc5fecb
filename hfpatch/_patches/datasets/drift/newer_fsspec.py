"""newer-fsspec: the local disk is local again, and `datasets`' own file patterns match.

fsspec 2023.10 names the local protocol with a tuple, so before 2.14.6 every load is "cached in a
LocalFileSystem". fsspec 2023.12 refuses a ``**`` that is not a whole path component, as in the patterns
that find a folder's splits before 2.18. Only such a pattern is matched here, with ``**`` for any text.
fsspec also closes a zip archive once its filesystem is dropped, while a member is still being streamed.
"""

from __future__ import annotations

import re
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from hfpatch._engine import gates
from hfpatch._engine.patch import Call, Hook, Release

_FILES = "datasets.data_files"
_PARTIAL = re.compile(r"[^/]\*\*|\*\*[^/]")
_TOKEN = re.compile(r"(?<![^/])\*\*/|\*\*|\[[^]]+]|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "."}


class _Globbing:
    """A filesystem, as `datasets.data_files` sees it. The real one is shared, so it stays as it is."""

    def __init__(self, filesystem: Any) -> None:
        self._filesystem = filesystem

    def __getattr__(self, name: str) -> object:
        return getattr(self._filesystem, name)

    def glob(self, pattern: str, detail: bool = False, **options: object) -> object:
        if not _PARTIAL.search(pattern):
            return self._filesystem.glob(pattern, detail=detail, **options)
        pattern = self._filesystem._strip_protocol(pattern)
        expression = re.compile("".join(map(_translate, _TOKEN.findall(pattern))), re.DOTALL)
        found = self._filesystem.find(_root(pattern), withdirs=True, detail=True, **options)
        matches = {path: found[path] for path in sorted(found) if expression.fullmatch(path)}
        return matches if detail else list(matches)


def _translate(token: str) -> str:
    if token.startswith("[") and token != "[":
        return token.replace("[!", "[^", 1)
    return _WILDCARDS.get(token) or re.escape(token)


def _root(pattern: str) -> str:
    return "".join(re.split(r"[*?[]", pattern)[0].rpartition("/")[:2])


def _find_filesystem(call: Call) -> object:
    """fsspec would match the pattern here too, for a list that `datasets` does not use."""
    first, *chain = call.args[0].split("::")
    if _PARTIAL.search(first):
        call.args = ("::".join([_root(first), *chain]), *call.args[1:])
    filesystem, *rest = call()
    return _Globbing(filesystem), *rest


def _is_remote(call: Call) -> bool:
    return not isinstance(call.get("fs"), LocalFileSystem) and call()


def _open(call: Call) -> object:
    opened = call()
    if hasattr(opened.fs, "zip"):  # Every open member holds the archive.
        opened.fs.zip.filesystem = opened.fs
    return opened


def _changes(release: Release) -> list[Hook]:
    streaming = f"datasets.{'download' if release >= (2, 3) else 'utils'}.streaming_download_manager"
    hooks = [Hook(streaming, "fsspec.open", _open)]
    if release < (2, 14, 6):
        hooks.append(Hook("datasets.filesystems", "is_remote_filesystem", _is_remote, ("fs",)))
    if gates.release(fsspec.__version__) < (2023, 12):
        return hooks
    if release >= (2, 14):
        return [*hooks, Hook(_FILES, "get_fs_token_paths", _find_filesystem)]
    kinds = ("LocalFileSystem", "HfFileSystem")
    return [*hooks, *(Hook(_FILES, kind, lambda call: _Globbing(call())) for kind in kinds)]


CHANGES = {"datasets": _changes}
