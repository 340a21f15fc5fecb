"""The laws on a few seeds, and what they do not show: other releases' states, warnings and exits."""

import itertools
import json
import os
import random
import threading

import pytest
from jobs import ROOT, needs, release, scenario

from hfpatch._commands import runner
from hfpatch._commands.scenarios import neighbours

pytestmark = pytest.mark.slow

TESTS = {"PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))}
SHUFFLE = {"HFPATCH_ENABLE": "stream-shuffle"}


def broken(folder, name, count):
    from streams import laws

    verdicts = {seed: laws.check(name, seed, folder) for seed in range(count)}
    return {seed: verdict for seed, verdict in verdicts.items() if verdict not in (None, laws.UNREADABLE)}


@pytest.mark.parametrize(
    ("name", "count"),
    [
        pytest.param("resume", 60, marks=[needs("datasets", 2, 21), pytest.mark.brief]),
        pytest.param("shuffle", 40, marks=[needs("datasets", 2, 21), pytest.mark.brief]),
        pytest.param("split", 60, marks=[needs("datasets", 2, 12), pytest.mark.brief]),
        *(
            pytest.param(f"{law}-workers", 8, marks=needs("torchdata"))
            for law in ("resume", "shuffle", "split")
        ),
    ],
)
def test_the_law_holds(jobs, name, count):
    env = {**TESTS, **(SHUFFLE if "shuffle" in name else {})}
    stock, patched = jobs.both(broken, name=name, count=count, env=env)
    assert patched == {}
    has_fault = "split" not in name or (2, 20) <= release() < (5, 1)
    assert bool(stock) == has_fault, stock


def checkpoints(folder, shuffles, states=None):
    """For each pipeline: a whole pass, a state from the middle of one, and what follows a given state."""
    from streams import laws

    found = []
    for seed in range(40):
        case = laws.resumable(seed, shuffles)
        try:
            whole = laws.read(laws.stream_of(case, folder))
        except Exception:
            found.append(None)
            continue
        stream, resumed = laws.stream_of(case, folder), laws.stream_of(case, folder)
        stop = random.Random(seed).randint(1, max(len(whole), 1))
        laws.read(rows := iter(stream), stop)
        state = stream.state_dict()
        try:
            resumed.load_state_dict(states[seed]["state"] if states and states[seed] else state)
            rest = laws.read(resumed)
        except LookupError:
            rest = None
        found.append({"whole": whole, "state": state, "right": whole[stop:], "rest": rest})
        del rows
    return found


@needs("datasets", 2, 21)
@pytest.mark.brief
@pytest.mark.parametrize("shuffles", [False, True])
def test_a_pass_keeps_its_rows_and_checkpoints_go_both_ways(jobs, shuffles):
    def run(stock, **arguments):
        # On 4.8 stock's `skip` gives wrong rows in a whole pass too, which right-rows corrects.
        env = TESTS if stock else {**TESTS, "HFPATCH_DISABLE": "right-rows"}
        return jobs.run(checkpoints, stock=stock, shuffles=shuffles, env=env, **arguments).value

    stock = run(True)
    ours = run(False, states=stock)
    back = run(True, states=ours)
    assert sum(map(bool, stock)) > 30
    for before, upgraded, rolled_back in zip(stock, ours, back):
        if before:
            assert upgraded["whole"] == before["whole"]
            if before["rest"] == before["right"]:
                assert upgraded["rest"] == before["right"]
            assert (
                rolled_back["rest"] is not None or before["rest"] is None
            )  # Stock fails on some of its own.
            if before["rest"] is not None and not shuffles:  # Which rows a buffer loses is chance.
                assert all(row in rolled_back["rest"] for row in before["right"] if row in before["rest"])


def long_shuffle(size):
    import datasets

    def make():
        rows = datasets.Dataset.from_dict({"x": range(30_000)}).to_iterable_dataset(3)
        return rows.map(lambda row: read.append(1) or row).shuffle(seed=3, buffer_size=size)

    read, found, state = [], [], None
    for count in (20_000, 1, 1000, None):
        stream = make()
        state and stream.load_state_dict(state)
        found += [row["x"] for row in itertools.islice(stream, count)]
        state, length = stream.state_dict(), len(json.dumps(state))
    return found, len(read), length, [row["x"] for row in make()]


@needs("datasets", 2, 20)
@pytest.mark.parametrize("size", [1, 200])
def test_a_shuffle_keeps_stocks_order_and_resumes_from_a_recent_mark(jobs, size):
    (*_, order), (found, read, length, whole) = jobs.both(long_shuffle, size=size, env=SHUFFLE)
    assert found == whole == order
    assert read < 30_000 + 3 * 4500 and length < 10_000


@needs("datasets", 2, 20)
def test_reading_a_sibling_does_not_move_a_stream(jobs):
    def job():
        import datasets

        def make():
            source = datasets.Dataset.from_dict({"x": range(20)}).to_iterable_dataset(2)
            return source.skip(4), source.take(4)

        (train, test), (resumed, _) = make(), make()
        rows = iter(train)
        next(rows), list(test), next(rows)
        resumed.load_state_dict(train.state_dict())
        return [row["x"] for row in resumed]

    stock, patched = jobs.both(job)
    assert patched == list(range(6, 20)) and (stock == patched) == (release() >= (3, 3))


@needs("datasets", 2, 20)
def test_a_stream_needs_no_hash_and_its_copy_has_its_position(jobs):
    def job():
        import copy

        import datasets

        def make():
            stream = datasets.Dataset.from_dict({"x": range(6)}).to_iterable_dataset(2)
            stream.__class__ = type("Unhashable", (type(stream),), {"__hash__": None})
            return stream

        next(iter(stream := make()))
        (resumed := make()).load_state_dict(copy.deepcopy(stream).state_dict())
        return [row["x"] for row in resumed]

    assert jobs.run(job).value == [1, 2, 3, 4, 5]


@needs("datasets", 2, 20)
def test_a_state_that_does_not_fit_says_so_and_fails_only_where_stock_does(jobs):
    def job():
        import datasets

        def source(shards):
            return datasets.Dataset.from_dict({"x": range(12)}).to_iterable_dataset(shards)

        def error(state):
            try:
                (stream := source(2)).load_state_dict(state)
                list(stream)
            except Exception as error:
                return str(error)

        others = [source(2).map(dict), source(6)]
        [list(stream) for stream in others]
        newer = {**source(2).state_dict(), "hfpatch": {"version": 2}}
        return [error(state) for state in (others[0].state_dict(), {"a": 1}, others[1].state_dict(), newer)]

    stock, ended = jobs.run(job, stock=True).value, jobs.run(job)
    assert all(stock[:2]) and all("does not fit the stream" in each for each in ended.value[:2])
    assert ended.value[2:] == [None, None] and stock[2] is None
    assert "it is at shard 6" in ended.output and "only a newer hfpatch reads" in ended.output


@needs("datasets", 2, 14)
def test_a_stream_that_is_not_read_has_stocks_hash(jobs):
    def job():
        import datasets

        stream = datasets.Dataset.from_dict({"x": range(12)}).to_iterable_dataset(2)
        (stream := stream.map(dict).shuffle(seed=1)).set_epoch(1)
        return datasets.fingerprint.Hasher.hash(stream)

    stock, patched = jobs.both(job, env={"USE_TORCH": "0"})  # The hash of its shared tensor is random.
    assert patched == stock


@needs("datasets", 2, 20)
def test_a_job_without_the_opt_in_hands_on_no_mark(jobs):
    def job(state):
        import datasets

        stream = datasets.Dataset.from_dict({"x": range(99)}).to_iterable_dataset().shuffle(1, buffer_size=5)
        state and stream.load_state_dict(state)
        list(itertools.islice(stream, 20))
        return stream.state_dict()

    marked = jobs.run(job, state=None, env=SHUFFLE).value
    assert "mark" in str(marked) and "mark" not in str(jobs.run(job, state=marked).value)


def interleaved():
    import datasets

    def part(first):
        rows = datasets.Dataset.from_dict({"x": range(first, first + 16)}).to_iterable_dataset(16)
        return rows.shuffle(seed=first + 1, buffer_size=1)

    stream, orders = datasets.interleave_datasets([part(0), part(100)]), []
    for epoch in (0, 1, 0):
        stream.set_epoch(epoch)
        orders.append([row["x"] for row in stream if row["x"] < 100])
    return orders


@pytest.mark.skipif(not (2, 12) <= release() < (4, 6), reason="forgets no shuffle")
def test_interleaved_streams_are_shuffled_on_request_and_otherwise_warn_once(jobs):
    stock, default = jobs.run(interleaved, stock=True).value, jobs.run(interleaved)
    assert default.value == stock and stock[0] == stock[1] and default.output.count("stream-shuffle") == 1
    ended = jobs.run(interleaved, env=SHUFFLE)
    first, second, again = ended.value
    assert (
        sorted(first) == sorted(second) != first == again != second and "stream-shuffle" not in ended.output
    )


@needs("datasets", 2, 20)
def test_a_shuffled_resume_without_the_opt_in_warns_once(jobs):
    ended = jobs.run(long_shuffle, size=200)
    assert ended.output.count("up to 200 rows that were in its buffer") == 1


@needs("torch")
@needs("datasets", 2, 10)
def test_persistent_workers_see_each_epoch_on_request(jobs):
    def job():
        import datasets
        from torch.utils.data import DataLoader

        stream = datasets.Dataset.from_dict({"x": range(16)}).to_iterable_dataset(4).shuffle(seed=1)
        loader, orders = DataLoader(stream, batch_size=None, num_workers=2, persistent_workers=True), []
        for epoch in range(2):
            stream.set_epoch(epoch)
            orders.append([row["x"] for row in loader])
        return orders[0] != orders[1]

    default = jobs.run(job)
    assert jobs.run(job, env=SHUFFLE).value and default.value == (release() >= (2, 21))
    assert default.output.count("persistent workers do not see") == (not default.value)


@needs("datasets", 2, 10)
def test_a_second_split_divides_a_share_and_a_forgotten_one_is_warned_of(jobs):
    def job():
        import datasets
        from datasets.distributed import split_dataset_by_node as split

        rows = datasets.Dataset.from_dict({"x": range(12)}).to_iterable_dataset(1)
        nested = [split(split(rows, outer, 2), inner, 3) for outer in range(2) for inner in range(3)]
        combined = datasets.concatenate_datasets([split(rows, 0, 2)] * 2)
        return sorted(row["x"] for stream in nested for row in stream), list(combined)

    ended, (_, stock) = jobs.run(job), jobs.run(job, stock=True).value
    assert ended.value == [list(range(12)), stock]
    assert ended.output.count("undoes their split") == (len(stock) == 24)


@needs("torch")
@needs("datasets", 2, 12)
def test_workers_that_outnumber_the_shards_lose_no_rows(jobs):
    def job():
        import datasets
        from torch.utils.data import DataLoader

        rows = datasets.Dataset.from_dict({"x": range(12)})
        both = datasets.concatenate_datasets([rows.to_iterable_dataset(shards) for shards in (1, 4)])
        streams = both, rows.to_iterable_dataset(2).take(6)
        return [len(list(DataLoader(stream, batch_size=None, num_workers=3))) for stream in streams]

    stock, patched = jobs.both(job)
    assert patched == [24, 6] and (stock == patched) == (release() >= (5, 1))


@needs("datasets", 2, 13)
@pytest.mark.brief
def test_a_split_keeps_the_options_of_a_filter(jobs):
    def job():
        import datasets
        from datasets.distributed import split_dataset_by_node

        rows = datasets.Dataset.from_dict({"x": range(8)}).to_iterable_dataset(2)
        rows = rows.filter(lambda row, least=0: row["x"] >= least, fn_kwargs={"least": 2})
        return [row["x"] for row in split_dataset_by_node(rows, 0, 2)]

    stock, patched = jobs.both(job)
    assert patched == [2, 3] and (stock == patched) == (release() >= (3, 3))


@needs("torch")
@needs("datasets", 2, 10)
@pytest.mark.parametrize(("step", "warnings"), [(0, [0]), (1, [1, 2])])
def test_ranks_with_other_seeds_are_warned(jobs, step, warnings):
    def job(step):
        import datasets
        import torch.distributed
        from datasets.distributed import split_dataset_by_node

        torch.distributed.init_process_group("gloo")
        rank, rows = torch.distributed.get_rank(), datasets.Dataset.from_dict({"x": range(8)})
        for _ in range(2):
            split_dataset_by_node(rows.to_iterable_dataset(4).shuffle(seed=step * rank), rank, 2)
        torch.distributed.barrier()

    count = jobs.run(job, step=step, launcher=neighbours.torchrun(2)).output.count("different seeds")
    assert count in warnings  # Whichever rank comes second to a stream warns.


@pytest.mark.skipif(not (2, 10) <= release() < (2, 12) and release() < (4, 6), reason="refuses it by itself")
def test_a_split_of_a_shuffle_with_no_seed_is_warned_of(jobs):
    def job():
        import datasets
        from datasets.distributed import split_dataset_by_node

        split_dataset_by_node(datasets.Dataset.from_dict({"x": [1]}).to_iterable_dataset().shuffle(), 0, 2)

    assert jobs.run(job).output.count("different seeds") == 1


@needs("datasets", 3, 2)
@pytest.mark.brief
def test_a_process_that_leaves_a_parquet_stream_exits_with_its_own_code():
    [(_, stock, patched)] = runner.compare([scenario("unfinished-parquet")])
    assert patched.ok and stock.seen in ("hang", "exit -6", "exit -11")


@needs("datasets", 3, 2)
def test_any_exit_handler_can_read_on_from_the_open_file(jobs):
    ended = jobs.run(
        """
        import atexit
        atexit.register(lambda: print("rest", [row["x"] for row in rows]))
        import hfpatch, datasets, pyarrow.parquet
        pyarrow.parquet.write_table(pyarrow.table({"x": range(6)}), "rows.parquet", row_group_size=2)
        rows = iter(datasets.load_dataset("parquet", data_files="rows.parquet", streaming=True)["train"])
        next(rows)
        __import__("os").remove("rows.parquet")
        """
    )
    assert "rest [1, 2, 3, 4, 5]" in ended.output


@needs("datasets", 3, 2)
def test_a_job_that_runs_its_exit_handlers_itself_reads_on_from_the_open_file(jobs):
    ended = jobs.run(
        """
        import atexit, os, hfpatch, datasets, pyarrow.parquet
        pyarrow.parquet.write_table(pyarrow.table({"x": range(6)}), "rows.parquet", row_group_size=2)
        rows = iter(datasets.load_dataset("parquet", data_files="rows.parquet", streaming=True)["train"])
        next(rows)
        atexit.register(os.remove, "rows.parquet")
        atexit._run_exitfuncs()
        print("rest", [row["x"] for row in rows])
        """
    )
    assert "rest [1, 2, 3, 4, 5]" in ended.output


@needs("datasets", 3, 2)
def test_a_daemon_thread_that_keeps_opening_scans_does_not_abort_the_exit(jobs):
    job = jobs.start(
        """
        import sys, threading, hfpatch, datasets, pyarrow.parquet
        pyarrow.parquet.write_table(pyarrow.table({"x": range(80_000)}), "rows.parquet", row_group_size=2000)
        stream = datasets.load_dataset("parquet", data_files="rows.parquet", streaming=True)["train"]
        has_read = threading.Event()
        def read():
            while True:
                next(iter(stream))
                has_read.set()
        threading.Thread(target=read, daemon=True).start()
        has_read.wait()
        sys.exit(7)
        """
    )
    assert job.wait(check=False).code == 7


def train(folder):
    """Each rank saves its loader's state with what it has read. In the first run, rank 1 is killed."""
    import datasets
    import torch.distributed
    from datasets.distributed import split_dataset_by_node
    from torchdata.stateful_dataloader import StatefulDataLoader

    torch.distributed.init_process_group("gloo")
    rank = torch.distributed.get_rank()
    stream = datasets.load_dataset("parquet", data_files=f"{folder}/*.parquet", split="train", streaming=True)
    stream = split_dataset_by_node(stream.filter(bool).shuffle(seed=1, buffer_size=50), rank, 2)
    loader, seen, checkpoint = StatefulDataLoader(stream, 10, num_workers=2), [], folder / f"rank-{rank}"
    if is_resumed := checkpoint.exists():
        state, seen = torch.load(checkpoint, weights_only=False)
        loader.load_state_dict(state)
    for step, batch in enumerate(loader):
        seen += batch["x"].tolist()
        if step == 12 and not is_resumed:
            torch.save((loader.state_dict(), seen), checkpoint)
        if step == 15 and not is_resumed:
            torch.distributed.barrier()
            os.kill(os.getpid(), 9) if rank else threading.Event().wait()
    (folder / f"seen-{rank}").write_text(json.dumps(seen))


@needs("torchdata")
@needs("datasets", 2, 20)
def test_a_torchrun_job_that_is_killed_and_resumed_sees_each_row_once(jobs):
    import pyarrow.parquet

    def seen(name, **options):
        (folder := jobs.folder / name).mkdir()
        for first in range(0, 1200, 300):
            table = pyarrow.table({"x": range(first, first + 300)})
            pyarrow.parquet.write_table(table, folder / f"{first}.parquet", row_group_size=100)
        for is_killed in (True, False):
            job = jobs.start(train, folder=folder, launcher=neighbours.torchrun(2), env=SHUFFLE, **options)
            ended = job.wait(180, check=False)
            assert not is_killed or ended.code, ended.output
        if not (
            folder / "seen-0"
        ).exists():  # On the newest release, stock's workers cannot load their own state.
            return ended.output
        return sorted(x for rank in range(2) for x in json.loads((folder / f"seen-{rank}").read_text()))

    assert seen("patched") == list(range(1200)) != seen("stock", stock=True)
