"""One built dataset in the cache, and a stock builder that reads it without the network."""

from __future__ import annotations

import copy
import functools
import glob
import importlib
import io
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Mapping, Sequence

from datasets import DatasetInfo

from hfpatch._engine import gates
from hfpatch._faults import suppress

INFO = "dataset_info.json"
_ORIGINAL = "_hfpatch_original"  # of a script's builder that reads an entry: a copy of it as it was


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

    def builder(self, stocks: Any = None) -> Any:
        """Its class only reads Arrow files. Before 2.16 there is none for that, and any will do.

        If `stocks` is of this entry's script, that very builder is made to read it.
        """
        info = DatasetInfo.from_dict(json.loads(json.dumps(self.info)))
        name = str(info.builder_name)
        # The files start with the dataset's name, or before 2.14 with the builder's.
        prefix = getattr(info, "dataset_name", None) or name
        if (
            not glob.glob(os.path.join(glob.escape(self.path), f"{glob.escape(prefix)}-*.arrow"))
            and self.is_built()
        ):
            prefix = name
        if stocks is not None and stocks.name == name and not type(stocks).__module__.startswith("datasets."):
            # The script may be a newer one, so whatever runs it must have stock's own info.
            made = stocks
            vars(made)[_ORIGINAL] = _copy(stocks)
            vars(made).pop("as_dataset", None)  # which may be what has asked for this entry
            made.config = copy.copy(stocks.config)
            made.download_and_prepare = functools.partial(prepare_again, made)
            made.as_streaming_dataset = functools.partial(stream_script, made)
        elif gates.loaded("datasets") >= (2, 16):
            made = _packaged("cache").Cache(cache_dir=self.cache, dataset_name=prefix)
        else:
            made = _packaged("parquet").Parquet(cache_dir=self.cache)
            made.download_and_prepare = _nothing_to_prepare
        made.info, made.name, made.dataset_name = info, name, prefix
        made.config.name, made.config.version = info.config_name, info.version
        made.config_id, made.hash = [*self.folder.split("/"), None, None, None][1:4:2]
        made._cache_dir = made._output_dir = self.path
        made._relative_data_dir = functools.partial(_folder, self.folder)
        return made


def _packaged(name: str) -> Any:
    return importlib.import_module(f"datasets.packaged_modules.{name}.{name}")


def _folder(folder: str, *_: object, **__: object) -> str:
    return folder


def has_output_dir(places: Sequence[object], options: Mapping[str, object]) -> bool:
    """Of the arguments of `download_and_prepare`."""
    return gates.loaded("datasets") >= (2, 5) and bool(any(places[:1]) or options.get("output_dir"))


def _copy(builder: Any) -> Any:
    """A copy, without the methods that were set on `builder` itself."""
    made = object.__new__(type(builder))
    vars(made).update(vars(builder))
    for name in ("download_and_prepare", "as_dataset", "as_streaming_dataset"):
        vars(made).pop(name, None)
    return made


def prepare_again(builder: Any, *places: object, **options: object) -> object:
    """These two go by the class, since the job may have put one of our own steps back on `builder`."""
    if (original := vars(builder).get(_ORIGINAL)) is not None:
        if not has_output_dir(places, options):
            return None
        vars(builder).clear()
        vars(builder).update(vars(original))
    return type(builder).download_and_prepare(builder, *places, **options)


def stream_script(builder: Any, *args: object, **kwargs: object) -> object:
    return type(builder).as_streaming_dataset(vars(builder).get(_ORIGINAL, builder), *args, **kwargs)


def _nothing_to_prepare(*places: object, **options: object) -> None:
    if has_output_dir(places, options):
        raise ConnectionError("A dataset that is loaded offline cannot be built into another output_dir.")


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
    folder, info = note.get("folder"), note.get("info")
    is_sound = isinstance(folder, str) and isinstance(info, dict) and os.pardir not in folder
    return built(cache, folder) or (
        Entry(cache, str(folder).lstrip("/"), dict(info or {})) if is_sound else None
    )


def folder_of(builder: Any) -> str:
    return Path(os.path.relpath(builder._cache_dir, builder._cache_dir_root)).as_posix()


def for_note(builder: Any) -> dict[str, object]:
    note: dict[str, object] = {"folder": folder_of(builder)}
    if not os.path.exists(os.path.join(builder._cache_dir, INFO)):
        builder.info._dump_info(text := io.BytesIO())
        # The keys of the checksums are addresses, which can have secrets in them.
        note["info"] = {**json.loads(text.getvalue()), "download_checksums": None}
    return note
