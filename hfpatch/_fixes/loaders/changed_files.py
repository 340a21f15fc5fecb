"""A build is not used once its local files hold other bytes.

From 2.14 stock names the build of a card's config by the card alone, or by the files of its first config.
The build of an archive may have been made from the extraction of an earlier one. A new build records a digest
of its files. One that stock has made is compared with the files once.

Files with other bytes and the same rows, such as a repacked `.gz`, still cost one new build if their rows
need a cast to the build's types.
"""

from __future__ import annotations

import copy
import json
import os
import re
import tempfile
from contextlib import contextmanager
from typing import Iterator, cast

import datasets
import pyarrow
from datasets import streaming, table

from hfpatch._engine.call import Call, setting
from hfpatch._faults import or_stock
from hfpatch._fixes.loaders import contents, rebuilds, replaced_archives
from hfpatch._paths import Path
from hfpatch._stock import Builder, TableBuilder, is_of_script

_PLAIN_LOADERS = ("arrow", "csv", "json", "parquet", "text")  # They read each of their files, and no others.
_CHANGE = "it has the rows that the files hold now, and stock's build has others"


def _digest(builder: Builder) -> str | None:
    """A digest of the builder's local files.

    None if stock's name for the build follows the files already, or if some are downloads.
    """
    splits = getattr(builder.config, "data_files", None)
    if not splits or is_of_script(builder):
        return None
    if not rebuilds.has_only_local_files(builder):
        return None
    is_at_risk = _is_of_card(builder) or replaced_archives.extracted(builder)
    return contents.digest(splits) if is_at_risk else None


def _is_of_card(builder: Builder) -> bool:
    """Whether the config comes from a card.

    From 2.16 a folder with no card has a config too, but file times name that build.
    """
    cards = (Path(str(builder.base_path), name) for name in ("README.md", ".huggingface.yaml"))
    return bool(builder.BUILDER_CONFIGS) and any(map(os.path.isfile, cards))


def _record(folder: str) -> str:
    return os.path.join(folder, "files")


@contextmanager
def build(call: Call) -> Iterator[None]:
    current = rebuilds.building.get()
    digest = None
    if current is None or current.folder is None or current.is_renamed:
        yield
        return
    with or_stock("digest the files of a build"):
        digest = _digest(call.args[0])
    yield
    if digest is not None:
        contents.note(_record(current.folder), {digest: True})


@rebuilds.finds_wrong_builds
def _is_stale(builder: Builder, folder: str) -> rebuilds.Fault | None:
    if (digest := _digest(builder)) is None:
        return None
    is_stale = Path(folder, "dataset_info.json").is_file() and not _is_of(builder, folder, digest)
    return rebuilds.Fault(f"files {digest}", _CHANGE, rebuilds.source(builder), True, is_shown=is_stale)


@rebuilds.foresees_wrong_builds
def _may_be_stale(builder: Builder, folder: str) -> rebuilds.Fault | None:
    """Only parsing the files again would tell a copy from an edit that has kept their size."""
    if (digest := _digest(builder)) is None:
        return None
    fault = rebuilds.Fault("", _CHANGE, rebuilds.source(builder))
    is_same = contents.matches(_record(folder)).get(digest)
    if is_same is not None:
        return None if is_same else fault
    if _is_of_card(builder) and _has_another_size(builder, folder):
        return fault
    info = os.path.join(folder, "dataset_info.json")
    files = rebuilds.local_files(builder) if _is_of_card(builder) else []
    is_touched = any(replaced_archives.is_touched(file, info) for file in files)
    may_differ = is_touched or replaced_archives.touched_extractions(builder)
    return fault._replace(is_certain=False) if may_differ else None


def _is_of(builder: Builder, folder: str, digest: str) -> bool:
    known = contents.matches(_record(folder))
    if digest not in known:
        found = _compare(builder, folder, is_of_others=any(known.values()))
        known[digest] = not any(known.values()) if found is None else found
        contents.note(_record(folder), known)
    return known[digest]


def _compare(builder: Builder, folder: str, is_of_others: bool) -> bool | None:
    """Whether the build in `folder` has the rows of the builder's files. None if that cannot be told.

    A cast can hide a change. So if the build is of other bytes, the values must be equal without it.
    """
    if replaced_archives.has_stale_extraction(builder):
        return False
    if not _is_of_card(builder):
        return None
    if _has_another_size(builder, folder):
        return False
    size = sum(map(os.path.getsize, set(rebuilds.local_files(builder))))
    if not _is_plain(builder) or size > contents.BUDGET:
        return None
    info = json.loads(Path(folder, "dataset_info.json").read_bytes())
    silent = rebuilds.Build(folder=None, is_renamed=True, extracts_anew=False)  # It warns of nothing.
    with setting(rebuilds.building, silent):
        return all(_splits_are_equal(builder, folder, list(info["splits"]), is_of_others))


def _is_plain(builder: Builder) -> bool:
    return any(rebuilds.is_of(builder, name) for name in _PLAIN_LOADERS)


def _has_another_size(builder: Builder, folder: str) -> bool:
    """Whether the build in `folder` was made from more or fewer bytes than the builder's files have."""
    had = json.loads(Path(folder, "dataset_info.json").read_bytes()).get("download_size")
    sizes = {file: os.path.getsize(file) for file in rebuilds.local_files(builder)}
    # Any other loader may skip files, but none of its own kind.
    endings = "" if _is_plain(builder) else tuple(getattr(builder, "EXTENSIONS", ()))
    least = sum(size for file, size in sizes.items() if file.lower().endswith(endings))
    return bool(had) and not least <= had <= sum(sizes.values())


def _splits_are_equal(builder: Builder, folder: str, names: list[str], is_strict: bool) -> Iterator[bool]:
    """Parse the files again. The builder is still being made, so a copy does that."""
    twin = cast(TableBuilder, object.__new__(type(builder)))
    vars(twin).update(vars(builder), info=copy.deepcopy(builder.info))
    streaming.extend_dataset_builder_for_streaming(twin)  # as stock is about to; it reads compressed files so
    with tempfile.TemporaryDirectory() as scratch:
        manager = datasets.DownloadManager(download_config=datasets.DownloadConfig(cache_dir=scratch))
        manager.record_checksums = False
        splits = twin._split_generators(manager)
        yield [str(split.name) for split in splits] == names
        for split in splits:
            files = _files_of_split(builder, folder, str(split.name))
            built = pyarrow.concat_tables(
                pyarrow.ipc.open_stream(file.read_bytes()).read_all() for file in files
            )
            yield _has_rows(built, (rows for _, rows in twin._generate_tables(**split.gen_kwargs)), is_strict)


def _files_of_split(builder: Builder, folder: str, split: str) -> list[Path]:
    prefixes = "|".join(map(re.escape, (builder.dataset_name, builder.name)))
    pattern = re.compile(rf"({prefixes})-{re.escape(split)}(-\d+-of-\d+)?\.arrow")
    return sorted(path for path in Path(folder).iterdir() if pattern.fullmatch(path.name))


def _has_rows(built: pyarrow.Table, tables: Iterator[pyarrow.Table], is_strict: bool) -> bool:
    start = 0
    for rows in tables:
        try:
            new = table.table_cast(rows, built.schema)
            old = built.slice(start, len(rows))
        except (TypeError, ValueError, pyarrow.ArrowException):
            return False
        if not _are_equal(new, old) or (is_strict and not _are_equal(rows, old.select(rows.column_names))):
            return False
        start += len(rows)
    return start == len(built)


def _are_equal(one: pyarrow.Table, other: pyarrow.Table) -> bool:
    """Compare two tables by their values, whatever their types.

    `repr` is compared too, since NaN does not equal NaN.
    """
    if one.equals(other):
        return True
    values = one.to_pydict()
    others = other.to_pydict()
    return bool(values == others or repr(values) == repr(others))
