"""From 2.14 a dataset's card can name any file or URL as its data. 5.0.1 checks that only on the Hub.

Stock opens a card's patterns while it looks the dataset up, also those of configs that the call does not ask
for. So they are judged as the card is parsed, and stock never sees one that is not a path in the repository.
The files that the call itself names in `data_files` are the job's own choice.
See https://github.com/huggingface/datasets/pull/8356
"""

from __future__ import annotations

import os
import posixpath
import re
import sys
import urllib.parse
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Iterator, Mapping

from hfpatch import _decisions
from hfpatch._engine.call import Call, setting
from hfpatch._engine.loading import is_applied
from hfpatch._faults import raise_if_from_signal_handler
from hfpatch._fixes.security import origins
from hfpatch._stock import Builder, data_files, is_of_script

_PLACES = ("data_dir", "data_files")  # the keys of a config that lead to files
_UNPACKING = r"(?:(?:zip|tar|gzip|bz2|xz|lz4|zstd)://(?:(?!::).)*::)*"


@dataclass(frozen=True)
class _Repository:
    own_address: str  # a regular expression for the ways to name its top folder
    start: str  # the folder in it that the card's relative paths start from
    patch: str  # that guards it

    def holds(self, folder: str, name: object, is_pattern: bool = True) -> bool:
        """Whether `name`, from the `folder` of a config, is a path in this repository."""
        if not isinstance(name, str):
            return False
        start = posixpath.join(self.start, folder)
        if own := re.match(f"{_UNPACKING}(?:{self.own_address})/", name):
            start = ""
            name = name[own.end() :]
        if (
            name.startswith("/")
            or "::" in name
            or "://" in name
            or (is_pattern and urllib.parse.urlparse(name).scheme)
        ):
            return False
        path = posixpath.join(start, name)  # A server may unquote it, and a disk does not.
        return origins.stays_inside(path, 0) and origins.stays_inside(urllib.parse.unquote(path), 0)

    def outsider(self, config: Mapping[str, Any]) -> tuple[str, object] | None:
        """The key and the first value of a `config` that is not a path in this repository."""
        if (folder := config.get("data_dir") or "") and not self.holds("", folder, is_pattern=False):
            return "data_dir", folder
        patterns = _patterns(config.get("data_files") or [])
        return next((("data_files", name) for name in patterns if not self.holds(folder, name)), None)


_repository: ContextVar[_Repository | None] = ContextVar("repository", default=None)
# By a config's name: the key and the value that lead outside, and the patch that refuses them.
_refused: ContextVar[dict[str, tuple[str, object, str]] | None] = ContextVar("refused", default=None)


def _patterns(data_files: object) -> Iterator[object]:
    """A card has a pattern, a list of patterns, or a list of splits with either as their `path`."""
    for each in data_files if isinstance(data_files, list) else [data_files]:
        yield from _patterns(each.get("path")) if isinstance(each, dict) else [each]


def find_dataset(call: Call) -> object:
    with setting(_repository, _guarded(os.fspath(call.get("path")), str(call.get("data_dir") or ""))):
        return call()


def _guarded(path: str, data_dir: str) -> _Repository | None:
    if not os.path.isdir(path):
        name = re.escape(re.sub("^hf://(datasets/)?", "", path))
        endpoint = re.escape(sys.modules["datasets.config"].HF_ENDPOINT)
        kind = "" if name.startswith("buckets/") else "datasets/"
        address = f"(?i:hf://{kind}{name}(?:@[^/:]+)?|{endpoint}/datasets/{name}/resolve/[^/:]+)"
        return _Repository(address, data_dir, "safe-files")
    folder = os.path.realpath(path)
    if download := origins.root(folder):
        start = posixpath.join(os.path.relpath(folder, download), data_dir)
        return _Repository(re.escape(download), start, "safe-files")
    if is_applied("strict-paths"):
        return _Repository(
            f"{re.escape(folder)}|{re.escape(os.path.abspath(path))}", data_dir, "strict-paths"
        )
    return None


def parse(call: Call) -> object:
    """A refused config is given the files of a sound one, so that the other configs still load."""
    configs = call()
    repository = _repository.get()
    if repository is None:
        return configs
    outsiders = {name: found for name, config in configs.items() if (found := repository.outsider(config))}
    sound: Mapping[str, Any] = next((config for name, config in configs.items() if name not in outsiders), {})
    for name, found in outsiders.items():
        options = {key: value for key, value in configs[name].items() if key not in _PLACES}
        configs[name] = {**options, **{key: sound[key] for key in _PLACES if key in sound}}
        if (refused := _refused.get()) is not None:
            refused[name] = (*found, repository.patch)
    return configs


def look(call: Call) -> None:
    if (repository := _repository.get()) is not None:
        for name in (name for name, config in call.result.items() if repository.outsider(config)):
            change = "a load of this config is refused, since the card names files outside its repository"
            _decisions.foresee(repository.patch, "load", change, f"the config {name!r}", is_certain=False)


def make_builder(call: Call) -> object:
    refused: dict[str, tuple[str, object, str]] = {}
    try:
        with setting(_refused, refused):
            builder = call()
    except Exception as error:
        raise_if_from_signal_handler(error)
        _refuse(call, refused.get(call.get("name") or next(iter(refused), "")))
        raise
    if refused:
        _refuse(call, refused.get(builder.config.name))
    if is_applied("strict-paths") and call.get("data_files") is None:
        _check_links(builder, os.fspath(call.get("path")), call.get("data_dir"))
    return builder


def _refuse(call: Call, outsider: tuple[str, object, str] | None) -> None:
    if outsider is not None and (outsider[0] == "data_dir" or call.get("data_files") is None):
        reason = f"the card of {call.get('path')} names it, and it is outside that repository"
        raise origins.refusal(str(outsider[1]), reason, outsider[2]) from None


def _check_links(builder: Builder, path: str, data_dir: str | None) -> None:
    """Refuse a link that leads out of a local folder.

    The links in a download were made by its cache or its user, or have been checked.
    """
    is_packaged = path in sys.modules["datasets.load"]._PACKAGED_DATASETS_MODULES
    is_script = is_of_script(builder)
    if is_script or "://" in str(data_dir) or not (is_packaged or os.path.isdir(path)):
        return
    base = "" if is_packaged else path
    folders = [os.path.realpath(os.path.expanduser(os.path.join(base, data_dir or "")))]
    if not is_packaged:
        folders.append(os.path.realpath(path))
    if origins.root(folders[-1]) is not None:
        return
    for file in data_files(builder):
        source = re.sub(f"^{_UNPACKING}", "", file)
        if not any(origins.is_under(os.path.realpath(source), folder) for folder in folders):
            raise origins.refusal(file, f"a link in {folders[-1]} leads outside it", "strict-paths")
