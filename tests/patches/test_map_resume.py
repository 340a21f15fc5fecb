"""map-resume: stock's files, from pieces that outlive a kill and that idle processes take."""

import hashlib
import os
import shutil
import signal
import socket
import time

import pytest
from jobs import needs

from hfpatch._commands.scenarios import harness

pytestmark = [needs("datasets", 2, 10), pytest.mark.slow]

ON = {"HFPATCH_ENABLE": "map-resume"}
TRUSTING = {**ON, "HFPATCH_SHARE": "trust"}


@pytest.mark.brief
def test_the_files_have_stocks_names_and_bytes_and_no_piece_is_left(jobs):
    def job(folder):
        import numpy

        def typed_first(batch):
            kept = [x for x in batch["x"] if x >= 30]
            return {"v": numpy.array(kept, "float32") if 30 in kept else kept}

        data = harness.numbers(folder, 203).map(lambda row: {"text": "é" * (row["x"] % 7)})
        batches = {"batched": True, "batch_size": 10}
        anew = {**batches, "remove_columns": ["x", "text"]}
        seen = []
        for data, options in ((data, {}), (data.shuffle(seed=0), {"num_proc": 2})):  # noqa: B020
            results = [
                data.map(lambda row, i: {"i": i}, with_indices=True, writer_batch_size=9, **options),
                data.map(
                    lambda b, i: {"i": i}, with_indices=True, drop_last_batch=True, **batches, **options
                ),
                data.map(lambda batch: {"y": batch["x"][:3] * 5}, **anew, **options),
                data.filter(lambda row: row["x"] % 3 == 0 and row["x"] > 50, batch_size=10, **options),
                data.map(lambda row: None, writer_batch_size=9, **options),
                data.map(lambda row: {"none": None}, writer_batch_size=9, **options),
                data.map(typed_first, **anew, **options),
            ]
            seen += [[each._fingerprint, repr(each.features), repr(each[:])] for each in results]
        files = sorted(path for path in (folder / "numbers").iterdir() if path.suffix != ".hfpatch-key")
        return seen, {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}

    stock, patched = jobs.both(job, env=ON)
    assert patched == stock and len(stock[1]) > 20


@pytest.mark.parametrize("num_proc", [None, 2])
def test_a_killed_map_redoes_only_the_pieces_that_were_running_on_any_host(jobs, num_proc):
    def job(folder, num_proc):
        def work(batch):
            if harness.tally(folder / "rows", 10) >= 2240 and not (folder / "killed").exists():
                (folder / "killed").touch()
                os.killpg(0, signal.SIGKILL)

        work = harness.watched("killed", work, lambda batch: {"y": batch["x"]})

        def run(_):
            os.setsid()
            socket.gethostname = lambda: f"node{(folder / 'killed').exists():d}"
            return list(data.map(work, batched=True, batch_size=10, num_proc=num_proc)["y"]) == list(
                range(3200)
            )

        data = harness.numbers(folder, 3200)
        return harness.ranks(1, run) + harness.ranks(1, run), harness.tally(folder / "rows", 0) / 3200

    stock, patched = jobs.both(job, num_proc=num_proc, env={**ON, "HFPATCH_LEASE_SECONDS": "1"})
    assert stock[0] == patched[0] == ["exit -9", True]
    assert patched[1] <= 1.1 < stock[1]
    assert not list((jobs.folder / "patch/numbers").glob(".*pieces"))


@pytest.mark.parametrize(("ranks", "num_proc"), [(1, 4), (3, None), (3, 2)])
def test_idle_workers_and_ranks_take_pieces_of_a_slow_shard(jobs, ranks, num_proc):
    def job(folder, ranks, num_proc):
        def work(batch):
            harness.tally(folder / "rows", len(batch["x"]))
            if 0 < batch["x"][0] < 60:  # It goes on only once three processes are in this shard.
                (folder / f"in-{os.getpid()}").touch()
                assert harness.wait_until(lambda: len(list(folder.glob("in-*"))) >= 3, 30)
            elif batch["x"][0] >= 60:
                harness.wait_until(lambda: list(folder.glob("in-*")))

        work = harness.watched("slow", work, lambda batch: {"y": batch["x"]})

        data = harness.numbers(folder)
        rows = harness.ranks(
            ranks, lambda _: list(data.map(work, batched=True, batch_size=5, num_proc=num_proc)["y"])
        )
        left = harness.litter(folder / "numbers")
        return rows == [list(range(240))] * ranks, harness.tally(folder / "rows", 0), left

    env = {**ON, "HFPATCH_MAX_WORKERS": "4"}
    assert jobs.run(job, ranks=ranks, num_proc=num_proc, env=env).value == [True, 240, []]


def test_an_idle_worker_does_not_wait_out_each_stuck_shard_in_turn(jobs):
    def job(folder):
        def work(batch):
            if batch["x"][0] == 0:
                harness.wait_until(lambda: harness.tally(folder / "stuck", 0) == 5)
                (folder / "idle").symlink_to(f"/proc/{os.getpid()}")
            elif batch["x"][0] % 40 == 0:  # the first piece of another shard
                harness.tally(folder / "stuck")
                harness.wait_until((folder / "idle").is_symlink)
                harness.tally(folder / "left", harness.wait_until(lambda: not (folder / "idle").exists(), 12))

        work = harness.watched("stuck", work)

        rows = harness.numbers(folder).map(work, batched=True, batch_size=20, num_proc=6)["x"]
        return list(rows) == list(range(240)), harness.tally(folder / "left", 0)

    env = {**ON, "HFPATCH_MAX_WORKERS": "6", "HFPATCH_LEASE_SECONDS": "3"}
    assert jobs.run(job, env=env).value == [True, 5]


def test_pieces_that_are_cleared_away_under_a_map_are_made_again(jobs):
    def job(folder):
        def work(batch):
            if harness.tally(folder / "calls") == 5:
                shutil.rmtree(next((folder / "numbers").glob(".*pieces")))

        work = harness.watched("cleared", work, lambda batch: {"y": batch["x"]})

        return list(harness.numbers(folder).map(work, batched=True, batch_size=10)["y"])

    assert jobs.run(job, env=ON).value == list(range(240))


def test_ranks_whose_function_draws_each_draw_as_on_stock(jobs):
    def job(folder):
        import numpy

        def draw(batch):
            time.sleep(0.02)
            return {"y": numpy.random.rand(len(batch["x"]))}

        def run(_):
            numpy.random.seed(0)
            return list(data.map(draw, batched=True, batch_size=10)["y"]), numpy.random.rand()

        data = harness.numbers(folder)
        return harness.ranks(2, run), [path.name for path in (folder / "numbers").glob(".*")]

    stock, patched = jobs.both(job, env=TRUSTING)
    assert patched == stock


@pytest.mark.parametrize(
    "change", ["a helper", "the function", "load_from_cache_file", "cleanup_cache_files"]
)
def test_a_rerun_never_gets_rows_from_before_a_change(jobs, change):
    def job(folder, change):
        import sys
        import types

        def define(value, own):
            sys.modules["helpers"] = helpers = types.ModuleType("helpers")
            exec(
                "from hfpatch._commands.scenarios import harness\nimport os\n"
                f"def helper(): return {value} + harness.tally({str(folder / 'file')!r}, 0)\n"
                "def work(batch):\n"
                f"    if batch['x'][0] == 170 and harness.tally({str(folder / 'kills')!r}) == 1:\n"
                "        os._exit(9)\n"
                f"    return {{'y': [helper() + {own}] * len(batch['x'])}}",
                vars(helpers),
            )
            return helpers.work

        def run(function, **options):
            named = {"new_fingerprint": "chosen"} if change == "the function" else {}
            return sorted(set(data.map(function, batched=True, batch_size=10, **named, **options)["y"]))

        data = harness.numbers(folder)
        assert harness.ranks(1, lambda _: run(define(0, 0))) == ["exit 9"]
        assert len(list(folder.glob("numbers/.*pieces/v1-*"))) == 17
        if change in ("a helper", "the function"):
            return run(define(1, 0) if change == "a helper" else define(0, 1))
        harness.tally(folder / "file")
        if change == "load_from_cache_file":
            os.unlink(
                data.map(define(0, 0), batched=True, batch_size=10, load_from_cache_file=False).cache_files[
                    0
                ]["filename"]
            )
        else:
            data.cleanup_cache_files()
        assert not list(folder.glob("numbers/.*pieces"))
        return run(define(0, 0))

    assert jobs.run(job, change=change, env=TRUSTING).value == [1]


@pytest.mark.parametrize(("cut", "rows"), [(7, 70), (8, 240)])
def test_a_rerun_under_another_fingerprint_keeps_the_pieces_only_of_the_same_work(jobs, cut, rows):
    def job(folder, cut):
        import argparse

        def run(args):
            def count(batch):
                if batch["x"][0] == 170 and args.run == 0:
                    os._exit(9)
                harness.tally(folder / f"rows{args.run}", len(batch["x"]))

            work = harness.watched("rerun", count, lambda batch: {"y": [x % args.cut for x in batch["x"]]})
            return list(data.map(work, batched=True, batch_size=10)["y"])

        data = harness.numbers(folder)
        assert harness.ranks(1, lambda _: run(argparse.Namespace(cut=7, run=0))) == ["exit 9"]
        mapped = run(argparse.Namespace(cut=cut, run=1))
        data.cleanup_cache_files()
        return (
            mapped,
            harness.tally(folder / "rows1", 0),
            [*map(str, folder.glob("numbers/.*pieces")), *map(str, folder.glob("numbers/.*key"))],
        )

    mapped, computed, left = jobs.run(job, cut=cut, env=ON).value
    assert (mapped, computed) == ([x % cut for x in range(240)], rows) and left == []


@needs("datasets", 3, 3)
@pytest.mark.brief
def test_an_async_function_has_one_event_loop(jobs):
    def job(folder):
        import asyncio

        async def work(row):
            return {"loop": vars(asyncio.get_running_loop()).setdefault("mark", time.time())}

        return len(set(harness.numbers(folder).map(work, writer_batch_size=10)["loop"]))

    assert jobs.both(job, env=TRUSTING) == [1, 1]


@needs("datasets", 2, 10)
def test_a_joined_file_has_stocks_mode(jobs):
    def job(folder):
        os.umask(0o002)
        mapped = harness.numbers(folder).map(lambda batch: batch, batched=True, batch_size=10)
        return os.stat(mapped.cache_files[0]["filename"]).st_mode & 0o777

    assert jobs.both(job, env={"HFPATCH_ENABLE": "map-resume"}) == [0o664] * 2


@pytest.mark.brief
def test_a_function_that_returns_none_for_some_rows_ends_as_on_stock(jobs):
    def job(folder):
        def outcome(function, **options):
            try:
                mapped = data.map(function, writer_batch_size=10, batch_size=10, **options)
            except Exception as error:
                return type(error).__name__
            return len(mapped), mapped.column_names

        data = harness.numbers(folder)
        gaps = [[0], [9], [100], [105], [109], list(range(10)), list(range(100, 130)), [239]]
        return [
            *(outcome(lambda row, gap=gap: None if row["x"] in gap else {"y": 1}) for gap in gaps),
            outcome(lambda batch: {} if batch["x"][0] == 50 else {"y": batch["x"]}, batched=True),
            outcome(lambda batch: None if batch["x"][0] == 50 else {"y": batch["x"]}, batched=True),
            outcome(lambda row: None if row["x"] == 50 else {"y": 1}, num_proc=2),
        ]

    stock, patched = jobs.both(job, env=ON)
    assert patched == stock


@needs("datasets", 3, 2)
def test_a_column_of_a_type_that_no_feature_describes_keeps_its_values(jobs):
    def job(folder):
        def label(frame):
            return frame.assign(c=(frame.x % 3 + 1).astype("category"))

        data = harness.numbers(folder).with_format("pandas")
        return data.map(label, batched=True, batch_size=10).data.column("c").to_pylist()

    assert jobs.both(job, env=TRUSTING) == [[1, 2, 3] * 80] * 2


def test_an_empty_first_frame_decides_the_types_as_on_stock(jobs):
    def job(folder):
        import pandas

        def scores(batch):
            first = batch["x"][0]
            return pandas.DataFrame({"y": [] if first == 0 else [4] if first == 10 else [0.5]})

        return harness.numbers(folder).map(scores, batched=True, batch_size=10, remove_columns=["x"])[:3]

    assert jobs.both(job, env=TRUSTING) == [{"y": [4.0, 0.5, 0.5]}] * 2
