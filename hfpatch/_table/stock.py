"""The modules and attributes of stock's that several rows name, and the conditions that steps share."""

from __future__ import annotations

import importlib
from typing import Callable

from hfpatch._engine import gates
from hfpatch._engine.rows import ALL, DATASETS, How, Releases, Step, Target

ARROW = "datasets.arrow_dataset"
BUILDER = "datasets.builder"
EXTRACT = "datasets.utils.extract"
FEATURES = "datasets.features.features"
FOLDERS = "datasets.packaged_modules.folder_based_builder.folder_based_builder"
JSON = "datasets.packaged_modules.json.json"
PARQUET = "datasets.packaged_modules.parquet.parquet"
PY_UTILS = "datasets.utils.py_utils"
STREAMS = "datasets.iterable_dataset"
WRITER = "datasets.arrow_writer"

# Loading, from the outermost call to the innermost
LOAD = "datasets.load:load_dataset(streaming)"
MAKE_BUILDER = "datasets.load:load_dataset_builder(path, data_dir, data_files)"
FIND_DATASET = "datasets.load:dataset_module_factory(path, download_config)"
FIND_IN_CACHE = "datasets.load:CachedDatasetModuleFactory.get_module"
PREPARE = f"{BUILDER}:DatasetBuilder.download_and_prepare(download_mode)"
BUILD = f"{BUILDER}:DatasetBuilder._download_and_prepare"

# Transforms
_OF_MAPS = "function, fn_kwargs, num_proc, load_from_cache_file, keep_in_memory, suffix_template"
MAP = f"{ARROW}:Dataset.map({_OF_MAPS})"
FILTER = f"{ARROW}:Dataset.filter({_OF_MAPS})"
SORT = f"{ARROW}:Dataset.sort(load_from_cache_file, keep_in_memory)"
FROM_BUFFER = f"{ARROW}:Dataset.from_buffer(buffer, indices_buffer)"
SAVE = f"{ARROW}:Dataset.save_to_disk(dataset_path)"
SAVE_SPLITS = "datasets.dataset_dict:DatasetDict.save_to_disk(dataset_dict_path)"


def on_concatenation(function: str) -> list[Step]:
    return [
        Step(f"{ARROW}:concatenate_datasets(dsets, axis)", function, releases=("2.0", "2.4")),
        Step(f"{ARROW}:_concatenate_map_style_datasets(dsets, axis)", function, releases=("2.4", None)),
    ]


def on_filesystem(function: str, when: Callable[[], bool] | None = None) -> list[Step]:
    """Where stock finds the filesystem of a pattern."""
    return [
        Step("datasets.data_files:get_fs_token_paths", function, releases=("2.14", "2.19"), when=when),
        Step("datasets.data_files:url_to_fs", function, releases=("2.19", None), when=when),
    ]


def if_present(attribute: str, function: str, how: How = How.WRAPS, releases: Releases = ALL) -> Step:
    """A step that is left out where stock lacks the attribute."""
    return Step(attribute, function, how, releases, when=lambda: has(attribute))


def look_at(attribute: str, function: str = "look", releases: Releases = ALL) -> Step:
    return Step(attribute, function, How.LOOKS, releases)


def for_journal(attribute: str, function: str) -> Step:
    """A look that is left out unless the job keeps a journal from its start."""
    return Step(attribute, function, How.LOOKS, when=gates.keeps_journal)


def as_looks(steps: list[Step], function: str = "look") -> list[Step]:
    """Looks at the attributes of these steps."""
    return [step._replace(function=function, how=How.LOOKS) for step in steps]


def has(attribute: str) -> bool:
    named = Step(attribute, "")
    owner: object = importlib.import_module(named.module)
    for name in named.path.split("."):
        owner = getattr(owner, name, None)
    return owner is not None


def beside(package: str, since: str = "0", before: str | None = None) -> Callable[[], bool]:
    """The condition that the release of `package`, or of "python", is in this range."""
    return lambda: gates.is_among(gates.version(package) or "0", (since, before))


def before_import_of(module: str) -> Target:
    """For a module of `datasets` that cannot run without the fix."""
    return DATASETS._replace(module=module, early=True, auxiliary=True)
