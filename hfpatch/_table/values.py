"""The rows for values on their way through features, casts, the writer, formats and exports."""

from __future__ import annotations

from hfpatch._engine.rows import ALL, Fault, Fix, How, Kind, Needs, Step
from hfpatch._table.stock import (
    ARROW,
    BUILD,
    FEATURES,
    FROM_BUFFER,
    PARQUET,
    STREAMS,
    WRITER,
    has,
    if_present,
    look_at,
    on_concatenation,
)

_ARRAY_ROWS = f"{FEATURES}:ArrayExtensionArray.to_pylist"
_CAST_FOR_WRITER = f"{WRITER}:cast_array_to_feature"
_CAST_LABELS = f"{FEATURES}:ClassLabel.cast_storage(storage)"
_MEDIA = ("Image", "Audio", "Video", "Pdf", "Nifti")


def _on_writer(method: str, parameters: str, function: str) -> list[Step]:
    """Later releases have moved the work of some methods into a private one."""
    private = f"{WRITER}:ArrowWriter._{method}({parameters})"
    public = Step(f"{WRITER}:ArrowWriter.{method}({parameters})", function, when=lambda: not has(private))
    return [if_present(private, function), public]


FIXES = (
    # Strings from pandas 3
    Fix(
        "newer-pandas",
        Kind.CURE,
        "_fixes.dependencies.newer_pandas",
        [
            *on_concatenation("concatenate"),
            if_present(_CAST_LABELS, "_fixes.values.labels:read_names", releases=("2.0", "5.2")),
            *(
                if_present(f"datasets.features:{name}.cast_storage(storage)", "cast_storage")
                for name in _MEDIA
            ),
        ],
        [
            Fault(
                "image-large-types",
                "crash",
                ("2.0.0", "4.6.0"),
                "A cast to `Image` or `Audio` fails for large binary values, and to `Image` before 4.3 "
                "for large strings.",
                checked="read",
                left="Only large strings are cured, and only beside pandas 3. Otherwise cast to `binary`"
                " or `string` first.",
            )
        ],
        releases=ALL,
        needs=[Needs("pandas", "3")],
    ),
    # The writer
    Fix(
        "large-batches",
        Kind.CURE,
        "_fixes.values.large_batches",
        [
            *_on_writer("write_batch", "batch_examples", "write_batch"),
            *_on_writer("write_table", "pa_table", "write_table"),
            *_on_writer("write_rows_on_file", "", "write_rows"),
            Step(f"{WRITER}:ArrowWriter.write_examples_on_file", "write_examples"),
        ],
    ),
    Fix(
        "null-columns",
        Kind.CURE,
        "_fixes.values.null_columns",
        [
            *_on_writer("write_batch", "batch_examples", "write_batch"),
            *_on_writer("write_table", "pa_table", "write_table"),
            *_on_writer("write_rows_on_file", "", "write_rows"),
            *on_concatenation("concatenate"),
            Step(FROM_BUFFER, "from_buffer"),
            Step(BUILD, "build", How.ENTERS),
        ],
    ),
    # Before 2.10 a file has the chunks that the writer was given.
    Fix(
        "fast-rows",
        Kind.CURE,
        "_fixes.selections.writing",
        _on_writer("write_batch", "batch_examples", "write_batch"),
        releases=("2.10", None),
    ),
    # Casts
    Fix(
        "exact-values",
        Kind.CURE,
        "_fixes.values.values_as_text",
        [Step(_CAST_FOR_WRITER, "cast")],
        releases=("2.0", "2.19"),
    ),
    Fix(
        "exact-values",
        Kind.CORRECTION,
        "_fixes.values.nested_casts",
        [
            Step(_CAST_FOR_WRITER, "cast_for_writer"),
            Step(f"{WRITER}:array_cast", "narrow_integers", releases=("2.0", "2.17")),
            Step("datasets.table:cast_table_to_schema(table, schema)", "cast_table"),
            Step("datasets.table:cast_table_to_features(table, features)", "cast_table"),
            Step(f"{ARROW}:Dataset.cast(features, batch_size, num_proc)", "_fixes.values.cached_casts:cast"),
        ],
        [
            Fault(
                "null-lists-untouched",
                "wrong data",
                ("2.0.0", "2.2.0"),
                "A list that is `None` becomes `[]` in any `map`, load or cast, even if its type stays.",
                upstream=4282,
                left="A `cast` is computed again. A cache that `map` or a load wrote without hfpatch is "
                "still served, since nothing in it shows the fault.",
            ),
            Fault(
                "null-lists-cast",
                "wrong data",
                ("2.0.0", "2.17.0"),
                "A list that is `None` becomes `[]` when the type of its items changes, as that of "
                "`input_ids` does unasked. From 2.7 this needs pyarrow before 10.",
                upstream=6283,
                left="A `cast` is computed again. A cache that `map` or a load wrote without hfpatch is "
                "still served, since nothing in it shows the fault.",
            ),
            Fault(
                "null-lists-sliced",
                "crash",
                ("2.7.0", "2.17.0"),
                "A cast of lists fails with `Null bitmap with offsets slice not supported` if a batch "
                "after the first has a `None`.",
                upstream=6283,
            ),
            Fault(
                "sliced-lists-corrupt",
                "wrong data",
                ("2.17.0", "4.1.0"),
                "With pyarrow before 21, a cast writes a corrupt file if a later batch of lists has a "
                "`None` or a fixed size, and so does a save of lists of labels or media. Reading it gives"
                " other values or aborts the process.",
                left="A `cast` is computed again. A cache that `map` or a load wrote without hfpatch is "
                "still served. A `map` warns if its first batches are corrupt.",
            ),
            Fault(
                "fixed-to-any-length",
                "wrong data",
                ("2.0.0", "2.15.0"),
                "A cast from lists of a fixed size to plain lists leaves each row one item, mostly of "
                "another row. With pyarrow 15, 2.15 and 2.16 give each batch the first rows.",
                upstream=6243,
                left="A `cast` is computed again. A cache that `map` or a load wrote without hfpatch is "
                "still served, since nothing in it shows the fault.",
            ),
            Fault(
                "fixed-size-nulls",
                "wrong data",
                ("2.0.0", "2.17.0"),
                "A cast to lists of a fixed size turns `None` into a list of nulls, or fails. With "
                "pyarrow before 15, 2.17 to 2.20 move the `None` of a later batch.",
                upstream=6283,
                left="A `cast` is computed again. A cache that `map` or a load wrote without hfpatch is "
                "still served, since nothing in it shows the fault.",
            ),
            Fault(
                "fixed-size-sliced",
                "crash",
                ("2.0.0", "2.17.0"),
                "A cast or `map` of lists of a fixed size fails with `Couldn't cast array of type "
                "fixed_size_list` if it takes several batches.",
                upstream=6283,
            ),
            Fault(
                "fixed-size-other-rows",
                "wrong data",
                ("2.0.0", None),
                "A cast to lists of a fixed size gives rows the items of others, or drops rows, if an "
                "earlier row is `None` or was filtered out for its length. Before 2.17 it mostly fails.",
                upstream=8398,
                left="A `cast` is computed again. A cache that `map` or a load wrote without hfpatch is "
                "still served, since nothing in it shows the fault.",
            ),
            Fault(
                "large-list-nulls",
                "crash",
                ("2.21.0", "5.0.1"),
                "A cast of a `LargeList` that has a `None` fails in `replace_with_mask`.",
                upstream=8346,
            ),
            Fault(
                "array-cast",
                "crash",
                ("2.0.0", "2.15.0"),
                "A cast to an `ArrayXD` of another dtype fails with `Incompatible storage type`.",
                upstream=6297,
            ),
            Fault(
                "struct-lacks-field",
                "crash",
                ("2.0.0", "3.0.1"),
                "A cast fails with `Couldn't cast array of type struct` if a batch or a later file lacks "
                "a nested key.",
                upstream=7159,
            ),
            Fault(
                "null-struct-contents",
                "crash",
                ("2.0.0", "5.1.0"),
                "A cast fails on the filler that Arrow keeps under a null struct, such as an empty string"
                " that is no number or label.",
            ),
            Fault(
                "empty-struct",
                "crash",
                ("2.0.0", "2.14.0"),
                "With pyarrow before 13, a cast of a struct that has no field fails.",
            ),
        ],
        looks=[
            look_at(_CAST_FOR_WRITER, "look_at_array"),
            look_at(f"{WRITER}:array_cast", "look_at_array", ("2.0", "2.17")),
            look_at("datasets.table:cast_table_to_schema(table)", "look_at_table"),
            look_at("datasets.table:cast_table_to_features(table)", "look_at_table"),
            look_at(f"{ARROW}:Dataset.cast(features)", "_fixes.values.cached_casts:look"),
        ],
    ),
    Fix(
        "exact-values",
        Kind.CURE,
        "_fixes.values.labels",
        [Step(_CAST_LABELS, "read_names"), Step(_CAST_LABELS, "allow_no_labels")],
        [
            Fault(
                "labels-from-large-strings",
                "wrong data",
                ("2.3.0", "5.2.0"),
                "A cast to `ClassLabel` reads large strings, as polars and pandas 3 make them, as numbers"
                " and not as names.",
                left="Names that are other numbers than their labels' own are still read as numbers, "
                "with a warning.",
            ),
            Fault(
                "labels-all-null",
                "crash",
                ("2.3.0", "2.14.0"),
                "A cast to `ClassLabel` raises `TypeError` for a batch that has only nulls, or before "
                "2.10 no rows.",
                upstream=5521,
            ),
        ],
    ),
    # The writer's name for the function gets its stub first, so that the second stub leaves it alone.
    Fix(
        "exact-values",
        Kind.CORRECTION,
        "_fixes.values.embedded_lists",
        [
            if_present(f"{WRITER}:embed_table_storage(table)", "embed_for_writer"),
            Step("datasets.table:embed_table_storage(table)", "embed_table"),
        ],
        [
            Fault(
                "embed-sequences",
                "lost data",
                ("2.4.0", "2.17.0"),
                "`push_to_hub`, and from 2.8 `save_to_disk`, store only the paths of the files in a "
                "`Sequence` of images or audio. A list of them or of labels can lose its `None`.",
                upstream=6283,
                left="`save_to_disk` still stores the paths, with a warning, since a job may use them or"
                " lack the room for the files.",
            )
        ],
        releases=("2.4", "4.1"),
        looks=[
            if_present(f"{WRITER}:embed_table_storage(table)", "look_at_writer", How.LOOKS),
            look_at("datasets.table:embed_table_storage(table)"),
        ],
    ),
    # Arrays
    Fix(
        "newer-pyarrow",
        Kind.CURE,
        "_fixes.dependencies.newer_pyarrow",
        [Step(_ARRAY_ROWS, "to_pylist")],
        releases=("2.0", "3.5.1"),
        needs=[Needs("pyarrow", "20")],
    ),
    Fix(
        "exact-values",
        Kind.CORRECTION,
        "_fixes.values.array_rows",
        [Step(_ARRAY_ROWS, "to_pylist")],
        [
            Fault(
                "array-null-rows",
                "wrong data",
                ("2.0.0", "5.0.1"),
                "In a batch of an `ArrayXD` that has a `None`, integers become floats, and the `None` a "
                "matrix of NaN.",
                upstream=8363,
                left="The numpy and pandas formats still give NaN, as the newest release does. A cache "
                "that `map` or a load wrote without hfpatch is still served, since nothing in it "
                "shows the fault.",
            ),
            Fault(
                "array-free-null-rows",
                "wrong data",
                ("2.0.0", None),
                "A `None` in an `ArrayXD` whose first dimension is free is read as NaN. From 2.12 a batch"
                " that has one mostly fails.",
                left="A cache that `map` or a load wrote without hfpatch is still served, since nothing "
                "in it shows the fault.",
            ),
            Fault(
                "array-inner-nulls",
                "crash",
                ("2.0.0", None),
                "An `ArrayXD` that has a null among its numbers cannot be read: `Needed to copy 1 chunks`.",
                left="The numpy and pandas formats still fail.",
            ),
        ],
        looks=[look_at(_ARRAY_ROWS)],
    ),
    Fix(
        "exact-values",
        Kind.CORRECTION,
        "_fixes.values.joined_arrays",
        [Step("datasets.table:array_concat(arrays)", "join")],
        [
            Fault(
                "array-rows-in-map",
                "wrong data",
                ("2.8.0", "2.17.0"),
                "After a shuffle or a selection, a `map` by rows gives an `ArrayXD` column that it does "
                "not touch the arrays of other rows. Without one, it can write a corrupt file.",
                upstream=6283,
                left="A cache that `map` or a load wrote without hfpatch is still served. A `map` warns "
                "if its first batches are corrupt.",
            )
        ],
        looks=[look_at("datasets.table:array_concat(arrays)")],
    ),
    Fix(
        "exact-values",
        Kind.CORRECTION,
        "_fixes.values.null_positions",
        [
            Step(f"{FEATURES}:list_of_pa_arrays_to_pyarrow_listarray(l_arr)", "write"),
            Step(f"{FEATURES}:ArrayExtensionArray.to_numpy", "read"),
        ],
        [
            Fault(
                "null-positions",
                "wrong data",
                ("2.0.0", "2.13.0"),
                "Among numpy arrays or in an `ArrayXD`, each `None` after the first of a batch moves to a"
                " later row, or raises `IndexError`.",
                upstream=5933,
                left="A cache that `map` or a load wrote without hfpatch is still served, since nothing "
                "in it shows the fault.",
            )
        ],
        looks=[
            look_at(f"{FEATURES}:list_of_pa_arrays_to_pyarrow_listarray(l_arr)", "look_at_writing"),
            look_at(f"{FEATURES}:ArrayExtensionArray.to_numpy", "look_at_reading"),
        ],
    ),
    Fix(
        "exact-values",
        Kind.CURE,
        "_fixes.values.numpy_columns",
        [
            Step(
                "datasets.formatting.formatting:NumpyArrowExtractor._arrow_array_to_numpy",
                "reading_all",
                How.DECORATES,
            )
        ],
        [
            Fault(
                "numpy-null-lists",
                "crash",
                ("2.0.0", "5.0.1"),
                "With numpy 1.24 or newer, the numpy and torch formats fail on a batch of equally long "
                "lists that has a `None`.",
                upstream=8352,
            ),
            Fault(
                "numpy-first-null-list",
                "crash",
                ("2.0.0", None),
                "The numpy and torch formats raise `AttributeError` for a batch of lists that starts with"
                " a `None`.",
            ),
            Fault(
                "numpy-dates", "crash", ("2.0.0", "2.10.0"), "The numpy format fails on a column of dates."
            ),
        ],
    ),
    # Encoding
    Fix(
        "exact-values",
        Kind.CORRECTION,
        "_fixes.values.deep_images",
        [
            Step("datasets.features.image:Image.encode_example(value)", "encode"),
            Step("datasets.features.image:image_to_bytes(image)", "to_bytes"),
        ],
        [
            Fault(
                "image-depth",
                "wrong data",
                ("2.0.0", "2.9.0"),
                "An `Image` casts an array to bytes, so 300 becomes 44 and 0.5 becomes 0. A PIL image of "
                "floats or CMYK fails.",
                left="An array with several channels, and a cast of a column of lists, still go through "
                "bytes. A cache that `map` or a load wrote without hfpatch is still served, since "
                "nothing in it shows the fault.",
            )
        ],
        looks=[
            look_at("datasets.features.image:Image.encode_example(value)"),
            look_at("datasets.features.image:image_to_bytes(image)"),
        ],
    ),
    Fix(
        "exact-values",
        Kind.CURE,
        "_fixes.values.missing_dicts",
        [
            Step(f"{FEATURES}:Features.encode_batch(batch)", "encode"),
            if_present(f"{FEATURES}:Features.encode_column(column, column_name)", "encode"),
        ],
        [
            Fault(
                "encode-null-dict",
                "crash",
                ("2.0.0", "2.19.0"),
                "`from_dict` with features fails on a column of dicts that has a `None`.",
                left="Before 2.2, a generator or script that yields such a row still fails.",
            ),
            Fault(
                "encode-missing-key",
                "crash",
                ("2.0.0", "2.17.0"),
                "`from_dict` with features raises `KeyError` for a dict that lacks a key.",
                left="A generator or script that yields such a row still fails, and so does a `Sequence`"
                " of dicts.",
            ),
        ],
    ),
    Fix(
        "exact-values",
        Kind.CURE,
        "_fixes.values.categories",
        [Step(f"{ARROW}:Dataset.from_pandas(df)", "from_pandas")],
        [
            Fault(
                "pandas-categories",
                "crash",
                ("2.0.0", "2.20.0"),
                "`from_pandas` raises `NotImplementedError` for a categorical column.",
                left="A Parquet or Arrow file with a dictionary column still fails.",
            )
        ],
    ),
    # Exports
    Fix(
        "exact-values",
        Kind.CORRECTION,
        "_fixes.values.exported_integers",
        [
            Step("datasets.io.json:query_table(table)", "for_json"),
            Step("datasets.io.csv:query_table(table)", "for_csv"),
            Step("datasets.io.sql:query_table(table)", "for_sql", releases=("2.6", None)),
        ],
        [
            Fault(
                "export-big-integers",
                "wrong data",
                ("2.0.0", "5.0.1"),
                "`to_json`, `to_csv` and `to_sql` write an integer column that has a null as floats, so "
                "large ids lose digits.",
                upstream=8366,
                left="In CSV, an `ArrayXD` that has a missing row is still written as floats.",
            )
        ],
        looks=[
            look_at("datasets.io.json:query_table(table)", "look_at_json"),
            look_at("datasets.io.csv:query_table(table)", "look_at_csv"),
            look_at("datasets.io.sql:query_table(table)", "look_at_sql", ("2.6", None)),
        ],
    ),
    Fix(
        "exact-values",
        Kind.CORRECTION,
        "_fixes.values.exported_arrays",
        [Step("datasets.io.json:query_table(table)", "query")],
        [
            Fault(
                "json-arrays",
                "lost data",
                ("2.0.0", None),
                "`to_json` writes one number in the place of each row of an `ArrayXD`, and the wrong "
                "count of rows.",
            )
        ],
        looks=[look_at("datasets.io.json:query_table(table)")],
    ),
    Fix(
        "exact-values",
        Kind.CURE,
        "_fixes.values.json_batches",
        [Step("datasets.io.json:JsonDatasetWriter._write(lines)", "write")],
        releases=("2.0", "3.2"),
    ),
    # Features that a newer release has written
    Fix(
        "newer-data",
        Kind.CURE,
        "_fixes.values.newer_data",
        [
            Step(f"{FEATURES}:Features.from_dict(dic)", "from_dict"),
            Step("datasets.splits:SplitDict.from_split_dict(split_infos)", "split_records"),
            # The writer's name for the function gets its stub first, so that the second stub leaves it alone.
            Step(_CAST_FOR_WRITER, "cast_array_if_list", How.DECORATES, ("2.0", "2.17")),
            Step(
                "datasets.table:cast_array_to_feature", "cast_array_if_list", How.DECORATES, ("2.0", "2.17")
            ),
            Step(f"{PARQUET}:Parquet._split_generators", "infer_from_parquet", releases=("2.13", "2.20")),
            Step(f"{FEATURES}:Features._from_yaml_list(yaml_data)", "from_yaml", releases=("2.6", "4.7")),
            Step(f"{FEATURES}:decode_nested_example(schema, obj)", "decode_nested", releases=("2.0", "4.7")),
            Step(f"{FEATURES}:generate_from_arrow_type", "from_arrow_if_rare", How.DECORATES, ("2.0", "4.7")),
        ],
        releases=("2.0", "5.1"),
    ),
    Fix(
        "newer-data",
        Kind.CURE,
        "_fixes.values.json_values",
        [
            Step(f"{WRITER}:TypedSequence.__arrow_array__", "encoding_json", How.DECORATES),
            Step("datasets.io.json:JsonDatasetWriter._batch_json", "export_batch"),
            if_present(f"{ARROW}:Dataset.batch", "batch"),
            *(
                if_present(f"{ARROW}:Dataset.{name}", "export")
                for name in ("to_dict", "to_list", "to_pandas")
            ),
            Step(
                f"{FEATURES}:Features.from_arrow_schema(pa_schema)",
                "from_schema",
                when=lambda: not has("pyarrow:json_"),
            ),
        ],
        releases=("2.0", "4.7"),
    ),
    Fix(
        "newer-data",
        Kind.CURE,
        "_fixes.values.json_streams",
        [Step(f"{STREAMS}:FormattedExamplesIterable.__iter__", "each_row")],
        releases=("3.3", "3.4"),
    ),
    # Our classes of features can be pickled only once this file is loaded.
    Fix("newer-data", Kind.CURE, "_patches", releases=("2.0", "5.1")),
    # This is the last row that decorates the conversion, so it is the one that sees the final array.
    Fix(
        "fast-maps",
        Kind.CURE,
        "_fixes.maps.inferred_types",
        [
            Step(f"{WRITER}:TypedSequence.__arrow_array__", "noting_type", How.DECORATES),
            Step(f"{WRITER}:TypedSequence.get_inferred_type", "using_type", How.DECORATES),
        ],
        releases=("2.0", "4.7"),
    ),
)
