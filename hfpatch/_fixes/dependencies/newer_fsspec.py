"""newer-fsspec: the local disk is local again, and `datasets`' own file patterns match.

fsspec 2023.10 names the local protocol with a tuple, so before 2.14.6 every load is "cached in a
LocalFileSystem". fsspec 2023.12 refuses a ``**`` that is not a whole path component, as in the patterns
that find a folder's splits before 2.18. It also gives ``/**/`` and ``[!a]`` new meanings. Wherever stock
would fail, a pattern is matched here as the fsspec of the release's own time matched it.
fsspec also closes a zip archive once its filesystem is dropped, while a member is still being streamed.
"""

from __future__ import annotations

import re
from contextvars import ContextVar
from typing import Any, ContextManager

from fsspec.implementations import local

from hfpatch import _decisions
from hfpatch._engine import gates
from hfpatch._engine.call import Call, setting

_PARTIAL = re.compile(r"[^/]\*\*|\*\*[^/]")
_MAGIC = re.compile(r"[*?[]")
_TOKEN = re.compile(r"\*\*|\[[^]]+]|.", re.DOTALL)
_WILDCARDS = {"**": ".*", "*": "[^/]*", "?": "."}

# In a `load_dataset` that stock fails at, whatever its patterns.
_doomed: ContextVar[bool] = ContextVar("doomed", default=False)


class _Globbing:
    """A filesystem, as `datasets.data_files` sees it. The real one is shared, so it stays as it is."""

    def __init__(self, filesystem: Any) -> None:
        self._filesystem = filesystem

    def __getattr__(self, name: str) -> object:
        return getattr(self._filesystem, name)

    def glob(self, pattern: str, detail: bool = False, **options: object) -> object:
        if not _is_ours(pattern):
            return self._filesystem.glob(pattern, detail=detail, **options)
        _decisions.fired("newer-fsspec", "it matched a pattern as an older fsspec did")
        pattern = self._filesystem._strip_protocol(pattern)
        root = _root(pattern)
        depth = None if "**" in pattern else pattern[len(root) :].count("/") + 1
        found = self._filesystem.find(root, maxdepth=depth, withdirs=True, detail=True, **options)
        expression = _expression(pattern)
        matches = {path: found[path] for path in sorted(found) if expression.fullmatch(path)}
        return matches if detail else list(matches)


def _is_ours(pattern: str) -> bool:
    return bool(_PARTIAL.search(pattern) or (_doomed.get() and _MAGIC.search(pattern)))


def _expression(pattern: str) -> re.Pattern[str]:
    """A class such as ``[!a]`` negates nothing. From fsspec 2023.9, ``**/`` can also stand for no folder."""
    text = "".join(
        token.replace("^", r"\^") if token[1:].endswith("]") else _WILDCARDS.get(token) or re.escape(token)
        for token in _TOKEN.findall(pattern)
    )
    if gates.loaded("datasets") >= (2, 14, 6):
        text = text.replace("/.*/", "/(?:.*/)?")
    return re.compile(text, re.DOTALL)


def _root(pattern: str) -> str:
    return "".join(_MAGIC.split(pattern)[0].rpartition("/")[:2])


def make_filesystem(call: Call) -> object:
    return _Globbing(call())


def load(call: Call) -> ContextManager[None]:
    return setting(_doomed, not call.get("streaming"))


def find_filesystem(call: Call) -> object:
    """fsspec would match the pattern here too, for a list that `datasets` does not use."""
    first, *chain = call.args[0].split("::")
    if _is_ours(first):
        call.args = ("::".join([_root(first), *chain]), *call.args[1:])
    filesystem, *rest = call()
    return _Globbing(filesystem), *rest


def is_remote(call: Call) -> bool:
    says_remote = bool(call())
    if says_remote and isinstance(call.get("fs"), local.LocalFileSystem):
        _decisions.fired("newer-fsspec", "it took the local disk for local")
        return False
    return says_remote


def open_file(call: Call) -> object:
    opened = call()
    if hasattr(opened.fs, "zip"):  # Every open member holds the archive.
        opened.fs.zip.filesystem = opened.fs
    return opened
