"""From 3.4 a `file_name` in a folder's metadata can name any file (PYSEC-2026-3716).

5.0.1 checks the name, but lets through a `..` between backslashes. This checks the path that results.
See https://github.com/huggingface/datasets/issues/8324
"""

from __future__ import annotations

import os
import sys
from typing import Any, Callable, Iterable, Iterator, Sequence

from hfpatch._engine.call import Call
from hfpatch._fixes.security import origins
from hfpatch._stock import Builder

_FOLDERS = "datasets.packaged_modules.folder_based_builder.folder_based_builder"


def examples(call: Call) -> object:
    return _checked(call) if call.get("add_metadata") else call()


def _checked(call: Call) -> Iterator[object]:
    builder = call.get("self")
    columns: list[Sequence[object]] = []  # the ways from a row to its file names
    file = ""
    is_inside = None

    def note_column(feature: object, way: Sequence[object]) -> None:
        if way and isinstance(feature, builder.BASE_FEATURE):
            columns.append(way)

    def followed(entries: Iterable[Sequence[str]]) -> Iterator[object]:
        nonlocal file, is_inside
        for entry in entries:
            file = str(entry[-1])
            is_inside = _rule(file, builder) if origins.is_guarded(file, builder) else None
            yield entry

    sys.modules[_FOLDERS]._visit_with_path(builder.info.features, note_column)
    call.set("metadata_files", followed(call.get("metadata_files")))
    for example in call():
        if is_inside is not None:
            for path in (path for way in columns for path in _names(example[1], way)):
                if not is_inside(path):
                    raise origins.refusal(file, f"it names {path!r}, which is outside its folder")
        yield example


def _rule(file: str, builder: Builder) -> Callable[[str], bool]:
    """A download may name any file of its repository or archive, and a local file those below its folder."""
    inner, chain, archive = file.partition("::") if "://" in file else (file, "", "")
    start = inner.rpartition("/")[0] + "/"
    end = chain + archive
    top = inner.partition("://")[0] + ":/" if archive else origins.root(inner)
    depth = start[len(top) + 1 :].count("/") if top else 0
    # Only a local folder can hold links that nobody has checked.
    real_folder = None if top or origins.is_downloaded(file, builder) else os.path.realpath(start)

    def is_inside(path: str) -> bool:
        name = path[len(start) : len(path) - len(end)]
        if path != start + name + end or ("::" in name and "://" in file):
            return False
        if not origins.stays_inside(name, depth) or ("://" not in file and _climbs_from_link(path)):
            return False
        return real_folder is None or origins.is_under(os.path.realpath(path), real_folder)

    return is_inside


def _climbs_from_link(path: str) -> bool:
    """A ".." after a link leads to another folder than the text says."""
    folder = os.path.dirname(path)
    return "/.." in folder and os.path.realpath(folder) != os.path.realpath(os.path.normpath(folder))


def _names(value: Any, way: Sequence[object]) -> Iterator[str]:
    if value is None:
        return
    if not way:
        yield value
        return
    for member in value if way[0] == 0 else [value[way[0]]]:
        yield from _names(member, way[1:])
