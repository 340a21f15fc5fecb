"""The rows for an `IterableDataset`, and for the nodes that it is made of."""

from __future__ import annotations

from hfpatch._engine.rows import Fault, Fix, How, Kind, Step
from hfpatch._table.stock import (
    PARQUET,
    STREAMS,
    as_looks,
    if_present,
    look_at,
)

_STREAM = f"{STREAMS}:IterableDataset"
_BUFFER = f"{STREAMS}:BufferShuffledExamplesIterable"
_SWAPPING, _HALVING = "_fixes.streams.shuffle.swapping_buffer", "_fixes.streams.shuffle.halving_buffer"
_PREPARE_PASS = f"{_STREAM}._prepare_ex_iterable_for_iteration"
# Every fix with a step on `_PREPARE_PASS` has these before it.
_PASSES = (
    Step(f"{_STREAM}._iter_pytorch", "_fixes.streams.preparing:read_in_worker"),
    Step(_PREPARE_PASS, "_fixes.streams.preparing:prepare"),
)
_LOOKS_AT_RESUMES = (look_at(f"{_STREAM}.load_state_dict", "_fixes.streams.resume.loading:look"),)


def _on_tables(node: str, function: str) -> Step:
    return Step(f"{STREAMS}:{node}Iterable._iter_arrow", function)


FIXES = (
    Fix(
        "worker-watch",
        Kind.CURE,
        "_pools.worker_watch",
        [Step(f"{_STREAM}.__iter__", "stream"), if_present(f"{_STREAM}.iter", "stream")],
    ),
    # Dividing a stream among ranks and workers
    Fix(
        "stream-split",
        Kind.CORRECTION,
        "_fixes.streams.split.few_shards",
        [
            *_PASSES,
            Step(_PREPARE_PASS, "prepare"),
            Step(f"{_STREAM}._iter_pytorch", "read_in_worker", releases=("2.12", "2.13")),
        ],
        [
            Fault(
                "stream-few-shards",
                "lost data",
                ("2.12.0", "5.1.0"),
                "Rows are lost if there are more `DataLoader` workers than a combined stream, or one with"
                " `take`, has shards.",
                upstream=6582,
            )
        ],
        looks=[look_at(f"{_STREAM}._iter_pytorch")],
    ),
    Fix(
        "stream-split",
        Kind.CORRECTION,
        "_fixes.streams.split.shared_skips",
        [
            Step(
                f"{STREAMS}:SkipExamplesIterable.shard_data_sources(worker_id, num_workers)",
                "early_share",
                releases=("2.12", "2.21"),
            ),
            Step(f"{STREAMS}:SkipExamplesIterable.shard_data_sources", "share", releases=("2.21", None)),
        ],
        [
            Fault(
                "stream-split-skip",
                "wrong data",
                ("2.21.0", "5.1.0"),
                "`skip` after `split_dataset_by_node` gives every rank all rows.",
                upstream=8568,
            )
        ],
        releases=("2.12", "5.1"),
        looks=[look_at(f"{STREAMS}:SkipExamplesIterable.shard_data_sources", releases=("2.21", None))],
    ),
    Fix(
        "stream-split",
        Kind.CORRECTION,
        "_fixes.streams.split.lost_options",
        [
            Step(f"{STREAMS}:FilteredExamplesIterable.shard_data_sources", "keep"),
            Step(f"{STREAMS}:FilteredExamplesIterable.shuffle_data_sources", "keep"),
        ],
        [
            Fault(
                "stream-filter-arguments",
                "wrong data",
                ("2.13.0", "3.3.0"),
                "A `filter` forgets its `fn_kwargs` and its format when its stream is shuffled or split.",
                left="The format stays forgotten, since a function that works has been written for what "
                "it gets.",
            )
        ],
        looks=[
            look_at(f"{STREAMS}:FilteredExamplesIterable.shard_data_sources"),
            look_at(f"{STREAMS}:FilteredExamplesIterable.shuffle_data_sources"),
        ],
    ),
    Fix(
        "stream-split",
        Kind.CURE,
        "_fixes.streams.split.combined",
        [
            Step(f"{STREAMS}:_interleave_iterable_datasets(datasets)", "combine"),
            Step(f"{STREAMS}:_concatenate_iterable_datasets(dsets)", "combine"),
        ],
        releases=("2.9", "5.2"),
    ),
    Fix(
        "stream-split",
        Kind.CURE,
        "_fixes.streams.split.seeds",
        [
            Step(f"{_STREAM}.shuffle(seed, generator)", "shuffle"),
            Step(f"{STREAMS}:_split_by_node_iterable_dataset(dataset, rank, world_size)", "split"),
        ],
        releases=("2.9", None),
    ),
    Fix(
        "stream-split",
        Kind.CORRECTION,
        "_fixes.streams.split.second_split",
        [Step(f"{STREAMS}:_split_by_node_iterable_dataset(dataset, rank, world_size)", "split")],
        [
            Fault(
                "stream-second-split",
                "lost data",
                ("2.9.0", "2.21.0"),
                "When a stream is split twice, some ranks get no rows.",
                upstream=6994,
            )
        ],
        looks=[look_at(f"{STREAMS}:_split_by_node_iterable_dataset(dataset, rank, world_size)")],
    ),
    # This runs around stream-resume's step, so workers see a new epoch only once the stream is ready for it.
    Fix(
        "stream-shuffle",
        Kind.CHOICE,
        "_fixes.streams.shuffle.shared_epoch",
        [Step(f"{_STREAM}.set_epoch", "send_epoch"), Step(f"{_STREAM}.__init__", "send_epoch")],
        [
            Fault(
                "stream-persistent-epoch",
                "wrong data",
                ("2.9.0", "2.21.0"),
                "Persistent `DataLoader` workers ignore `set_epoch`, so every epoch has one order.",
                upstream=6673,
            )
        ],
    ),
    # Resuming a stream
    Fix(
        "stream-resume",
        Kind.CORRECTION,
        "_fixes.streams.resume.passes",
        [
            *_PASSES,
            Step(_PREPARE_PASS, "prepare"),
            Step(f"{_STREAM}.__iter__", "read"),
            Step(f"{_STREAM}.iter", "read"),
            Step(f"{_STREAM}.set_epoch", "set_epoch"),
            Step(f"{_STREAM}.state_dict", "quick_state", How.DECORATES),
            Step(f"{_STREAM}.load_state_dict(state_dict)", "load_state_dict"),
        ],
        [
            Fault(
                "stream-resume-epoch",
                "lost data",
                ("2.20.0", "3.4.0"),
                "After a resume, every later epoch starts from the loaded position too.",
                upstream=7447,
            )
        ],
        releases=("2.20", None),
        looks=_LOOKS_AT_RESUMES,
    ),
    Fix(
        "stream-resume",
        Kind.CORRECTION,
        "_fixes.streams.resume.loading",
        [
            Step(f"{STREAMS}:_BaseExamplesIterable.load_state_dict(state_dict)", "load"),
            Step(
                f"{STREAMS}:_BaseExamplesIterable.state_dict", "quick_state", How.DECORATES, ("2.20", "5.1")
            ),
        ],
        [
            Fault(
                "stream-resume-twice",
                "wrong data",
                ("5.0.0", "5.0.1"),
                "A stream that is resumed a second time starts from its first row.",
                upstream=8308,
            )
        ],
        releases=("2.20", None),
        looks=_LOOKS_AT_RESUMES,
    ),
    Fix(
        "stream-resume",
        Kind.CORRECTION,
        "_fixes.streams.resume.early_batches",
        [
            _on_tables("ArrowExamples", "of_source"),
            _on_tables("ShuffledDataSourcesArrowExamples", "of_source"),
            _on_tables("TypedExamples", "passed_on"),
            _on_tables("SelectColumns", "passed_on"),
            _on_tables("VerticallyConcatenatedMultiSourcesExamples", "passed_on"),
            Step(f"{STREAMS}:_batch_arrow_tables(iterable)", "batches"),
        ],
        [
            Fault(
                "stream-resume-arrow",
                "lost data",
                ("2.20.0", "2.21.0"),
                "A stream in the Arrow format does not resume at the row where it stopped.",
                upstream=6964,
                checked="read",
                left="A `map` in the Arrow format still does not resume exactly.",
            )
        ],
        looks=_LOOKS_AT_RESUMES,
    ),
    Fix(
        "stream-resume",
        Kind.CORRECTION,
        "_fixes.streams.resume.part_tables",
        [_on_tables("ArrowExamples", "tables"), _on_tables("ShuffledDataSourcesArrowExamples", "tables")],
        releases=("3.3", "3.4"),
        looks=_LOOKS_AT_RESUMES,
    ),
    Fix(
        "stream-resume",
        Kind.CORRECTION,
        "_fixes.streams.resume.rebatching",
        [_on_tables("RebatchedArrowExamples", "rebatch")],
        [
            Fault(
                "stream-resume-batches",
                "wrong data",
                ("2.21.0", "5.1.0"),
                "A stream whose tables are cut into other batches can repeat or skip rows after several "
                "resumes.",
                checked="read",
            ),
            Fault(
                "stream-batch-with-null",
                "crash",
                ("3.4.0", "4.8.0"),
                "`iter` of a stream with features fails after a `filter` or a renamed column, if a batch has "
                "a `None`.",
            ),
        ],
        looks=_LOOKS_AT_RESUMES,
    ),
    Fix(
        "stream-resume",
        Kind.CORRECTION,
        "_fixes.streams.resume.formatted_rows",
        [Step(f"{STREAMS}:FormattedExamplesIterable.__iter__", "each_row")],
        [
            Fault(
                "stream-resume-map",
                "lost data",
                ("3.3.0", "4.8.5"),
                "A `map` over Arrow tables resumes at the next table, and skips the rest of the one that "
                "it was in.",
                upstream=8145,
            ),
            Fault(
                "stream-resume-tables",
                "lost data",
                ("3.4.0", "3.6.0"),
                "A stream of Arrow tables that is resumed can skip the rest of its table.",
                upstream=7538,
            ),
            Fault(
                "stream-resume-early-filter",
                "lost data",
                ("3.3.0", "3.6.0"),
                "A `filter` over Arrow tables resumes at the next table.",
            ),
            Fault(
                "stream-resume-filter",
                "lost data",
                ("4.8.3", "5.0.1"),
                "A `filter` over Arrow tables again resumes at the next table.",
                upstream=8360,
            ),
        ],
        looks=_LOOKS_AT_RESUMES,
    ),
    Fix(
        "stream-resume",
        Kind.CORRECTION,
        "_fixes.streams.resume.async_maps",
        [Step(f"{STREAMS}:MappedExamplesIterable._iter", "each_row")],
        releases=("3.4", "5.1"),
        looks=_LOOKS_AT_RESUMES,
    ),
    Fix(
        "stream-resume",
        Kind.CORRECTION,
        "_fixes.streams.resume.tables_twice",
        [_on_tables("FormattedExamples", "tables")],
        [
            Fault(
                "stream-tables-twice",
                "wrong data",
                ("3.3.0", "4.8.1"),
                "A stream of Arrow tables that has no features can give its rows twice.",
                upstream=8063,
                checked="read",
            )
        ],
        looks=as_looks([_on_tables("FormattedExamples", "look")]),
    ),
    # Shuffling a stream
    Fix(
        "stream-shuffle",
        Kind.CHOICE,
        "_fixes.streams.shuffle.parts",
        [
            *_PASSES,
            Step(
                _PREPARE_PASS, "_fixes.streams.shuffle.shared_epoch:receive_epoch", releases=("2.9", "2.21")
            ),
            Step(_PREPARE_PASS, "prepare"),
        ],
        [
            Fault(
                "stream-combined-shuffles",
                "wrong data",
                ("2.9.0", "4.6.0"),
                "Shuffled streams that are interleaved or concatenated do not shuffle their shards, and "
                "ignore `set_epoch`.",
                upstream=7156,
            )
        ],
        releases=("2.9", None),
    ),
    Fix(
        "stream-shuffle",
        Kind.CHOICE,
        "_fixes.streams.shuffle.replay",
        [
            Step(f"{_BUFFER}.load_state_dict", "load"),
            Step(f"{_BUFFER}.__iter__", f"{_SWAPPING}:shuffled_rows", releases=("2.20", "5.1")),
            Step(f"{_BUFFER}._iter_arrow", f"{_SWAPPING}:shuffled_tables", releases=("4.1", "5.1")),
            Step(f"{_BUFFER}.__iter__", f"{_HALVING}:shuffled_rows", releases=("5.1", None)),
            Step(f"{_BUFFER}._iter_arrow", f"{_HALVING}:shuffled_tables", releases=("5.1", None)),
        ],
        [
            Fault(
                "stream-resume-buffer",
                "lost data",
                ("2.20.0", None),
                "A resume loses the rows in the shuffle buffer.",
                upstream=7901,
            )
        ],
    ),
    # The rows of a stream
    Fix(
        "right-rows",
        Kind.CURE,
        "_fixes.streams.epochs",
        [*_PASSES, Step(_PREPARE_PASS, "prepare")],
        [
            Fault(
                "stream-epoch-after-skip",
                "crash",
                ("5.0.0", "5.1.0"),
                "After `skip` or `take`, a pass in any epoch but 0 raises `DataSourcesShufflingDisallowed`.",
            )
        ],
    ),
    Fix(
        "right-rows",
        Kind.CORRECTION,
        "_fixes.streams.late_columns",
        [Step(f"{STREAMS}:_examples_to_batch(examples)", "make_batch")],
        [
            Fault(
                "stream-late-columns",
                "lost data",
                ("2.0.0", "2.5.0"),
                "A batched `map` of a stream loses the columns that the first row of the batch lacks.",
            )
        ],
        looks=[look_at(f"{STREAMS}:_examples_to_batch(examples)")],
    ),
    Fix(
        "right-rows",
        Kind.CURE,
        "_fixes.streams.empty_batches",
        [
            Step(f"{STREAMS}:MappedExamplesIterable.__iter__", "each_row", releases=("2.0", "2.13")),
            Step(f"{STREAMS}:MappedExamplesIterable._iter", "each_row", releases=("2.13", None)),
        ],
        [
            Fault(
                "stream-empty-batch",
                "crash",
                ("2.0.0", "2.14.7"),
                "A batched `map` of a stream raises an `UnboundLocalError` if its first batch comes back "
                "with no rows.",
            )
        ],
    ),
    Fix(
        "right-rows",
        Kind.CURE,
        "_fixes.streams.uneven_columns",
        [Step(f"{STREAMS}:_batch_to_examples", "checking", How.DECORATES)],
        releases=("3.3", "5.0.1"),
    ),
    Fix(
        "right-rows",
        Kind.CURE,
        "_fixes.streams.filters",
        [Step(f"{STREAMS}:FilteredExamplesIterable.__init__(ex_iterable)", "make_filter")],
        [
            Fault(
                "stream-filter-twice",
                "crash",
                ("3.3.0", "4.7.0"),
                "A second `filter` of a stream with features raises a `TypeError`.",
                upstream=8053,
            )
        ],
    ),
    Fix(
        "right-rows",
        Kind.CORRECTION,
        "_fixes.streams.strategy",
        [Step(f"{STREAMS}:RandomlyCyclingMultiSourcesExamplesIterable.shuffle_data_sources", "shuffle")],
        [
            Fault(
                "stream-shuffle-strategy",
                "lost data",
                ("2.6.0", "2.13.0"),
                "A random interleave with `all_exhausted` stops with the shortest stream once it is "
                "shuffled.",
                upstream=5816,
            )
        ],
        looks=[look_at(f"{STREAMS}:RandomlyCyclingMultiSourcesExamplesIterable.shuffle_data_sources")],
    ),
    Fix(
        "right-rows",
        Kind.CURE,
        "_fixes.streams.repeats",
        [
            Step(f"{STREAMS}:RepeatExamplesIterable.num_shards", "NUM_SHARDS", How.SETS),
            Step(f"{STREAMS}:RepeatExamplesIterable.shard_data_sources", "share", How.SETS),
        ],
        [
            Fault(
                "stream-repeat-shards",
                "crash",
                ("3.3.0", "4.0.0"),
                "A repeated stream cannot be divided among ranks or `DataLoader` workers.",
            )
        ],
    ),
    Fix(
        "right-rows",
        Kind.CORRECTION,
        "_fixes.streams.steps",
        [Step(f"{STREAMS}:StepExamplesIterable.iter_arrow", "NO_TABLES", How.SETS)],
        [
            Fault(
                "stream-step",
                "wrong data",
                ("4.8.0", "4.8.3"),
                "Where ranks take every n-th row of a stream of Arrow tables, one gets all rows and the "
                "others none.",
                upstream=8081,
            )
        ],
        looks=as_looks([_on_tables("StepExamples", "look")]),
    ),
    Fix(
        "right-rows",
        Kind.CORRECTION,
        "_fixes.streams.skips",
        [_on_tables("SkipExamples", "remaining_tables")],
        [
            Fault(
                "stream-skip-tables",
                "wrong data",
                ("4.8.0", "5.0.0"),
                "`skip` skips too few rows of a stream of Arrow tables if it is to pass over a whole table.",
                upstream=8236,
            )
        ],
        looks=as_looks([_on_tables("SkipExamples", "look")]),
    ),
    Fix(
        "right-rows",
        Kind.CORRECTION,
        "_fixes.streams.side_by_side",
        [_on_tables("HorizontallyConcatenatedMultiSourcesExamples", "joined_tables")],
        [
            Fault(
                "stream-side-by-side",
                "lost data",
                ("4.8.0", "5.0.1"),
                "Streams of Arrow tables that are concatenated with `axis=1` keep only the columns of the"
                " last, or fail.",
                upstream=8342,
            )
        ],
        looks=as_looks([_on_tables("HorizontallyConcatenatedMultiSourcesExamples", "look")]),
    ),
    Fix(
        "stream-exit",
        Kind.CURE,
        "_fixes.streams.stream_exit",
        [
            Step(f"{PARQUET}:ds.ParquetFileFormat", "noting_files", How.DECORATES),
            Step(f"{PARQUET}:Parquet._generate_tables", "scan_tables"),
            Step("datasets.config:SLEEP_TIME_ON_THREADS_SHUTDOWN", "NO_PAUSE", How.SETS, ("5.0", None)),
        ],
        [
            Fault(
                "stream-parquet-exit",
                "hang",
                ("3.2.0", None),
                "A process that leaves a Parquet stream unfinished hangs or aborts at exit.",
                upstream=7357,
            )
        ],
    ),
    # These rows are the last, as they give stock a copy of the stream.
    Fix(
        "mixed-json",
        Kind.CURE,
        "_fixes.loaders.mixed.streaming",
        [
            Step(_PREPARE_PASS, "prepare"),
            Step(f"{STREAMS}:ArrowExamplesIterable.__iter__", "each_row"),
            if_present(f"{STREAMS}:ShuffledDataSourcesArrowExamplesIterable.__iter__", "each_row"),
        ],
        releases=("2.14", "4.7"),
    ),
    Fix(
        "newer-data",
        Kind.CURE,
        "_fixes.values.json_streams",
        [
            Step(f"{_STREAM}.map", "read"),
            Step(f"{_STREAM}.filter", "filter_rows"),
            Step(_PREPARE_PASS, "read"),
        ],
        releases=("2.9", "4.7"),
    ),
)
