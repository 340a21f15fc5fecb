"""The rows for calls that fail or hang on stock. Their steps are early, so a second try passes all others."""

from __future__ import annotations

from hfpatch._engine.rows import Fault, Fix, How, Kind, Step
from hfpatch._table.stock import (
    ARROW,
    BUILD,
    BUILDER,
    FEATURES,
    FOLDERS,
    JSON,
    MAKE_BUILDER,
    MAP,
    PARQUET,
    PREPARE,
    STREAMS,
    WRITER,
)

_AS_DATASET = f"{BUILDER}:DatasetBuilder.as_dataset"
_WEBDATASET = "datasets.packaged_modules.webdataset.webdataset:WebDataset"
_SELECT = f"{ARROW}:Dataset.select(indices, indices_cache_file_name)"
_FINALIZE = f"{WRITER}:ArrowWriter.finalize"

FIXES = (
    # JSON
    Fix(
        "mixed-json",
        Kind.CURE,
        "_fixes.loaders.mixed.builds",
        [
            Step(PREPARE, "prepare"),
            Step(_AS_DATASET, "as_dataset"),
            Step(f"{JSON}:Json._split_generators", "split"),
            Step(f"{JSON}:Json._generate_tables(self)", "tables"),
        ],
        [
            Fault(
                "json-mixed-types",
                "crash",
                ("2.14.0", "4.7.0"),
                "A JSON key whose values differ in type fails the load.",
                upstream=7322,
            ),
            Fault(
                "json-array-of-strings",
                "crash",
                ("2.14.0", "2.18.0"),
                "A JSON array of strings cannot be loaded.",
            ),
            Fault(
                "json-array-with-mark",
                "crash",
                ("2.14.0", "4.7.0"),
                "A JSON array with a byte order mark cannot be loaded.",
            ),
        ],
    ),
    # The other loaders
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.loaders.some_files",
        [
            Step(MAKE_BUILDER, "make_builder"),
            Step(BUILD, "build", How.ENTERS),
            Step(f"{BUILDER}:verify_splits", "verify_splits"),
        ],
        [
            Fault(
                "some-files",
                "crash",
                ("2.14.0", "5.1.0"),
                "A load of some files, by `data_files` or `data_dir`, fails as it has fewer rows or splits "
                "than the card.",
                upstream=7867,
            )
        ],
    ),
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.loaders.lost_files",
        [Step(_AS_DATASET, "as_dataset")],
        [
            Fault(
                "lost-arrow-file",
                "crash",
                ("2.14.0", None),
                "A cached build that has lost an Arrow file raises `FileNotFoundError` in every run.",
            )
        ],
    ),
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.loaders.long_slices",
        [Step("datasets.arrow_reader:_rel_to_abs_instr(rel_instr, name2len)", "to_absolute")],
        [
            Fault(
                "split-slice-too-long",
                "crash",
                ("2.0.0", "2.17.0"),
                "A slice such as `train[:1000]` fails on a shorter split.",
            )
        ],
    ),
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.loaders.parquet_columns",
        [
            Step(f"{PARQUET}:Parquet._info", "describe", releases=("2.15", None)),
            Step(f"{PARQUET}:Parquet._split_generators", "split", releases=("2.0", "2.15")),
        ],
        [
            Fault(
                "parquet-columns",
                "crash",
                ("2.13.0", "2.14.5"),
                "`columns` without `features` fails a Parquet load.",
            ),
            Fault(
                "parquet-fewer-columns",
                "crash",
                ("2.0.0", "5.0.1"),
                "`columns` fails a Parquet load whose `features`, or card, has more.",
            ),
        ],
    ),
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.loaders.large_row_groups",
        [Step(f"{PARQUET}:Parquet._generate_tables(self, files)", "tables")],
        [
            Fault(
                "large-row-group",
                "crash",
                ("2.4.0", None),
                "A Parquet row group with over 2 GB of nested strings or bytes fails the load.",
                upstream=7793,
                left="A load with `filters` or `on_bad_files` still fails.",
            )
        ],
    ),
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.loaders.arrow_files",
        [Step("datasets.packaged_modules.arrow.arrow:pa.ipc.open_stream", "open_stream")],
        [
            Fault(
                "arrow-file-format",
                "crash",
                ("2.13.0", "2.21.0"),
                "The `arrow` loader cannot read Arrow's file format, only its stream format.",
            )
        ],
    ),
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.loaders.json_absent_features",
        [
            Step(f"{JSON}:Json._cast_classlabels(pa_table)", "cast", releases=("2.0", "2.3")),
            Step(f"{JSON}:Json._cast_table(pa_table)", "cast", releases=("2.3", "2.8")),
        ],
        [
            Fault(
                "json-feature-missing",
                "crash",
                ("2.0.0", "2.8.0"),
                "A JSON load with `features` fails if a file has no row with one of them.",
            )
        ],
    ),
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.loaders.capital_fields",
        [Step(f"{_WEBDATASET}._get_pipeline_from_tar(tar_iterator)", "samples")],
        [
            Fault(
                "webdataset-upper-case",
                "crash",
                ("2.20.0", "4.1.0"),
                "A WebDataset field that is decoded raises `KeyError` if its name has a capital.",
                upstream=7726,
            )
        ],
    ),
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.loaders.sample_fields",
        [Step(f"{_WEBDATASET}._generate_examples", "examples")],
        [
            Fault(
                "webdataset-missing-field",
                "crash",
                ("2.16.0", "2.21.0"),
                "A WebDataset sample that lacks a field raises `KeyError`.",
                upstream=7004,
            )
        ],
    ),
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.loaders.null_file_names",
        [Step(f"{FOLDERS}:_nested_apply", "applying", How.DECORATES)],
        [
            Fault(
                "metadata-null-name",
                "crash",
                ("3.4.0", "4.8.0"),
                "A null `file_name` in a folder's metadata fails the load.",
            )
        ],
    ),
    # Transforms
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.transforms.table_batches",
        [Step(f"{ARROW}:Dataset.batch", "batch")],
        [
            Fault(
                "batch-table-format",
                "crash",
                ("2.21.0", "4.8.5"),
                "`Dataset.batch` fails in the Arrow format.",
            )
        ],
    ),
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.transforms.zero_workers",
        [Step(MAP, "map_rows", How.ENTERS)],
        [Fault("zero-workers", "crash", ("2.0.0", "4.1.0"), "`map` and `filter` refuse `num_proc=0`.")],
    ),
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.transforms.lone_worker",
        [Step(MAP, "map_rows")],
        [
            Fault(
                "lone-worker",
                "crash",
                ("4.1.0", None),
                "With `num_proc=1`, a function that cannot be pickled fails, though it needs no worker.",
            )
        ],
    ),
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.transforms.missing_folder",
        [Step(MAP, "map_rows", How.ENTERS), Step(f"{ARROW}:tempfile.NamedTemporaryFile", "temporary_file")],
        [
            Fault(
                "cache-folder-missing",
                "crash",
                ("2.0.0", "3.0.0"),
                "`map` fails if the folder of `cache_file_name` is not there.",
            )
        ],
    ),
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.transforms.memory_shuffle",
        [Step(f"{ARROW}:Dataset.shuffle(keep_in_memory)", "shuffle", How.ENTERS), Step(_SELECT, "select")],
        [
            Fault(
                "shuffle-in-memory",
                "crash",
                ("2.0.0", "2.6.0"),
                "`shuffle(keep_in_memory=True)` of a dataset in a file raises a `ValueError`.",
            )
        ],
    ),
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.transforms.select_nothing",
        [Step(_SELECT, "select")],
        [Fault("select-nothing", "crash", ("2.0.0", "2.1.0"), "`select([])` raises a `ValueError`.")],
    ),
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.transforms.uneven_blocks",
        [Step("datasets.table:ConcatenationTable.from_tables(tables, axis)", "from_tables")],
        [
            Fault(
                "uneven-blocks",
                "crash",
                ("2.0.0", "2.9.0"),
                "`concatenate_datasets(axis=1)` raises `ArrowInvalid` if two inputs are themselves "
                "concatenations that are cut at different rows.",
                upstream=5413,
            )
        ],
    ),
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.transforms.nested_column",
        [Step(f"{ARROW}:Column.__iter__", "each_value")],
        [
            Fault(
                "nested-column",
                "crash",
                ("4.0.0", "4.1.1"),
                "Iterating `dataset[name][field]` raises an `UnboundLocalError`.",
            )
        ],
    ),
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.transforms.empty_media",
        [Step(f"{ARROW}:Dataset._estimate_nbytes", "estimate_bytes")],
        [
            Fault(
                "save-empty-media",
                "crash",
                ("2.8.0", "5.2.0"),
                "Saving or pushing an empty dataset with an image or audio column divides by zero.",
            )
        ],
    ),
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.transforms.forked_loop",
        [Step(f"{WRITER}:ArrowWriter.__init__", "make_writer")],
        [
            Fault(
                "save-remote-workers",
                "hang",
                ("2.8.0", "4.8.0"),
                "With an older fsspec, `save_to_disk` to a remote store hangs if it has workers.",
                upstream=6936,
            )
        ],
    ),
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.transforms.chunk_hashes",
        [Step("datasets.fingerprint:Hasher.hash", "hashing", How.DECORATES)],
        releases=("2.16", "5.0.1"),
    ),
    # Values
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.values.no_columns",
        [
            Step(f"{WRITER}:ArrowWriter.write_batch(batch_examples)", "write_batch"),
            Step(_FINALIZE, "finalize"),
        ],
        [
            Fault(
                "batch-no-columns",
                "crash",
                ("2.0.0", None),
                "A batched `map` that removes all columns fails if one batch comes back as `{}`.",
                upstream=6188,
            )
        ],
    ),
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.values.failed_close",
        [Step(_FINALIZE, "finalize")],
        [
            Fault(
                "failed-close",
                "crash",
                ("2.0.0", None),
                'If closing a cache file fails, the error is "I/O operation on closed file".',
                upstream=8491,
            )
        ],
    ),
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.values.odd_tensors",
        [Step(f"{WRITER}:TypedSequence.__arrow_array__", "converting", How.DECORATES)],
        [
            Fault(
                "scalar-arrays",
                "crash",
                ("2.0.0", "2.9.0"),
                "A `map` fails if its function returns an array or tensor that has no dimension.",
            ),
            Fault(
                "bfloat16",
                "crash",
                ("2.0.0", "2.20.0"),
                "A `map` fails if its function returns a bfloat16 tensor.",
            ),
        ],
    ),
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.values.ignored_labels",
        [Step(f"{FEATURES}:ClassLabel.cast_storage(storage)", "cast_storage")],
        [
            Fault(
                "labels-negative",
                "crash",
                ("2.3.0", "2.4.0"),
                "A label of -100, which marks a token to ignore, raises `Class label -100 less than -1`.",
            )
        ],
    ),
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.values.encoded_translations",
        [
            Step(
                "datasets.features.translation:TranslationVariableLanguages.encode_example(translation_dict)",
                "encode",
            )
        ],
        [
            Fault(
                "translation-encoded-twice",
                "crash",
                ("2.0.0", "2.16.0"),
                "`TranslationVariableLanguages` refuses the rows that it has itself encoded.",
            )
        ],
    ),
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.values.column_named_self",
        [Step(f"{FEATURES}:Features.__init__", "making", How.DECORATES)],
        [
            Fault(
                "column-named-self",
                "crash",
                ("2.0.0", "2.11.0"),
                "A column that is named `self` raises `TypeError`.",
            )
        ],
    ),
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.values.label_ids",
        [Step(f"{FEATURES}:Features._from_yaml_list(yaml_data)", "from_yaml")],
        [
            Fault(
                "card-label-ids",
                "crash",
                ("2.6.0", "2.6.2"),
                "The labels in a newer dataset card, whose ids are strings, cannot be read.",
            )
        ],
    ),
    # Streams
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.streams.no_columns",
        [Step(f"{STREAMS}:_batch_to_examples", "splitting", How.DECORATES)],
        [
            Fault(
                "stream-no-columns",
                "crash",
                ("2.0.0", "3.3.0"),
                "A batched `map` of a stream raises a `RuntimeError` if a batch comes back with no columns.",
            )
        ],
    ),
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.streams.table_rows",
        [Step(f"{STREAMS}:IterableDataset.map(batched, batch_size)", "map_rows")],
        [
            Fault(
                "stream-arrow-rows",
                "crash",
                ("2.21.0", "3.0.2"),
                "A `map` of single rows of a stream in the Arrow format raises a `ValueError`.",
            )
        ],
    ),
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.streams.table_filters",
        [
            Step(f"{STREAMS}:FilteredExamplesIterable.__init__(ex_iterable, formatting)", "make_filter"),
            Step(f"{STREAMS}:_add_mask", "adding_masks", How.DECORATES),
            Step(f"{STREAMS}:FilteredExamplesIterable._iter_arrow(max_chunksize)", "tables"),
        ],
        [
            Fault(
                "stream-arrow-filter",
                "crash",
                ("3.3.0", "5.1.0"),
                "`filter` of a stream in the Arrow format raises a `ValueError`.",
            ),
            Fault(
                "stream-pandas-filter",
                "crash",
                ("3.3.0", "5.1.0"),
                "`filter` of a stream in the pandas format raises a `ValueError`.",
            ),
        ],
    ),
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.streams.shuffled_reshard",
        [Step(f"{STREAMS}:ArrowExamplesIterable.reshard_data_sources", "reshard")],
        [
            Fault(
                "stream-shuffle-reshard",
                "crash",
                ("4.6.0", "5.0.0"),
                "`reshard` after `shuffle` raises a `TypeError`.",
            )
        ],
    ),
    Fix(
        "failed-calls",
        Kind.CURE,
        "_fixes.streams.formatted_reshard",
        [Step(f"{STREAMS}:FormattedExamplesIterable.reshard_data_sources", "reshard")],
        [
            Fault(
                "stream-reshard",
                "crash",
                ("4.6.0", "4.8.0"),
                "`reshard` after a `map` or `filter` raises a `TypeError`.",
                upstream=8061,
            )
        ],
    ),
)
