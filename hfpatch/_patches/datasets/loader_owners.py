"""The one hook on each attribute of a loader that several patches need. It is laid out as `owners.py` is."""

from __future__ import annotations

from hfpatch._engine import gates
from hfpatch._engine.patch import Call, Hook, Release
from hfpatch._engine.registry import is_applied
from hfpatch._patches.datasets.right_rows import corrects

_JSON = "datasets.packaged_modules.json.json"


def load_hooks(release: Release) -> list[Hook]:
    return [Hook("datasets.load", "load_dataset", _load, ("streaming",))]


def filesystem_hooks(release: Release) -> list[Hook]:
    name = "url_to_fs" if release >= (2, 19) else "get_fs_token_paths"
    return [Hook("datasets.data_files", name, _find_filesystem)]


def table_hooks(release: Release) -> list[Hook]:
    kinds = ("InMemoryTable", "MemoryMappedTable")
    return [Hook("datasets.table", f"{kind}.from_file", _open_table, ("filename",)) for kind in kinds]


def json_hooks(release: Release) -> list[Hook]:
    return [Hook(_JSON, "Json._generate_tables", _json_tables), Hook(_JSON, "paj.read_json", _parse_lines)]


def json_cast_hooks(release: Release) -> list[Hook]:
    return [Hook(_JSON, "Json._cast_table", _cast_json)]


def _load(call: Call) -> object:
    if is_applied("newer-fsspec"):
        from hfpatch._patches.datasets.drift import newer_fsspec

        if newer_fsspec.fails_every_load(gates.loaded("datasets")):
            call = call.through(newer_fsspec.load)
    if is_applied("offline-cache"):
        from hfpatch._patches.datasets.offline import offline_cache

        call = call.through(offline_cache.load)
    return call()


def _find_filesystem(call: Call) -> object:
    if is_applied("newer-fsspec"):
        from hfpatch._patches.datasets.drift import newer_fsspec

        if newer_fsspec.has_other_patterns(gates.loaded("datasets")):
            call = call.through(newer_fsspec.find_filesystem)
    if corrects("linked_files"):
        from hfpatch._patches.datasets.right_rows import linked_files

        call = call.through(linked_files.find_filesystem)
    return call()


def _open_table(call: Call) -> object:
    if is_applied("safe-files") and gates.loaded("datasets") < (2, 14, 7):
        from hfpatch._patches.datasets.security.safe_files import pickled_types

        call = call.through(pickled_types.open_guarded)
    if is_applied("fast-loads"):
        from hfpatch._patches.datasets.speed import fast_loads

        call = call.through(fast_loads.from_file)
    return call()


def _has_our_json() -> bool:
    return is_applied("newer-data") and gates.loaded("datasets") < (4, 7)


def _json_tables(call: Call) -> object:
    if _has_our_json():
        from hfpatch._patches.datasets.drift import json_values

        call = call.through(json_values.load_tables)
    if corrects("json_first_row") or corrects("json_null_lists"):
        from hfpatch._patches.datasets.right_rows import json_heads

        call = call.through(json_heads.tables)
    if corrects("json_missing_columns"):
        from hfpatch._patches.datasets.right_rows import json_missing_columns

        call = call.through(json_missing_columns.tables)
    return call()


def _parse_lines(call: Call) -> object:
    if corrects("json_null_lists"):
        from hfpatch._patches.datasets.right_rows import json_null_lists

        call = call.through(json_null_lists.parse)
    if _has_our_json():
        from hfpatch._patches.datasets.drift import json_values

        call = call.through(json_values.parse_lines)
    return call()


def _cast_json(call: Call) -> object:
    if corrects("json_null_objects"):
        from hfpatch._patches.datasets.right_rows import json_null_objects

        call = call.through(json_null_objects.cast)
    if is_applied("null-columns"):
        from hfpatch._patches.datasets.backports import null_columns

        call = call.through(null_columns.cast_json)
    if corrects("json_numbers"):
        from hfpatch._patches.datasets.right_rows import json_numbers

        call = call.through(json_numbers.cast)
    return call()
