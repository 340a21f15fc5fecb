"""The siblings of the faults that `verify` provokes in one process, and where each cure must not act."""

import contextlib
import ctypes.util
import os
import signal
import time

import pytest
from jobs import earlier_release, needs, release

from hfpatch._commands.scenarios import backports, builds, harness

pytestmark = pytest.mark.slow


@pytest.mark.brief
def test_a_null_column_takes_the_later_type_at_any_depth_with_one_call_a_row(jobs):
    def job(folder):
        data, seen = harness.numbers(folder, 12), []
        shapes = [(None, "text"), ([], [{"k": 1}]), ({"a": None, "b": [None]}, {"a": 0.5, "b": [[2]]})]
        ways = [{}, {"keep_in_memory": True}, {"num_proc": 2}, {"num_proc": 3}]
        for number, ((early, late), way) in enumerate((shape, way) for shape in shapes for way in ways):

            def function(row, early=early, late=late, tally=str(folder / str(number))):
                harness.tally(tally)
                return {"v": early if row["x"] < 6 else late, "w": None if row["x"] < 10 else 1}

            right = [{"x": x, "v": early if x < 6 else late, "w": None if x < 10 else 1} for x in range(12)]
            try:
                runs = [list(data.map(function, writer_batch_size=2, **way)) for _ in range(2)]
                seen.append(runs == [right] * 2 and harness.tally(folder / str(number), 0) // 12)
            except Exception as error:
                seen.append(type(error).__name__)
        return seen

    stock, patched = jobs.both(job)
    assert patched == [1, 2, 1, 1] * 3
    assert all(isinstance(each, str) for each in stock[::4])


@pytest.mark.brief
@needs("datasets", 2, 9)
def test_a_null_column_is_widened_across_files_jobs_and_splits(jobs):
    def job(folder):
        import datasets

        def rows(notes):
            yield from ({"note": note} for note in notes for _ in range(1000))

        a, b = str(folder / "a.jsonl"), str(folder / "b.jsonl")
        (folder / "a.jsonl").write_text('{"note": null}\n')
        (folder / "b.jsonl").write_text('{"note": "text"}\n')
        calls = [
            lambda: datasets.load_dataset("json", data_files=[a, b]).values(),
            lambda: datasets.load_dataset("json", data_files=[a, a, b], num_proc=2).values(),
            lambda: datasets.load_dataset("json", data_files={"train": a, "test": b}).values(),
            lambda: [datasets.Dataset.from_generator(rows, gen_kwargs={"notes": [None, "text"]})],
        ]
        seen = []
        for call in calls * 2:  # The second time from the cache.
            try:
                splits = call()
                seen.append(
                    list(dict.fromkeys((r["note"], s.features["note"].dtype) for s in splits for r in s))
                )
            except Exception:
                seen.append("fails")
        return seen

    stock, patched = jobs.both(job)
    assert patched == [[[None, "string"], ["text", "string"]]] * 8
    assert stock[0] == stock[3] == "fails"


def test_a_null_column_is_widened_between_tables_of_one_row(jobs):
    def job(folder):
        import pyarrow

        def note(row):
            return pyarrow.table({"note": ["text" if row["x"][0].as_py() else None]})

        with contextlib.suppress(pyarrow.ArrowInvalid):
            return list(harness.numbers(folder, 2).with_format("arrow").map(note).with_format(None)["note"])

    assert jobs.both(job) == [None, [None, "text"]]


def test_conflicting_types_and_given_features_keep_stocks_error(jobs):
    def job(folder):
        import datasets

        data, seen = harness.numbers(folder, 12), []
        null = datasets.Features({"x": datasets.Value("int64"), "v": datasets.Value("null")})
        for values, options in (
            ([None, 1, "a"], {"writer_batch_size": 4}),
            ([None, 1, "a"], {"num_proc": 3}),
            ([None, 1, 1], {"writer_batch_size": 4, "features": null}),
        ):
            try:
                data.map(lambda row, values=values: {"v": values[row["x"] // 4]}, **options)
            except Exception as error:
                seen.append(isinstance(error, (TypeError, ValueError, NotImplementedError)))
        return seen

    assert jobs.both(job) == [[True] * 3] * 2


def test_values_after_a_null_are_coerced_as_stock_coerces_them_without_it(jobs):
    def job(folder):
        def mapped(values):
            data = harness.numbers(folder / str(len(values)), len(values))
            try:
                return list(data.map(lambda row: {"v": values[row["x"]]}, writer_batch_size=1)["v"])[-2:]
            except (TypeError, ValueError, NotImplementedError) as error:
                return type(error).__name__

        return [
            [mapped(start + rest) for rest in ([1, "007"], [True, 5], [1, "a"])] for start in ([], [None])
        ]

    (stock, _), patched = jobs.both(job)
    assert patched == [stock, stock]


@pytest.mark.long
def test_batches_over_2_gb_are_mapped_filtered_flattened_and_indexed(jobs):
    def job(folder):
        text = "a" * 24_000_000
        data = harness.numbers(folder, 100).map(lambda row: {"text": [text]})
        kept = data.filter(lambda x: x != 3, input_columns="x").select(range(98, -1, -1)).flatten_indices()
        batch = kept.with_format("arrow")[list(range(99))]
        return batch["x"].to_pylist(), batch.nbytes > 2**31, kept[98]["text"] == [text]

    if missing := next(s for s in backports.SCENARIOS if s.patch == "large-batches").missing():
        pytest.skip(missing)
    assert jobs.start(job).wait(300).value == [[x for x in range(99, -1, -1) if x != 3], True, True]


@pytest.mark.brief
@needs("datasets", 2, 4)
def test_a_file_that_the_user_lists_twice_stays_twice_and_a_cache_with_duplicates_is_not_used(jobs):
    def job(folder, name):
        import datasets

        file = folder / "corpus" / name
        if not file.exists():
            file.parent.mkdir(parents=True)
            file.write_text('{"x": 1}\n{"x": 2}\n')
        options = {"split": "train", "cache_dir": str(folder / "cache")}
        found = datasets.load_dataset(str(folder / "corpus"), **options)
        return len(found), len(datasets.load_dataset("json", data_files=[str(file)] * 2, **options))

    name = "train/train.jsonl" if release() < (2, 19) else "train-training.jsonl"
    stock, patched = (
        jobs.run(job, name=name, env={"HFPATCH_DISABLE": "duplicate-files"}),
        jobs.run(job, name=name),
    )
    assert stock.value[0] > 2 and patched.value == [2, stock.value[1]]
    assert patched.output.count(f"{name} at ") == patched.output.count("matches two default patterns") == 1


@pytest.mark.brief
@needs("datasets", 2, 14)
def test_a_card_neither_keeps_a_duplicate_nor_fails_for_its_loss(jobs):
    def job(folder, name):
        import json

        import datasets

        def load(repository, card, config=None):
            (file := folder / repository / ("second" if config else "") / name).parent.mkdir(
                parents=True, exist_ok=True
            )
            if not file.exists():
                file.write_text('{"x": 1}\n{"x": 2}\n')
                (folder / repository / "README.md").write_text(f"---\n{json.dumps(card)}\n---\n")
                if config:
                    (folder / repository / "first.jsonl").write_text('{"x": 0}\n')
            path, cache = str(folder / repository), str(folder / "cache")
            return len(datasets.load_dataset(path, config, split="train", cache_dir=cache))

        doubled = load("plain", {})
        counted = {"dataset_info": {"splits": [{"name": "train", "num_examples": doubled}]}}
        configs = [
            {"config_name": "a", "data_files": "first.jsonl"},
            {"config_name": "b", "data_dir": "second"},
        ]
        return [doubled, load("counted", counted), load("configs", {"configs": configs}, "b")]

    name = "train/train.jsonl" if release() < (2, 19) else "train-training.jsonl"
    off = {"HFPATCH_DISABLE": "duplicate-files"}
    stock = jobs.run(job, name=name, env=off).value
    alone = {"HFPATCH_DISABLE": "hub-retry,newer-hub"}  # They install one of its hooks too.
    assert min(stock) > 2 and jobs.run(job, name=name, env=alone).value == [2, 2, 2]
    assert jobs.run(job, name=name).value == [2, 2, 2]


@needs("datasets", 2, 16)
def test_a_daemon_can_load_several_files_with_workers(jobs):
    def job(folder):
        import multiprocessing

        import datasets

        def load():
            rows = datasets.load_dataset("json", data_files=list(map(str, files)), num_proc=2, split="train")
            (folder / "rows").write_text(str(len(rows)))

        for file in (files := [folder / f"{number}.jsonl" for number in range(2)]):
            file.write_text('{"x": 1}\n')
        (process := multiprocessing.get_context("fork").Process(target=load, daemon=True)).start()
        process.join()
        return process.exitcode or (folder / "rows").read_text()

    assert jobs.both(job) == [1, "2"]


def test_every_pool_works_in_a_daemon_and_its_workers_end_with_it(jobs):
    def job(folder):
        import multiprocessing

        import multiprocess

        data = harness.numbers(folder, 8)

        def export():
            data.to_json(str(folder / "out.json"), num_proc=2, batch_size=2)
            (folder / "still").write_text(str(multiprocessing.current_process().daemon))

        def stay(row):
            (folder / f"pid-{os.getpid()}").touch()
            time.sleep(60)

        (first := multiprocessing.Process(target=export, daemon=True)).start()
        first.join()
        (second := multiprocess.Process(target=lambda: data.map(stay, num_proc=2), daemon=True)).start()
        assert harness.wait_until(lambda: len(list(folder.glob("pid-*"))) == 2)
        os.kill(second.pid, signal.SIGKILL)
        stats = [folder / f"/proc/{path.name[4:]}/environ" for path in folder.glob("pid-*")]
        from hfpatch._host.textfiles import read

        ended = harness.wait_until(lambda: not any(map(read, stats)), 20)
        return len((folder / "out.json").read_text().split()), (folder / "still").read_text(), ended

    assert jobs.run(job).value == [8, "True", True]


def test_a_disk_that_is_full_still_is(jobs):
    def job(folder):
        import datasets  # noqa: F401

        os.statvfs = lambda path: os.statvfs_result((4096, 4096, 1000, 0, 0, 0, 0, 0, 0, 255))
        try:
            builds.build(folder, lambda: None)
        except OSError as error:
            return str(error)

    assert "Not enough disk space" in jobs.run(job).value


@pytest.mark.brief
def test_read_only_data_uses_caches_beside_it_and_ranks_share_the_rest(jobs):
    def job(folder):
        def run(name, **options):
            work = harness.watched(name, lambda _: harness.tally(folder / name), lambda _: {"y": 1})
            mapped = data.map(work, **options)
            return mapped.cache_files[0]["filename"].startswith(str(folder / "numbers"))

        data = harness.numbers(folder)
        run("old"), run("sharded", num_proc=2)
        backports.obey_modes()
        os.chmod(folder / "numbers", 0o555)
        beside = [run("old"), run("sharded", num_proc=2), run("old", load_from_cache_file=False)]
        beside += harness.ranks(3, lambda _: run("new", num_proc=2))
        rows = data.sort("x", reverse=True).filter(lambda row: row["x"] % 2).shuffle(seed=0).sort("x")[0]
        os.chmod(folder / "numbers", 0o755)
        return beside, rows, [harness.tally(folder / name, 0) // 240 for name in ("old", "sharded", "new")]

    assert jobs.run(job).value == [[True, True, False, False, False, False], {"x": 1}, [2, 1, 1]]


@pytest.mark.skipif(not (2, 10) <= release() < (4,), reason="stock does it, or names its shards otherwise")
def test_any_num_proc_takes_only_a_finished_cache_and_only_when_named(jobs):
    def job(folder):
        def run(**options):
            before = harness.tally(folder / "rows", 0)
            mapped = data.map(lambda row: {"y": row["x"] + 0 * harness.tally(folder / "rows")}, **options)
            assert list(mapped["y"]) == list(range(240))
            return harness.tally(folder / "rows", 0) - before, mapped.cache_files

        data = harness.numbers(folder)
        os.unlink(run(num_proc=3)[1][0]["filename"])
        ways = [{"num_proc": 2}, {}, {"num_proc": 4}, {"num_proc": 5, "load_from_cache_file": False}]
        return [run(**way)[0] for way in ways]

    for name, computed in (("any-num-proc", [240, 0, 0, 240]), ("all", [240] * 4)):
        assert jobs.run(job, env={"HFPATCH_ENABLE": name}, folder=jobs.folder / name).value == computed


@pytest.mark.brief
def test_a_stuck_map_with_no_workers_shows_its_stack_once(jobs):
    def job():
        import datasets

        def stuck_here(row):
            time.sleep(1.5)

        datasets.Dataset.from_dict({"x": [1, 2]}).map(stuck_here)

    output = jobs.run(job, env={"HFPATCH_STALL_SECONDS": "0.5"}).output
    assert output.count("no progress") == output.count("in stuck_here") == 1


@pytest.mark.skipif(not ctypes.util.find_library("gomp"), reason="needs libgomp")
def test_a_fork_of_a_process_that_has_run_openmp_can_map_with_workers(jobs):
    def job(folder):
        os.environ["OMP_NUM_THREADS"] = "3"
        backports._openmp_threads()
        data = harness.numbers(folder)
        return harness.ranks(1, lambda _: len(data.map(dict, num_proc=2)))

    assert jobs.both(job) == [[240], [240]]


def test_new_rows_at_a_read_only_path_do_not_get_the_old_rows_cache(jobs):
    def job(folder):
        import shutil

        import datasets

        def publish(value):
            if os.path.exists(path):
                os.chmod(path, 0o755), shutil.rmtree(path)
            data = datasets.Dataset.from_dict({"x": [value]})
            data._fingerprint = "nightly"
            data.save_to_disk(path)
            os.chmod(path, 0o555)
            return datasets.load_from_disk(path)

        def copied(data, name):
            return data.map(lambda row: {name: row["x"]})[0][name]

        backports.obey_modes()
        path = str(folder / "nightly")
        old = publish(1)
        seen = [copied(old, "a")]
        harness.ranks(1, lambda _: len(publish(2)))
        seen.append(copied(old, "b"))  # This job still has the old rows mapped.
        seen += [copied(datasets.load_from_disk(path), name) for name in "ab"]
        os.chmod(path, 0o755)
        return seen

    assert jobs.run(job).value == [1, 1, 2, 2]


def test_what_0_2_0_cached_for_read_only_data_is_still_used(jobs):
    def job(folder):
        import datasets

        def count(row):
            harness.tally(os.environ["ROWS"])
            return row

        if not (folder / "numbers").exists():
            harness.numbers(folder)
        backports.obey_modes()
        os.chmod(folder / "numbers", 0o555)
        data = datasets.load_from_disk(str(folder / "numbers")).map(count, new_fingerprint="counted")
        os.chmod(folder / "numbers", 0o755)
        return data.cache_files

    env = {"HF_DATASETS_CACHE": str(jobs.folder / "cache"), "ROWS": str(jobs.folder / "rows")}
    then = jobs.run(job, env={**env, "PYTHONPATH": earlier_release("0.2.0", jobs.folder)}).value
    assert jobs.run(job, env=env).value == then and harness.tally(env["ROWS"], 0) == 240


def test_one_file_is_not_taken_for_all_the_shards_of_another_num_proc(jobs):
    """Without `{rank}` in the template, a run leaves only its last shard."""

    def job(folder):
        data = harness.numbers(folder)
        for count in (2, 3):
            data.select(range(120, 240)).map(cache_file_name=str(folder / f"out_p{count}.arrow"))
        options = {"cache_file_name": str(folder / "out.arrow"), "suffix_template": "_p{num_proc}"}
        try:
            return list(data.map(**options)["x"]) == list(range(240))
        except ValueError:  # Later releases refuse the template.
            return True

    assert jobs.run(job, env={"HFPATCH_ENABLE": "any-num-proc"}).value
