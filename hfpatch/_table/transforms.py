"""The rows for the transforms of a `Dataset`, and for reading the rows that they select."""

from __future__ import annotations

import sys

from hfpatch._engine.rows import Fault, Fix, How, Kind, Needs, Step
from hfpatch._table.stock import (
    ARROW,
    FILTER,
    FROM_BUFFER,
    MAP,
    SAVE,
    SORT,
    WRITER,
    as_looks,
    look_at,
    on_concatenation,
)

_FORMATTING = "datasets.formatting.formatting"
_MASK = f"{ARROW}:get_indices_from_mask_function(function, batched)"
_INTERLEAVE = f"{ARROW}:_interleave_map_style_datasets(datasets, probabilities, stopping_strategy)"
_PUSH = f"{ARROW}:Dataset._push_parquet_shards_to_hub(num_shards, num_proc)"


def _takes_any_scalar_for_true() -> bool:
    return bool(sys.modules["pyarrow"].scalar(False))


FIXES = (
    Fix(
        "exact-values",
        Kind.CURE,
        "_fixes.values.corrupt_maps",
        [Step(MAP, "check", How.ENTERS)],
        releases=("2.8", "4.1"),
    ),
    Fix(
        "right-rows",
        Kind.CORRECTION,
        "_fixes.transforms.axis_fingerprint",
        [*on_concatenation("concatenate"), Step(MAP, "_fixes.transforms.cached_maps:check", How.ENTERS)],
        [
            Fault(
                "axis-fingerprint",
                "wrong data",
                ("2.0.0", "5.2.0"),
                "Datasets concatenated with `axis=0` and with `axis=1` get one fingerprint, so a `map` of"
                " one is served the cache of the other.",
                left="Only the second axis that one process uses gets another fingerprint. The cache of "
                "another job's axis is still served, with a warning if a `map` by rows then has the"
                " wrong count of rows.",
            )
        ],
        looks=as_looks(on_concatenation("look")),
    ),
    Fix(
        "right-rows",
        Kind.CORRECTION,
        "_fixes.transforms.batch_numbers",
        [
            Step(MAP, "map_rows"),
            Step(FILTER, "filter_rows"),
            Step(f"{ARROW}:Dataset._iter_batches(batch_size, decoded)", "batches"),
            Step(f"{ARROW}:enumerate", "enumerate_batches", How.SETS),
        ],
        [
            Fault(
                "batch-numbers",
                "wrong data",
                ("2.6.0", "2.6.1"),
                "`filter` over several batches keeps the wrong rows, and a batched `map` gets wrong "
                "indices or loses its last rows.",
                upstream=5113,
            )
        ],
        looks=[look_at(MAP, "look_at_map"), look_at(FILTER, "look_at_filter")],
    ),
    Fix(
        "right-rows",
        Kind.CORRECTION,
        "_fixes.transforms.empty_selections",
        [Step(MAP, "map_rows"), Step(FILTER, "filter_rows")],
        [
            Fault(
                "empty-selection",
                "wrong data",
                ("2.0.0", "2.6.0"),
                "After a `filter` that keeps nothing, `save_to_disk` writes all rows of the input and "
                "`unique` lists their values.",
                upstream=5043,
            ),
            Fault(
                "filter-empty-selection",
                "wrong data",
                ("2.0.0", "2.6.0"),
                "A `filter` of an empty selection gives a dataset that has rows again, or that cannot be "
                "read.",
                upstream=5087,
            ),
            Fault(
                "empty-map-keeps-columns",
                "wrong data",
                ("2.0.0", "2.1.0"),
                "`map` of an empty dataset ignores `remove_columns`.",
            ),
        ],
        looks=[look_at(MAP, "look_at_map")],
    ),
    Fix(
        "right-rows",
        Kind.CORRECTION,
        "_fixes.transforms.arrow_masks",
        [Step(_MASK, "indices", when=_takes_any_scalar_for_true)],
        [
            Fault(
                "arrow-mask",
                "wrong data",
                ("2.0.0", "3.3.0"),
                "`filter` keeps every row if its function returns an Arrow array, as those of "
                "`pyarrow.compute` do.",
                left="A cache that stock wrote is still served, since only a call of the function would "
                "tell it from a filter that rightly keeps every row.",
            )
        ],
        looks=[Step(_MASK, "looking_at_masks", when=_takes_any_scalar_for_true)],
    ),
    Fix(
        "right-rows",
        Kind.CORRECTION,
        "_fixes.transforms.sorted_selections",
        [Step(SORT, "sort")],
        [
            Fault(
                "sort-selection",
                "lost data",
                ("2.10.0", "2.10.1"),
                "`sort` loses rows of a selection that repeats some, and fails on one that leaves some out.",
                upstream=5587,
            )
        ],
        looks=[look_at(SORT)],
    ),
    Fix(
        "right-rows",
        Kind.CORRECTION,
        "_fixes.transforms.indices_buffer",
        [Step(FROM_BUFFER, "from_buffer")],
        [
            Fault(
                "indices-buffer",
                "wrong data",
                ("2.0.0", "5.2.0"),
                "`Dataset.from_buffer` takes its row numbers from the data and not from `indices_buffer`.",
            )
        ],
        looks=[look_at(FROM_BUFFER)],
    ),
    Fix(
        "right-rows",
        Kind.CORRECTION,
        "_fixes.transforms.pickled_slices",
        [
            Step("datasets.table:ConcatenationTable.__getstate__", "get_state", releases=("2.0", "2.19")),
            Step(
                "datasets.table:ConcatenationTable.__setstate__(state)", "set_state", releases=("2.19", None)
            ),
        ],
        [
            Fault(
                "pickled-slice",
                "lost data",
                ("2.0.0", "2.19.0"),
                "A slice of a concatenation loses, in a worker or a pickle, the columns that only the "
                "other parts have.",
                upstream=6715,
                left="A cache that stock's workers wrote without such a column is still served, since "
                "the fingerprint is that of a right call.",
            ),
            Fault(
                "pickled-empty-slice",
                "crash",
                ("2.0.0", None),
                "An empty slice of a concatenation cannot be unpickled.",
            ),
        ],
        looks=[look_at("datasets.table:ConcatenationTable.__getstate__", releases=("2.0", "2.19"))],
    ),
    Fix(
        "right-rows",
        Kind.CORRECTION,
        "_fixes.transforms.interleaves",
        [Step(_INTERLEAVE, "interleave")],
        [
            Fault(
                "interleave-each-once",
                "lost data",
                ("4.2.0", "4.6.0"),
                "`all_exhausted_without_replacement` with no probabilities stops with the shortest dataset.",
                upstream=7955,
            ),
            Fault(
                "interleave-never-drawn",
                "hang",
                ("2.5.0", "5.1.0"),
                "`interleave_datasets` with `all_exhausted` and a probability of 0 runs until memory is "
                "full.",
            ),
            Fault(
                "interleave-once-never-drawn",
                "hang",
                ("4.2.0", None),
                "`all_exhausted_without_replacement` with a probability of 0 never ends.",
            ),
        ],
        looks=[look_at(_INTERLEAVE)],
    ),
    Fix(
        "right-rows",
        Kind.CURE,
        "_fixes.transforms.long_take",
        [Step(f"{ARROW}:Dataset.take(n)", "take")],
        [
            Fault(
                "take-too-many",
                "crash",
                ("2.19.0", "5.2.0"),
                "`Dataset.take` raises an `IndexError` if the dataset has fewer rows.",
            )
        ],
    ),
    # Saves and uploads
    Fix(
        "right-rows",
        Kind.CURE,
        "_fixes.transforms.empty_saves",
        [Step(SAVE, "save")],
        [
            Fault(
                "save-empty",
                "crash",
                ("4.5.0", None),
                "A dataset with no rows is saved with no shard, and `load_from_disk` raises an `IndexError`.",
            )
        ],
    ),
    Fix(
        "right-rows",
        Kind.CURE,
        "_fixes.transforms.large_rows",
        [Step(SAVE, "save")],
        [
            Fault(
                "save-large-rows",
                "crash",
                ("2.8.0", "4.5.0"),
                "`save_to_disk` raises an `IndexError` if the rows are larger than `max_shard_size`, or "
                "fewer than `num_proc`.",
                upstream=7912,
                left="It still fails if only the files that the rows name make them so large.",
            )
        ],
    ),
    Fix(
        "right-rows",
        Kind.CORRECTION,
        "_fixes.transforms.pushed_shards",
        [Step(_PUSH, "push")],
        [
            Fault(
                "push-one-shard",
                "lost data",
                ("4.0.0", "4.7.0"),
                "`push_to_hub` with `num_shards=1` and several workers uploads only the first worker's rows.",
                upstream=8044,
            ),
            Fault(
                "push-few-shards",
                "lost data",
                ("4.0.0", "5.2.0"),
                "`push_to_hub` with more workers than `num_shards` drops the rows of the workers that are"
                " too many.",
                upstream=8044,
            ),
        ],
        looks=[look_at(_PUSH)],
    ),
    # The rows of a shuffle, a split or a filter
    Fix(
        "fast-rows",
        Kind.CURE,
        "_fixes.selections.gathering",
        [
            Step("datasets.table:IndexedTableMixin.fast_gather", "gather", How.DECORATES),
            Step(f"{_FORMATTING}:_query_table_with_indices_mapping", "query_selection", How.DECORATES),
        ],
    ),
    Fix(
        "fast-rows",
        Kind.CURE,
        "_fixes.selections.python_values",
        [
            Step(f"{_FORMATTING}:PythonArrowExtractor.extract_batch", "of_batch", How.DECORATES),
            Step(f"{_FORMATTING}:PythonArrowExtractor.extract_column", "of_column", How.DECORATES),
        ],
    ),
    # In an older pyarrow, a null in any row of the file's chunk changes the type of a row.
    Fix(
        "fast-rows",
        Kind.CURE,
        "_fixes.selections.numpy_values",
        [
            Step(f"{_FORMATTING}:NumpyArrowExtractor.extract_batch", "joining", How.DECORATES),
            Step(f"{_FORMATTING}:NumpyArrowExtractor.extract_column", "joining", How.DECORATES),
        ],
        needs=[Needs("pyarrow", "11")],
    ),
    Fix(
        "fast-rows",
        Kind.CURE,
        "_fixes.selections.parquet",
        [
            Step("datasets.io.parquet:ParquetDatasetWriter._write", "write"),
            Step("datasets.io.parquet:query_table", "query"),
        ],
    ),
    Fix(
        "fast-rows",
        Kind.CURE,
        "_fixes.selections.sorting",
        [Step(f"{ARROW}:pc.sort_indices", "sort_indices")],
        releases=("2.10", None),
        needs=[Needs("pyarrow", before="19")],
    ),
    # The work around the function of a map or a filter
    Fix(
        "fast-maps",
        Kind.CURE,
        "_fixes.selections.single_rows",
        [
            Step(f"{ARROW}:Dataset._map_single", "mapping", How.DECORATES),
            Step(f"{ARROW}:Dataset.__iter__", "iterating", How.DECORATES),
            Step(f"{_FORMATTING}:LazyRow.__init__", "making_row", How.DECORATES),
            Step(f"{_FORMATTING}:LazyRow.format", "reading", How.DECORATES),
        ],
        releases=("2.11", None),
    ),
    Fix(
        "fast-maps",
        Kind.CURE,
        "_fixes.maps.filters",
        [Step(_MASK, "indices")],
        releases=("2.8", None),
    ),
    Fix(
        "fast-maps",
        Kind.CURE,
        "_fixes.maps.numbers",
        [
            Step(f"{WRITER}:cast_to_python_objects", "converting", How.DECORATES),
            Step(f"{WRITER}:list_of_np_array_to_pyarrow_listarray", "stacking", How.DECORATES),
        ],
    ),
    Fix(
        "fast-maps",
        Kind.CURE,
        "_fixes.maps.vocabularies",
        [Step("datasets.utils._dill:_save_transformersPreTrainedTokenizerBase", "save_tokenizer")],
        releases=("2.16", None),
    ),
)
