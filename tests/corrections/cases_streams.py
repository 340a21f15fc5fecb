"""The transforms of streams."""

import itertools
import pickle

from corrections import case
from corrections.samples import arrow_stream, column, counting, outcome, stream


def _shares(rows, count):
    from datasets.distributed import split_dataset_by_node

    return [split_dataset_by_node(rows, rank, count) for rank in range(count)]


def _cells(tables):
    return [value for table in tables for value in table["x"].to_pylist()]


@case("stream-skip-tables", gives=[[4, 5, 6, 7], [5, 6, 7]], since=(2, 13))
def skip_whole_tables():
    return [_cells(arrow_stream(4, x=range(8)).skip(count).with_format("arrow")) for count in (4, 5)]


@case("stream-step", gives=[[0, 2, 4, 6, 8], [1, 3, 5, 7]], since=(2, 13))
def every_other_row_of_odd_tables():
    return [_cells(share) for share in _shares(arrow_stream(3, x=range(9)).with_format("arrow"), 2)]


@case("stream-side-by-side", gives=[{"x": 1, "y": 2, "z": 3}], since=(2, 13))
def streams_side_by_side():
    import datasets

    parts = [arrow_stream(x=[1]), arrow_stream(y=[2]), arrow_stream(z=[3])]
    joined = datasets.concatenate_datasets(parts, axis=1).with_format("arrow")
    return [row for table in joined for row in table.to_pylist()]


@case("stream-uneven-columns", gives="ValueError")
def batch_with_more_rows_in_one_column():
    return outcome(lambda: list(counting(2).map(lambda batch: {"y": batch["x"] * 2}, batched=True)))


@case("stream-filter-twice", gives=[2, 4], since=(2, 10))
def filter_a_stream_twice():
    return column(arrow_stream(x=range(5)).filter(lambda row: row["x"]).filter(lambda row: row["x"] % 2 == 0))


@case("stream-epoch-after-skip", gives=[[2, 3, 4, 5], [0, 1]], since=(2, 10))
def epoch_after_skip_and_take():
    streams = [arrow_stream(3, x=range(6)).skip(2), arrow_stream(3, x=range(6)).take(2)]
    for each in streams:
        each.set_epoch(1)
    return [column(each) for each in streams]


@case("stream-empty-batch", gives=[4, 5])
def first_batches_come_back_empty():
    def late(batch):
        return {"x": [number for number in batch["x"] if number > 3]}

    return column(counting(6).map(late, batched=True, batch_size=2))


@case("stream-no-columns", gives=[])
def batches_come_back_without_columns():
    return list(counting(2).map(lambda batch: {}, batched=True, remove_columns=["x"]))


@case("stream-late-columns", gives=[{"x": 1, "y": None}, {"x": 2, "y": 3}])
def column_that_the_first_row_lacks():
    return list(stream([{"x": 1}, {"x": 2, "y": 3}]).map(dict, batched=True))


@case("stream-shuffle-strategy", gives=list(range(20)), since=(2, 6))
def shuffle_an_interleave_of_all_rows():
    import datasets

    parts = [counting(2), counting(2, 20)]
    mixed = datasets.interleave_datasets(parts, [0.5, 0.5], seed=0, stopping_strategy="all_exhausted")
    return sorted(set(column(mixed.shuffle(seed=0, buffer_size=2))))


@case("stream-repeat-shards", gives=[[0, 1, 0, 1], [2, 3, 2, 3]], since=(3, 3))
def split_a_repeated_stream():
    return [column(share) for share in _shares(arrow_stream(2, x=range(4)).repeat(2), 2)]


@case("stream-repeat-nothing", gives=[], since=(3, 3))
def repeat_nothing_for_ever():
    return outcome(lambda: list(stream([]).repeat(None)))


@case("stream-batch-indices", gives=[0, 2, 4])
def indices_of_batches_that_shrink():
    firsts = counting(6).map(lambda _, at: {"x": at[:1]}, batched=True, batch_size=2, with_indices=True)
    return column(firsts)


@case("stream-removes-output", gives=[{"x": 1}])
def remove_a_column_that_the_function_returns():
    return list(counting(1).map(lambda row: {"x": row["x"] + 1}, remove_columns=["x"]))


@case("stream-arrow-rows", gives=[0, 1, 2], since=(2, 13))
def map_single_rows_in_the_arrow_format():
    return _cells(arrow_stream(x=range(3)).with_format("arrow").map(lambda row: row.slice(0, 1)))


@case("stream-arrow-filter", gives=[2], since=(3, 3))
def filter_batches_in_the_arrow_format():
    import pyarrow.compute

    rows = arrow_stream(x=range(3)).with_format("arrow")
    return _cells(rows.filter(lambda batch: pyarrow.compute.greater(batch["x"], 1), batched=True))


@case("stream-pandas-filter", gives=[2], since=(3, 3))
def filter_batches_in_the_pandas_format():
    rows = arrow_stream(x=range(3)).with_format("pandas")
    return column(rows.filter(lambda batch: batch["x"] > 1, batched=True).with_format(None))


@case("stream-pickle", gives=[{"y": 0}], since=(2, 1))
def pickle_a_renamed_stream():
    return list(pickle.loads(pickle.dumps(counting(1).rename_column("x", "y"))))


@case("stream-reshard", gives=[0, 1], since=(4, 6))
def reshard_a_mapped_stream():
    return column(arrow_stream(x=range(2)).map(dict).reshard())


@case("stream-shuffle-reshard", gives=[0, 1], since=(4, 6))
def reshard_a_shuffled_stream():
    return sorted(column(arrow_stream(x=range(2)).shuffle(seed=0).reshard()))


@case("stream-drop-last-batch", gives=2, since=(2, 9))
def drop_the_last_batch_and_shuffle():
    rows = counting(3).map(dict, batched=True, batch_size=2, drop_last_batch=True)
    return len(list(rows.shuffle(seed=0)))


@case("stream-filter-arguments", gives=[2], since=(2, 13))
def filter_with_arguments_and_shuffle():
    rows = counting(3).filter(lambda row, least=0: row["x"] >= least, fn_kwargs={"least": 2})
    return column(rows.shuffle(seed=0))


@case("stream-second-split", gives=list(range(4)), since=(2, 9))
def split_twice():
    return sorted(x for half in _shares(counting(4), 2) for part in _shares(half, 2) for x in column(part))


@case("stream-split-skip", gives=[[1, 2], [4, 5]], since=(2, 21))
def skip_in_each_share():
    return [column(share.skip(1)) for share in _shares(arrow_stream(2, x=range(6)), 2)]


def _resumed(make, *counts):
    """The rows of a pass that is stopped after each of `counts` more rows, and goes on in a new stream."""
    rows, state = [], None
    for count in (*counts, None):
        current = make()
        if state is not None:
            current.load_state_dict(state)
        rows += column(itertools.islice(current, count))
        state = current.state_dict()
    return rows


@case("stream-resume-map", gives=list(range(9)), since=(2, 20))
def resume_a_map():
    return _resumed(lambda: arrow_stream(x=range(9)).map(dict), 2)


@case("stream-resume-filter", gives=list(range(9)), since=(2, 20))
def resume_a_filter():
    return _resumed(lambda: arrow_stream(x=range(9)).filter(bool), 2)


@case("stream-resume-twice", gives=list(range(9)), since=(2, 20))
def resume_twice():
    return _resumed(lambda: arrow_stream(x=range(9)), 2, 2)


@case("stream-resume-epoch", gives=list(range(9)), since=(2, 20))
def epoch_after_a_resume():
    before, after = counting(9), counting(9)
    next(iter(before))
    after.load_state_dict(before.state_dict())
    list(after)
    after.set_epoch(1)
    return column(after)


@case("stream-batch-with-null", gives=[["a", None, "b"]], since=(2, 14))
def batches_of_a_filtered_stream_with_a_null():
    return column(arrow_stream(x=["a", None, "b"]).filter(lambda row: True).iter(3))
