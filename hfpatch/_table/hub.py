"""The rows for finding a dataset: on the Hub, in the cache, or in a folder."""

from __future__ import annotations

import os
import sys

from hfpatch._engine import gates
from hfpatch._engine.rows import Fault, Fix, How, Kind, Needs, Step
from hfpatch._table.stock import (
    BUILD,
    BUILDER,
    FIND_DATASET,
    FIND_IN_CACHE,
    LOAD,
    MAKE_BUILDER,
    PREPARE,
    as_looks,
    before_import_of,
    for_journal,
    if_present,
    look_at,
)

_LISTS = "datasets.data_files:DataFilesList"
_RESOLVE = [
    Step(f"{_LISTS}.from_local_or_remote(patterns)", "resolve", releases=("2.4", "2.14")),
    Step(f"{_LISTS}.from_hf_repo(patterns)", "resolve", releases=("2.4", "2.14")),
    Step(f"{_LISTS}.from_patterns(patterns)", "resolve", releases=("2.14", None)),
    Step("datasets.data_files:DataFilesPatternsList.resolve", "resolve", releases=("2.16", None)),
]
_PARSE_CARD = "datasets.load:MetadataConfigs.from_dataset_card_data"
_LOOKS_OFFLINE = (
    look_at(FIND_IN_CACHE, "_fixes.hub.revisions_ahead:note_module"),
    look_at(MAKE_BUILDER, "_fixes.hub.revisions_ahead:look"),
)


def _transport(module: str, method: str) -> Step:
    package = module.partition(".")[0]
    return Step(f"{module}:{method}(request)", "send", when=lambda: package in sys.modules)


def _hub_refuses_short_ids() -> str | None:
    folder = os.path.dirname(sys.modules["huggingface_hub"].__file__ or "")
    parses_ids = os.path.exists(os.path.join(folder, "utils", "_hf_uris.py"))
    return None if parses_ids else f"not needed with huggingface_hub {gates.version('huggingface_hub')}"


FIXES = (
    Fix(
        "no-remote-code",
        Kind.GUARD,
        "_fixes.security.no_remote_code",
        [
            Step(MAKE_BUILDER, "make_builder"),
            Step(FIND_DATASET, "find_dataset"),
            Step("datasets.load:_download_additional_modules", "fetch_imports"),
        ],
        [
            Fault(
                "hub-script", "security", ("2.0.0", "2.20.0"), "A Hub dataset's script runs without asking."
            ),
            Fault(
                "cached-hub-script",
                "security",
                ("2.20.0", "4.0.0"),
                "A Hub script that was trusted once runs for any later call, also with "
                "`trust_remote_code=False`.",
            ),
        ],
    ),
    Fix(
        "safe-files",
        Kind.GUARD,
        "_fixes.security.cards",
        [
            Step(MAKE_BUILDER, "make_builder"),
            Step(FIND_DATASET, "find_dataset"),
            Step(_PARSE_CARD, "parse"),
        ],
        [
            Fault(
                "card-outside",
                "security",
                ("2.14.0", "5.0.1"),
                "The card of a Hub dataset names a local file, a URL or another repository as its data.",
                upstream=8356,
            ),
            Fault(
                "snapshot-card-outside",
                "security",
                ("2.14.0", None),
                "The card in a snapshot from the Hub, loaded as a folder, names a file outside it.",
            ),
            Fault(
                "card-opened-first",
                "security",
                ("2.14.0", None),
                "The URLs in a card are fetched, and its chained patterns evaluated, before anything "
                "checks them.",
            ),
        ],
        looks=[Step(FIND_DATASET, "find_dataset"), look_at(_PARSE_CARD)],
    ),
    # The steps of safe-files ask whether this patch is applied, and then check local data too.
    Fix(
        "strict-paths",
        Kind.GUARD,
        "_fixes.security.cards",
        [Step(MAKE_BUILDER, "make_builder")],
        [
            Fault(
                "local-pickled-frame",
                "security",
                ("2.0.0", "5.2.0"),
                "The `pandas` loader unpickles a local file, which runs its code.",
            ),
            Fault(
                "local-link-outside",
                "security",
                ("2.0.0", None),
                "A link or a card in a local folder makes its load read a file outside it.",
            ),
            Fault(
                "local-metadata-outside",
                "security",
                ("3.4.0", "5.0.1"),
                "A `file_name` in a local folder's metadata names a file outside it.",
                upstream=8324,
                advisories=("PYSEC-2026-3716",),
            ),
        ],
    ),
    Fix(
        "offline-cache",
        Kind.CORRECTION,
        "_fixes.hub.offline_cache",
        [
            Step(LOAD, "load", How.ENTERS),
            Step(MAKE_BUILDER, "make_builder"),
            Step(FIND_IN_CACHE, "find_in_cache"),
            Step(PREPARE, "prepare"),
            Step("datasets.inspect:get_dataset_infos", "infos"),
            Step("datasets.inspect:get_dataset_config_names(path)", "config_names"),
            Step("datasets.inspect:get_dataset_split_names(path)", "split_names"),
        ],
        [
            Fault(
                "offline-revision",
                "wrong data",
                ("2.16.0", None),
                "Offline, a load with `revision` gives the rows of the revision that was cached last.",
                upstream=7928,
            ),
            Fault(
                "offline-data-files",
                "crash",
                ("2.0.0", "2.16.0"),
                "A Hub dataset of data files cannot be loaded offline, though it is cached.",
                upstream=4760,
            ),
            Fault(
                "offline-options",
                "crash",
                ("2.16.0", None),
                "Offline, a load with `data_files`, `data_dir` or the default config does not find its "
                "cache.",
                upstream=7551,
            ),
        ],
        looks=_LOOKS_OFFLINE,
    ),
    Fix(
        "hub-retry",
        Kind.CURE,
        "_fixes.hub.hub_retry",
        [
            Step(MAKE_BUILDER, "look_up"),
            Step(FIND_DATASET, "look_up"),
            Step(FIND_IN_CACHE, "find_in_cache"),
            _transport("requests.adapters", "HTTPAdapter.send"),
            _transport("httpx", "HTTPTransport.handle_request"),
            _transport("httpx2", "HTTPTransport.handle_request"),
        ],
    ),
    Fix(
        "newer-hub",
        Kind.CURE,
        "_fixes.hub.newer_hub",
        [
            Step(FIND_DATASET, "find_dataset"),
            Step(f"{BUILDER}:DatasetBuilder._relative_data_dir", "cache_folder"),
        ],
        releases=("2.14", None),
        probe=_hub_refuses_short_ids,
    ),
    Fix(
        "newer-hub",
        Kind.CURE,
        "_fixes.hub.newer_hub",
        [Step("huggingface_hub:HfFolder", "TOKEN_FOLDER", How.SUPPLIES)],
        releases=("2.0", "2.16"),
        needs=[Needs("huggingface_hub", "1")],
        target=before_import_of("datasets.config"),
    ),
    Fix(
        "duplicate-files",
        Kind.CORRECTION,
        "_fixes.hub.duplicate_files",
        [
            Step(FIND_DATASET, "find_dataset", releases=("2.14", None)),
            *_RESOLVE,
            Step(f"{BUILDER}:DatasetBuilder._create_builder_config", "configure", releases=("2.16", None)),
            Step(BUILD, "build", How.ENTERS),
            for_journal(MAKE_BUILDER, "mark_builder"),
        ],
        [
            Fault(
                "duplicate-files",
                "wrong data",
                ("2.4.0", None),
                "A file that two of the default patterns match is loaded twice.",
                upstream=6272,
            )
        ],
        looks=[*as_looks(_RESOLVE, "look_at_files"), look_at(MAKE_BUILDER, "look_at_builder")],
    ),
    # This step of offline-cache comes after hub-retry's, so that it runs again for each try.
    Fix(
        "offline-cache",
        Kind.CORRECTION,
        "_fixes.hub.offline_cache",
        [Step(FIND_DATASET, "find_dataset")],
        looks=_LOOKS_OFFLINE,
    ),
    Fix(
        "local-loads",
        Kind.CURE,
        "_fixes.hub.local_loads",
        [
            Step("datasets.load:increase_load_count(name)", "count"),
            if_present(f"{BUILDER}:DatasetBuilder._download_prepared_from_hf_gcs", "fetch_prepared"),
        ],
        [
            Fault(
                "local-load-waits",
                "hang",
                ("2.0.0", None),
                "Behind a firewall that drops packets, a load of local files waits for the network.",
                upstream=6750,
            )
        ],
    ),
)
