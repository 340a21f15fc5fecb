"""The rows for an old `datasets` beside newer dependencies, where no other fix shares the attribute."""

from __future__ import annotations

import sys

from hfpatch._engine import gates
from hfpatch._engine.rows import Fix, How, Kind, Needs, Step, Target
from hfpatch._table.stock import (
    ARROW,
    FEATURES,
    FOLDERS,
    LOAD,
    PY_UTILS,
    before_import_of,
    beside,
    on_filesystem,
)

_CSV = "datasets.packaged_modules.csv.csv"
_NEWEST_PYTHON = beside("python", "3.14")


def _numpy_alias(name: str, value: str, before: str) -> Step:
    """`before` is the first release of `datasets` that does without the alias."""
    return Step(
        f"numpy:{name}",
        value,
        How.SUPPLIES,
        ("2.0", before),
        when=lambda: name not in vars(sys.modules["numpy"]),
    )


def _numpy_array(module: str, before: str) -> Step:
    return Step(f"datasets.{module}:np.array", "array", releases=("2.0", before), when=beside("numpy", "2"))


def _pandas_breaks() -> str | None:
    is_affected = gates.loaded("datasets") < (2, 17, 1) or gates.loaded("pandas") >= (3,)
    return None if is_affected else f"not needed with pandas {gates.version('pandas')}"


def _patterns_break() -> bool:
    """From 2.5 to 2.14.5 every load fails, since it asks whether the local disk is remote."""
    return (2, 5) <= gates.loaded("datasets") < (2, 14, 6) or gates.loaded("fsspec") >= (2023, 12)


def _python_breaks() -> str | None:
    is_affected = _NEWEST_PYTHON() or gates.loaded("dill") < (0, 3, 6) or gates.loaded("datasets") < (2, 7)
    return None if is_affected else "not needed with this Python and dill"


def _dill_misses_globals() -> bool:
    """Not on 3.13, where stock runs and its fingerprints name caches that exist."""
    return gates.loaded("dill") < ((0, 3, 8) if _NEWEST_PYTHON() else (0, 3, 5))


FIXES = (
    Fix(
        "newer-pyarrow",
        Kind.CURE,
        "_fixes.dependencies.newer_pyarrow",
        [Step("pyarrow:PyExtensionType", "PyExtensionType", How.SUPPLIES)],
        releases=("2.0", "2.14.7"),
        needs=[Needs("pyarrow", "21")],
        target=before_import_of("datasets.config"),
    ),
    Fix(
        "newer-pyarrow",
        Kind.CURE,
        "_fixes.dependencies.newer_pyarrow",
        [
            Step(f"{FEATURES}:_ArrayXDExtensionType", "register_array_types", How.RUNS),
            Step(f"{ARROW}:update_metadata_with_features(table, features)", "with_features"),
        ],
        releases=("2.0", "2.14.7"),
        needs=[Needs("pyarrow", "21")],
    ),
    Fix(
        "newer-pyarrow",
        Kind.CURE,
        "_fixes.dependencies.newer_pyarrow",
        [Step("datasets.table:pa.concat_tables", "concat_tables")],
        releases=("2.0", "2.15"),
        needs=[Needs("pyarrow", "20")],
    ),
    Fix(
        "newer-numpy",
        Kind.CURE,
        "_fixes.dependencies.newer_numpy",
        [
            _numpy_alias("object", "OBJECT", before="2.4"),
            _numpy_alias("bool", "BOOL", before="2.4"),
            _numpy_alias("str", "STR", before="2.4"),
            _numpy_alias("int", "INT", before="2.5"),
            _numpy_alias("unicode_", "UNICODE", before="3.1"),
            _numpy_array("formatting.formatting", before="2.21"),
            _numpy_array("formatting.torch_formatter", before="2.6"),
            _numpy_array("formatting.jax_formatter", before="2.6"),
            _numpy_array("features.features", before="3.1"),
        ],
        releases=("2.0", "3.1"),
        needs=[Needs("numpy", "1.24")],
    ),
    Fix(
        "newer-pandas",
        Kind.CURE,
        "_fixes.dependencies.newer_pandas",
        [
            Step(
                f"{_CSV}:_PANDAS_READ_CSV_DEPRECATED_PARAMETERS",
                "_fixes.dependencies.dropped_options:LEFT_OUT",
                How.SETS,
            ),
            Step(
                "datasets.io.json:JsonDatasetWriter._batch_json",
                "batch_json",
                releases=("2.11", "2.15"),
                when=beside("pandas", "2.1"),
            ),
            Step(
                f"{FOLDERS}:FolderBasedBuilder._read_metadata(metadata_file)",
                "read_metadata",
                releases=("2.5", None),
                when=beside("pandas", "3"),
            ),
        ],
        releases=("2.0", "4.6"),
        needs=[Needs("pandas", "2")],
        probe=_pandas_breaks,
    ),
    Fix(
        "newer-fsspec",
        Kind.CURE,
        "_fixes.dependencies.newer_fsspec",
        [
            Step(
                "datasets.utils.streaming_download_manager:fsspec.open", "open_file", releases=("2.0", "2.3")
            ),
            Step(
                "datasets.download.streaming_download_manager:fsspec.open",
                "open_file",
                releases=("2.3", None),
            ),
            Step("datasets.filesystems:is_remote_filesystem(fs)", "is_remote", releases=("2.0", "2.14.6")),
            Step(LOAD, "load", How.ENTERS, ("2.5", "2.14.6")),
            Step(
                "datasets.data_files:LocalFileSystem",
                "make_filesystem",
                releases=("2.0", "2.14"),
                when=_patterns_break,
            ),
            Step(
                "datasets.data_files:HfFileSystem",
                "make_filesystem",
                releases=("2.0", "2.14"),
                when=_patterns_break,
            ),
            *on_filesystem("find_filesystem", when=_patterns_break),
        ],
        releases=("2.0", "2.18"),
        needs=[Needs("fsspec", "2023.10")],
    ),
    Fix(
        "newer-torchvision",
        Kind.CURE,
        "_fixes.dependencies.newer_torchvision",
        [Step("torchvision.io:VideoReader", "VideoReader", How.SUPPLIES)],
        releases=("0.26", None),
        needs=[Needs("datasets", "3.4", "5")],
        target=Target("torchvision", "torchvision", "0", 0),
    ),
    Fix(
        "newer-python",
        Kind.CURE,
        "_fixes.dependencies.newer_python",
        [
            Step(
                "multiprocess.reduction:ForkingPickler.reducer_override",
                "reduce_code",
                How.SETS,
                when=beside("dill", before="0.3.6"),
            ),
            Step(
                "multiprocess.reduction:ForkingPickler._batch_setitems",
                "set_items",
                How.SETS,
                when=_NEWEST_PYTHON,
            ),
            Step(
                f"{PY_UTILS}:Pickler._batch_setitems", "set_items", How.SETS, ("2.0", "2.16"), _NEWEST_PYTHON
            ),
            Step(
                "datasets.utils._dill:Pickler._batch_setitems",
                "set_sorted_items",
                How.SETS,
                ("2.16", None),
                _NEWEST_PYTHON,
            ),
            Step("dill.detect:nestedglobals", "global_names", when=_dill_misses_globals),
        ],
        releases=("2.0", "4.4"),
        needs=[Needs("python", "3.11")],
        probe=_python_breaks,
    ),
    Fix(
        "newer-python",
        Kind.CURE,
        "_fixes.dependencies.newer_python",
        [Step("datasets.utils.version:Version.__hash__", "hash_version", How.SETS)],
        releases=("2.0", "2.7"),
        needs=[Needs("python", "3.11")],
        target=before_import_of("datasets.builder"),
    ),
)
