"""Which data is guarded, and where its own folder ends."""

from __future__ import annotations

import itertools
import os
import posixpath
import re
from typing import Any, Callable, Iterable, Iterator

from hfpatch import _decisions
from hfpatch._engine.loading import is_applied
from hfpatch._stock import Builder, data_files

# In huggingface_hub's cache. The files of a snapshot are links to blobs, which old releases resolve.
_SNAPSHOT = r".*/(?:datasets|models|spaces)--[^/]+/(?:snapshots/[^/]+|blobs)"
_EXTRACTED = r".*/extracted/[0-9a-f]{64}"
_URL = r"hf://datasets/[^@]+@[^/]+|hf://buckets/[^/]+/[^/]+|(?!file://|local://)\w+://[^/]+"


def root(path: str) -> str | None:
    """The top folder of the download or archive that `path` is in, if it is in one."""
    found = re.match(f"({_URL}|{_SNAPSHOT}|{_EXTRACTED})(/|$)", path)
    return found[1] if found else None


def is_downloaded(path: str, builder: Builder | None = None) -> bool:
    """An extracted file counts as downloaded, unless all the files of its `builder` are local."""
    source = os.fspath(path).split("::")[-1]
    if builder is not None and re.match(f"{_EXTRACTED}(/|$)", source):
        return any(map(is_downloaded, data_files(builder)))
    # Stock names a download by the hash of its URL, and writes the URL in a file beside it.
    is_hash = re.fullmatch(r"[0-9a-f]{64}(\..*)?", os.path.basename(source))
    return root(source) is not None or bool(is_hash and os.path.exists(f"{source}.json"))


def is_guarded(path: str, builder: Builder | None = None) -> bool:
    return is_applied("strict-paths") or is_downloaded(path, builder)


def each_file(files: Iterable[Any], look_at: Callable[[str], None]) -> Iterator[object]:
    """The `files` of a builder, which come in lists before 4.5. Each is looked at before stock takes it."""
    for file in files:
        if isinstance(file, str):
            look_at(file)
            yield file
        else:
            yield each_file(file, look_at)


def stays_inside(path: str, depth: int) -> bool:
    """Whether no step of `path` leaves the folder that is `depth` levels above its start, links aside."""
    return not path.startswith("/") and all(step.split("/").count("..") <= depth for step in steps(path))


def steps(path: str) -> Iterator[str]:
    """Each place that `path` passes through, with every ".." worked out that can be."""
    return map(posixpath.normpath, itertools.accumulate(path.split("/"), posixpath.join))


def is_under(path: str, folder: str) -> bool:
    return os.path.commonpath([path, folder]) == folder


def refusal(file: str, reason: str, patch: str | None = None) -> ValueError:
    patch = patch or ("safe-files" if is_downloaded(file) else "strict-paths")
    _decisions.fired(patch, "it refused a file")
    return ValueError(
        f"hfpatch refuses {file!r}: {reason}. If you trust this data, add {patch} to HFPATCH_DISABLE."
    )
