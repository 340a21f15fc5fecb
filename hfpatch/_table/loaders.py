"""The rows for the loaders, which turn files into a build."""

from __future__ import annotations

from hfpatch._engine import gates
from hfpatch._engine.rows import ALL, Fault, Fix, How, Kind, Step
from hfpatch._table.stock import (
    ARROW,
    BUILD,
    BUILDER,
    EXTRACT,
    FIND_DATASET,
    JSON,
    MAKE_BUILDER,
    PREPARE,
    PY_UTILS,
    if_present,
    look_at,
    on_filesystem,
)

_SAMPLES = "datasets.packaged_modules.webdataset.webdataset:WebDataset._get_pipeline_from_tar(tar_iterator)"
_JSON_TABLES = f"{JSON}:Json._generate_tables"
_JSON_LINES = f"{JSON}:paj.read_json"
_JSON_CAST = f"{JSON}:Json._cast_table"
_NOTE_JSON_BUILDER = Step(_JSON_TABLES, "_fixes.loaders.json_heads:tables")
# The file of a fix with these steps has a test for a build that stock has got wrong.
_REBUILDS = (
    Step(f"{BUILDER}:DatasetBuilder._build_cache_dir", "_fixes.loaders.rebuilds:name_folder"),
    Step(PREPARE, "_fixes.loaders.rebuilds:prepare"),
    Step(BUILD, "_fixes.loaders.rebuilds:build", How.ENTERS),
)
_LOOKS_AT_BUILDS = (
    look_at(f"{BUILDER}:DatasetBuilder._build_cache_dir", "_fixes.loaders.rebuilds:note_features"),
    look_at(PREPARE, "_fixes.loaders.rebuilds:look"),
)


def _pandas_is_misread() -> str | None:
    major, minor, _ = gates.loaded("pandas")
    return None if major >= 2 and minor < 3 else f"not needed with pandas {gates.version('pandas')}"


FIXES = (
    # Finding the files, and telling a build of other files
    Fix(
        "right-rows",
        Kind.CORRECTION,
        "_fixes.loaders.changed_files",
        [*_REBUILDS, Step(BUILD, "build", How.ENTERS)],
        [
            Fault(
                "changed-card-files",
                "wrong data",
                ("2.14.0", None),
                "A config in a local folder's card gives the old rows after its files have changed.",
            )
        ],
        releases=ALL,
        looks=_LOOKS_AT_BUILDS,
    ),
    Fix(
        "right-rows",
        Kind.CORRECTION,
        "_fixes.loaders.replaced_archives",
        [Step(f"{EXTRACT}:ExtractManager._get_output_path(path)", "output_path")],
        [
            Fault(
                "replaced-compressed-file",
                "wrong data",
                ("2.0.0", "2.19.0"),
                "A local `.gz` or `.zip` that is replaced under its name gives the old rows.",
                upstream=2956,
            ),
            Fault(
                "replaced-tar",
                "wrong data",
                ("2.0.0", None),
                "A local tar that is replaced under its name gives the old rows.",
            ),
        ],
        looks=[look_at(f"{EXTRACT}:ExtractManager._get_output_path(path)")],
    ),
    Fix(
        "right-rows",
        Kind.CORRECTION,
        "_fixes.loaders.card_revisions",
        _REBUILDS,
        [
            Fault(
                "card-revisions",
                "wrong data",
                ("2.14.0", "2.16.0"),
                "A config in a Hub card gives the rows of its first load, whatever the revision.",
            )
        ],
        looks=_LOOKS_AT_BUILDS,
    ),
    # Not on the class methods that list the files: a stream holds one, and dill would hash the stub's code.
    Fix(
        "right-rows",
        Kind.CORRECTION,
        "_fixes.loaders.hidden_files",
        [
            *_REBUILDS,
            Step("datasets.download.download_manager:_IterableFromGenerator.__iter__", "each_file"),
            Step("datasets.download.streaming_download_manager:_IterableFromGenerator.__iter__", "each_file"),
        ],
        [
            Fault(
                "hidden-files",
                "lost data",
                ("2.4.0", "2.15.0"),
                "A local data file whose name starts with `.` or `__` is silently skipped, though it was "
                "asked for.",
                left="One that starts with `__`, or lies beside more than `.md` and `.py` files, is only"
                " warned of, since it may hold no rows.",
            )
        ],
        looks=_LOOKS_AT_BUILDS,
    ),
    Fix(
        "right-rows",
        Kind.CORRECTION,
        "_fixes.loaders.linked_files",
        [
            *_REBUILDS,
            Step(MAKE_BUILDER, "make_builder"),
            Step(FIND_DATASET, "find_dataset"),
            Step("datasets.data_files:DataFilesDict.from_patterns", "resolve"),
            *on_filesystem("find_filesystem"),
        ],
        [
            Fault(
                "linked-files",
                "lost data",
                ("2.14.0", "3.3.0"),
                "With fsspec 2023.10 or later, a pattern silently passes over local files that are "
                "symbolic links.",
                left="Links beside files that stock finds are only warned of, since reading them could "
                "fail a load that works.",
            )
        ],
        looks=_LOOKS_AT_BUILDS,
    ),
    Fix(
        "disk-space",
        Kind.CURE,
        "_fixes.loaders.disk_space",
        [Step(f"{PY_UTILS}:has_sufficient_disk_space(directory)", "has_space")],
    ),
    Fix(
        "fast-loads",
        Kind.CURE,
        "_fixes.loaders.fast_loads",
        [
            Step(f"{ARROW}:concat_tables", "concatenate"),
            Step("datasets.arrow_reader:BaseReader._read_files(files, in_memory)", "read_files"),
            Step("datasets.table:InMemoryTable.from_file(filename)", "from_file"),
            Step("datasets.table:MemoryMappedTable.from_file(filename)", "from_file"),
        ],
        releases=("2.0", "2.17"),
    ),
    # JSON
    Fix(
        "right-rows",
        Kind.CURE,
        "_fixes.loaders.json_missing_columns",
        [Step(BUILD, "build", How.ENTERS), Step(_JSON_TABLES, "tables")],
        [
            Fault(
                "json-missing-columns",
                "crash",
                ("2.0.0", "3.0.1"),
                "A JSON build fails if a later file has no row with one of the columns.",
            )
        ],
    ),
    Fix(
        "right-rows",
        Kind.CORRECTION,
        "_fixes.loaders.json_first_row",
        [*_REBUILDS, _NOTE_JSON_BUILDER, Step(f"{JSON}:json.load", "load")],
        [
            Fault(
                "json-first-row",
                "lost data",
                ("2.0.0", "2.12.0"),
                "A JSON array loses the keys that its first row lacks.",
                left="Without `features`, in several files, an archive or a file with no JSON ending, it"
                " is only warned of. A wrong build of stock's is found only if the fault shows in "
                "the first 32 kB of a split's first local file.",
            )
        ],
        looks=[*_LOOKS_AT_BUILDS, _NOTE_JSON_BUILDER, look_at(f"{JSON}:json.load")],
    ),
    Fix(
        "newer-data",
        Kind.CURE,
        "_fixes.values.json_values",
        [Step(_JSON_TABLES, "load_tables"), Step(_JSON_LINES, "parse_lines")],
        releases=("2.0", "4.7"),
    ),
    Fix(
        "right-rows",
        Kind.CORRECTION,
        "_fixes.loaders.json_null_lists",
        [*_REBUILDS, _NOTE_JSON_BUILDER, Step(_JSON_LINES, "parse")],
        [
            Fault(
                "json-null-lists",
                "wrong data",
                ("2.0.0", "5.2.0"),
                "With pyarrow before 27, the items of JSON lists move to other rows, or are garbage, "
                "after a list that starts with `null`.",
                left="A wrong build of stock's is found only if the fault shows in the first 32 kB of a "
                "split's first local file.",
            )
        ],
        looks=[*_LOOKS_AT_BUILDS, _NOTE_JSON_BUILDER, look_at(_JSON_LINES)],
    ),
    Fix(
        "right-rows",
        Kind.CORRECTION,
        "_fixes.loaders.json_numbers",
        [
            *_REBUILDS,
            Step(f"{JSON}:ujson_loads", "noting_text", How.DECORATES),
            Step(f"{JSON}:pd.read_json", "read_with_pandas"),
            Step(_JSON_CAST, "cast"),
        ],
        [
            Fault(
                "json-array-numbers",
                "wrong data",
                ("2.20.0", "4.7.0"),
                "In a JSON array, 0.3 becomes 0.30000000000000004, and a large integer in a column with a"
                " null loses digits.",
                left="A wrong build of stock's is found only if the fault shows in the first 32 kB of a "
                "split's first local file.",
            ),
            Fault(
                "json-field-numbers",
                "wrong data",
                ("2.20.0", None),
                "In a JSON `field`, floats are rounded to ten decimals, and a large integer in a column "
                "with a null loses digits.",
                left="A wrong build of stock's is found only if the fault shows in the first 32 kB of a "
                "split's first local file.",
            ),
            Fault(
                "json-array-decimals",
                "wrong data",
                ("4.7.0", None),
                "In a JSON array, floats are rounded to ten decimals, so 1e-12 becomes 0.",
                left="A wrong build of stock's is found only if the fault shows in the first 32 kB of a "
                "split's first local file.",
            ),
            Fault(
                "json-byte-order-mark",
                "wrong data",
                ("4.7.0", "5.0.1"),
                "JSON Lines with a byte order mark fail, or their objects get each other's keys, and an "
                "array with one fails.",
                upstream=8243,
                left="A build that stock has made of such lines is used.",
            ),
        ],
        looks=[
            *_LOOKS_AT_BUILDS,
            Step(f"{JSON}:ujson_loads", "looking_at_text", How.DECORATES),
            look_at(f"{JSON}:pd.read_json", "look_at_pandas"),
            look_at(_JSON_CAST, "look_at_table"),
        ],
    ),
    Fix(
        "null-columns",
        Kind.CURE,
        "_fixes.values.null_columns",
        [Step(_JSON_CAST, "cast_json")],
        releases=("4.0", None),
    ),
    Fix(
        "right-rows",
        Kind.CORRECTION,
        "_fixes.loaders.json_null_objects",
        [*_REBUILDS, Step(_JSON_CAST, "cast")],
        [
            Fault(
                "json-null-objects",
                "wrong data",
                ("4.1.0", "4.6.0"),
                "A null among JSON objects that `features` wants as strings is garbled, or fails the load.",
                left="A wrong build of stock's is found only if the fault shows in the first 32 kB of a "
                "split's first local file.",
            )
        ],
        looks=[*_LOOKS_AT_BUILDS, look_at(_JSON_CAST)],
    ),
    Fix(
        "right-rows",
        Kind.CURE,
        "_fixes.loaders.json_differing_keys",
        [Step(f"{JSON}:find_mixed_struct_types_field_paths", "mixed_fields")],
        [
            Fault(
                "json-differing-keys",
                "crash",
                ("4.7.0", "4.8.0"),
                "A JSON load fails with `KeyError` if a row lacks a key that the first row has.",
                upstream=8069,
            )
        ],
    ),
    # The other formats
    Fix(
        "right-rows",
        Kind.CURE,
        "_fixes.loaders.csv_options",
        [
            if_present("datasets.packaged_modules.csv.csv:CsvConfig.read_csv_kwargs", "OPTIONS", How.SETS),
            if_present("datasets.packaged_modules.csv.csv:CsvConfig.pd_read_csv_kwargs", "OPTIONS", How.SETS),
        ],
        [
            Fault(
                "csv-options",
                "crash",
                ("2.0.0", "5.0.1"),
                "With pandas 2.0 to 2.2 or 3.0 to 3.2, `on_bad_lines` and `encoding_errors` are dropped, "
                "so a bad line fails the load.",
                upstream=8358,
            )
        ],
        probe=_pandas_is_misread,
    ),
    Fix(
        "right-rows",
        Kind.CURE,
        "_fixes.loaders.last_paragraph",
        [Step("datasets.packaged_modules.text.text:Text._generate_tables(files)", "tables")],
        [
            Fault(
                "text-last-paragraph",
                "hang",
                ("2.0.0", "2.8.0"),
                '`sample_by="paragraph"` never ends, unless the file ends with an empty line.',
                upstream=5319,
            )
        ],
    ),
    Fix(
        "right-rows",
        Kind.CORRECTION,
        "_fixes.loaders.sample_keys",
        [
            *_REBUILDS,
            Step(_SAMPLES, "samples"),
        ],
        [
            Fault(
                "webdataset-dotted-folders",
                "wrong data",
                ("2.16.0", "3.0.1"),
                "WebDataset samples under a folder with a dot in its name, such as `./`, are merged into "
                "one row.",
                upstream=7144,
            )
        ],
        looks=[*_LOOKS_AT_BUILDS, Step(_SAMPLES, "looking_at_samples")],
    ),
)
