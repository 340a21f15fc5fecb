"""On 2.14 and 2.15 a config in a Hub card gives the rows of its first load, whatever the revision.

Stock names the build by the card's patterns alone. The build lists the files that it was made from, with
their commit. It is passed over if the Hub has other files at this load's commit.
"""

from __future__ import annotations

import json
import posixpath
import re
from typing import Iterable

from datasets import config
from huggingface_hub import hf_file_system

from hfpatch._faults import suppress
from hfpatch._fixes.loaders import rebuilds
from hfpatch._paths import Path
from hfpatch._stock import Builder, data_files

_AT_COMMIT = re.compile(r"hf://(datasets/[^@]+@[0-9a-f]{40})/(.+)")
_CHANGE = "it has the rows of this revision, where stock gives those of the one that it loaded first"


def _blobs(builder: Builder, files: Iterable[str]) -> dict[str, object]:
    """By the path of each file in the repository, the id that the Hub gives its contents."""
    found = [match for file in files if (match := _AT_COMMIT.fullmatch(file))]
    folder = posixpath.commonpath([posixpath.dirname(f"{match[1]}/{match[2]}") for match in found])
    hub = hf_file_system.HfFileSystem(endpoint=config.HF_ENDPOINT, token=builder.token)
    listed = hub.find(folder, detail=True, expand_info=False)
    # Some releases of the client leave the commit out of the names that they list.
    ids = {re.sub("@[0-9a-f]{40}", "", name, count=1): about["blob_id"] for name, about in listed.items()}
    return {match[2]: ids[f"{match[1].partition('@')[0]}/{match[2]}"] for match in found}


def _files_at_another_commit(builder: Builder, folder: str) -> set[str]:
    """The files of the build in `folder`, unless they are the builder's own."""
    info = Path(folder, "dataset_info.json")
    if not (builder.repo_id and builder.BUILDER_CONFIGS and info.is_file()):
        return set()
    had = set(json.loads(info.read_bytes()).get("download_checksums") or ())
    has = set(data_files(builder))
    return set() if had <= has or not all(map(_AT_COMMIT.fullmatch, had | has)) else had


@rebuilds.finds_wrong_builds
def _is_of_other_files(builder: Builder, folder: str) -> rebuilds.Fault | None:
    if not (had := _files_at_another_commit(builder, folder)):
        return None
    now = _blobs(builder, set(data_files(builder)))
    with suppress(FileNotFoundError):  # That commit has been squashed away.
        if _blobs(builder, had) == now:
            return None
    return rebuilds.Fault(f"blobs {sorted(now.items())}", _CHANGE, str(builder.repo_id), is_staleness=True)


@rebuilds.foresees_wrong_builds
def _is_of_another_commit(builder: Builder, folder: str) -> rebuilds.Fault | None:
    fault = rebuilds.Fault("", _CHANGE, str(builder.repo_id), is_certain=False)
    return fault if _files_at_another_commit(builder, folder) else None
