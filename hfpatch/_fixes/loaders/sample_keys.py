"""Before 3.0.1 the WebDataset loader ends a sample's key at the first dot, also one in a folder's name.

So `./1.txt` and `./2.txt` become two columns of one row.
See https://github.com/huggingface/datasets/pull/7144
"""

from __future__ import annotations

import json
from typing import IO, Any, Iterable, Iterator

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._fixes.loaders import rebuilds
from hfpatch._paths import Path
from hfpatch._stock import Builder

_DOT = "\0"  # stands for a folder's dot while stock reads, since no name can hold it
_WHAT = "it kept a folder's dot out of a sample's field"
_CHANGE = "each sample is a row, where stock merges those under a folder with a dot in its name"


def samples(call: Call) -> Iterator[dict[str, Any]]:
    call.set("tar_iterator", _without_dotted_folders(call.get("tar_iterator")))
    for sample in call():
        sample["__key__"] = sample["__key__"].replace(_DOT, ".")
        yield sample


def looking_at_samples(call: Call) -> Iterator[dict[str, Any]]:
    """For a stream, which has no build to test."""
    for sample in call():
        if any("/" in name for name in sample):
            rebuilds.foresee_as_it_is_read(_CHANGE, "a WebDataset")
        yield sample


def _without_dotted_folders(members: Iterable[tuple[str, IO[bytes]]]) -> Iterator[tuple[str, IO[bytes]]]:
    for path, file in members:
        folder, slash, name = path.rpartition("/")
        if "." in folder:
            again = "If stock has built it, this step and the later ones are computed once more."
            _decisions.corrected(
                "right-rows",
                _WHAT,
                "load",
                _CHANGE,
                again,
                f"the WebDataset folder {folder.partition('/')[0]!r}",
            )
        yield folder.replace(".", _DOT) + slash + name, file


@rebuilds.finds_wrong_builds
def _has_paths_as_columns(builder: Builder, folder: str) -> rebuilds.Fault | None:
    info = Path(folder, "dataset_info.json")
    if not rebuilds.is_of(builder, "webdataset") or not info.is_file():
        return None
    if any("/" in name for name in json.loads(info.read_bytes())["features"]):
        return rebuilds.Fault("merged samples", _CHANGE, rebuilds.source(builder))
    return None
