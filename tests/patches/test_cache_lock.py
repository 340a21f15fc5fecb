"""cache-lock: the same work is done once, and everything else behaves as on stock."""

import json
import os
import re
import signal
import socket
import time

import pytest
from jobs import needs, release

from hfpatch._commands.scenarios import harness

POOLS_OFF = {"HFPATCH_DISABLE": "pool-exit,worker-cap,worker-watch"}


@pytest.mark.parametrize("env", [{}, POOLS_OFF], ids=["our pool", "stock pool"])
def test_ranks_and_threads_compute_each_row_once(jobs, env):
    def job(folder, threads):
        from concurrent.futures import ThreadPoolExecutor

        data = harness.numbers(folder)
        counts = []

        def work(name, num_proc, method):
            def count(batch):
                harness.gather(folder / f"entered-{name}", 99, 0.3)
                harness.tally(folder / name, len(batch["x"]))

            def even(batch):
                keep = [x % 2 == 0 for x in batch["x"]]
                return keep if method == "filter" else {"x": [x - x % 2 for x in batch["x"]]}

            result = getattr(data, method)(
                harness.watched(name, count, even), batched=True, num_proc=num_proc
            )
            return sorted(set(result["x"])), result._fingerprint

        for name, options in enumerate([(None, "map"), (3, "map"), (None, "filter"), (2, "filter")]):
            results = harness.ranks(6, lambda _, name=name, options=options: work(f"ranks{name}", *options))
            assert results == [(list(range(0, 240, 2)), results[0][1])] * 6, results
            counts.append(harness.tally(folder / f"ranks{name}", 0))
            if threads and options[1] == "map":
                with ThreadPoolExecutor(4) as pool:
                    futures = [pool.submit(work, f"threads{name}", *options) for _ in range(4)]
                assert all(future.result()[0] == results[0][0] for future in futures)
                counts.append(harness.tally(folder / f"threads{name}", 0))
        return counts, harness.litter(folder / "numbers")

    # dill 0.3.4 keeps its state in globals, so on stock too, threads cannot hash at the same time.
    counts, left = jobs.run(job, env=env, threads=not env and release("dill") >= (0, 3, 5)).value
    assert set(counts) == {240} and left == []


@needs("datasets", 2, 10)
def test_ranks_share_the_shards_and_every_bar_ends_full(jobs):
    def job(folder):
        import tqdm

        data = harness.numbers(folder)
        bars, close = [], tqdm.tqdm.close
        tqdm.tqdm.close = lambda bar: (bars.append((bar.n, bar.total)), close(bar))

        def count(batch):
            harness.gather(folder / "together", 4, 60)  # Passes only if four ranks each have a shard.
            harness.tally(folder / "rows", len(batch["x"]))
            (folder / f"by-{os.environ['RANK']}").touch()

        def rank(number):
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: number + 1])
            result = data.map(harness.watched("shards", count), batched=True, num_proc=8)
            return len(list(folder.glob("by-*"))), list(result["x"]), result.cache_files, bars[-1]

        results = harness.ranks(4, rank)
        once = harness.tally(folder / "rows", 0)
        os.remove(results[0][2][3]["filename"])
        return results, once, harness.ranks(1, rank)[0][3]

    results, rows, late_bar = jobs.run(job, env={"HFPATCH_MAX_WORKERS": "1"}).value
    assert results == [[4, list(range(240)), results[0][2], [240, 240]]] * 4
    assert rows == 240 and late_bar == [240, 240]


@pytest.mark.brief
@pytest.mark.parametrize("num_proc", [None, 2])
@pytest.mark.parametrize("batched", [False, True])
def test_a_formatted_map_lets_go_of_the_rows_that_are_done(jobs, batched, num_proc):
    def job(folder, batched, num_proc):
        import weakref

        from datasets.utils.py_utils import map_nested

        def count_alive(rows):
            seen.append(weakref.ref(rows["x"]))
            map_nested(id, [rows["x"]])  # It makes a progress bar over the row, as in stock's formatters.
            alive = sum(each() is not None for each in seen)
            return {"alive": [alive] * 2 if batched else alive}

        seen = []
        data = harness.numbers(folder).select(range(40)).map(lambda row: {"x": [row["x"]] * 3})
        options = {"batched": batched, "batch_size": 2, "num_proc": num_proc, "remove_columns": ["x"]}
        result = data.with_format("numpy").map(count_alive, **options).with_format(None)
        return max(result["alive"])

    stock, ours = jobs.both(job, batched=batched, num_proc=num_proc)
    assert ours <= stock <= 2


def test_these_run_side_by_side_as_on_stock(jobs):
    def job(folder):
        data = harness.numbers(folder)

        def meet(name, batch):
            harness.tally(folder / name)
            assert harness.wait_until(lambda: harness.tally(folder / name, 0) >= 3, 20), name
            return {"by": [int(os.environ["RANK"])] * len(batch["x"])}

        def checks(batch):
            harness.tally(folder / "checked", len(batch["x"]))
            if batch["x"][0] % 120 == 60:
                meet(f"nothing{batch['x'][0]}", batch)
            time.sleep(0.06)

        def rank(number):
            results = [
                data.map(lambda batch, n: meet("different", batch), batched=True, fn_kwargs={"n": number}),
                data.map(lambda batch: meet("recomputed", batch), batched=True, load_from_cache_file=False),
                data.map(lambda batch: meet("in memory", batch), batched=True, keep_in_memory=True),
            ]
            unchanged = data.map(checks, batched=True, batch_size=60)
            return [
                set(result["by"]) == {number} for result in results
            ], unchanged.cache_files == data.cache_files

        return harness.ranks(3, rank), harness.tally(folder / "checked", 0)

    assert jobs.run(job).value == [[[[True] * 3, True]] * 3, 720]


def test_a_sharded_function_that_returns_nothing_and_nested_maps_behave_as_on_stock(jobs):
    def job(folder):
        data = harness.numbers(folder)
        path = str(folder / "explicit.arrow")

        def outer(batch, **options):
            inner = data.map(lambda row: {"x": -row["x"]}, **options).sort("x")
            return {"y": [inner[0]["x"]] * len(batch["x"])}

        def look(batch):
            harness.tally(folder / "seen", len(batch["x"]))

        harness.ranks(3, lambda _: len(data.map(look, batched=True, num_proc=2)))
        nested = harness.ranks(3, lambda _: [data.map(outer, batched=True, num_proc=n)[5] for n in (None, 2)])
        same_file = data.map(outer, batched=True, cache_file_name=path, fn_kwargs={"cache_file_name": path})
        return harness.tally(folder / "seen", 0), nested, same_file[5]

    row = {"x": 5, "y": -239}
    assert jobs.run(job).value == [720, [[row, row]] * 3, row]


@pytest.mark.parametrize("num_proc", [None, 2])
def test_a_holder_that_raises_or_is_killed_frees_the_rest(jobs, num_proc):
    def job(folder, num_proc):
        data = harness.numbers(folder)

        def work(row, how):
            if row["x"] == 5 and not (folder / how).exists():  # Only rank 0 has started by then.
                (folder / how).touch()
                time.sleep(0.5)
                if how == "kill":
                    os.kill(int((folder / "holder").read_text()), signal.SIGKILL)
                    time.sleep(60)
                raise ValueError
            harness.tally(folder / f"rows-{how}", row["x"] == 6)

        def rank(number, how):
            if number == 0:
                (folder / "holder").write_text(str(os.getpid()))
            harness.wait_until(lambda: number == 0 or (folder / how).exists())
            return sum(
                data.map(
                    harness.watched(how, lambda row: work(row, how), lambda _: {"y": 1}), num_proc=num_proc
                )["y"]
            )

        results = [
            [
                harness.ranks(4, lambda number, how=how: rank(number, how)),
                harness.tally(folder / f"rows-{how}", 0),
            ]
            for how in ("raise", "kill")
        ]
        return results, harness.litter(folder / "numbers")

    env = {"HFPATCH_LEASE_SECONDS": "600", "HFPATCH_MAX_WORKERS": "1"}
    results, left = jobs.run(job, num_proc=num_proc, env=env).value
    assert results == [[["ValueError", 240, 240, 240], 1], [["exit -9", 240, 240, 240], 1]]
    assert left == []


@needs("datasets", 2, 10)
def test_a_rank_whose_shard_raises_between_two_of_another_ranks_does_not_hang(jobs):
    """The last shard is the largest, so it starts first. Rank 1 watches its lease until the error."""

    def job(folder):
        import datasets

        from hfpatch._sharing.leases.claims import Claims

        rows = {"shard": [0, 1, 2], "text": ["", "", "x" * 1000]}
        datasets.Dataset.from_dict(rows).save_to_disk(str(folder / "data"))
        data = datasets.load_from_disk(str(folder / "data"))

        def work(row):
            if row["shard"] == 1:
                harness.wait_until(lambda: harness.tally(folder / "polls", 0) >= 5, 5)
                (folder / "failed").write_text(f"/proc/{os.getpid()}")
                raise ValueError
            harness.tally(folder / "entered")
            harness.wait_until(lambda: (folder / "failed").exists())
            harness.wait_until(lambda: not os.path.exists((folder / "failed").read_text() or "/"), 2)

        def rank(number):
            signal.alarm(30)
            if number == 1:
                poll = Claims.poll
                Claims.poll = lambda *args: harness.tally(folder / "polls") and poll(*args)
                harness.wait_until(lambda: harness.tally(folder / "entered", 0) >= 2)
            data.map(harness.watched("raises", work), num_proc=3)

        return harness.ranks(2, rank), harness.tally(folder / "entered", 0)

    assert jobs.run(job, env={"HFPATCH_MAX_WORKERS": "2"}).value == [["ValueError", "ValueError"], 2]


@needs("datasets", 2, 10)
def test_a_shard_whose_worker_fails_before_it_begins_is_free_at_once(jobs):
    """Were the leases kept, each rank could come to wait for the other's failed shard."""

    def job(folder):
        from hfpatch._pools.workers.task_pickle import Unpickled

        data, finish = harness.numbers(folder), Unpickled.finish

        def fail_the_first(*args):
            task = finish(*args)
            if task.kwargs["rank"] == 0:
                harness.wait_until(lambda: harness.tally(folder / "entered", 0))
                raise MemoryError
            return task

        def work(batch):
            harness.tally(folder / "entered")
            harness.tally(folder / "freed", harness.wait_until(lambda: (folder / "ended").exists(), 15))

        def rank(number):
            harness.wait_until(lambda: number == 0 or harness.tally(folder / "entered", 0))
            try:
                data.map(harness.watched("fails", work), batched=True, num_proc=2)
            finally:
                (folder / "ended").touch()

        Unpickled.finish = fail_the_first
        return harness.ranks(2, rank), harness.tally(folder / "freed", 0)

    assert jobs.run(job, env={"HFPATCH_MAX_WORKERS": "2"}).value == [["MemoryError", "MemoryError"], 1]


@needs("datasets", 2, 10)
def test_a_rank_that_cannot_start_a_worker_goes_on_sharing(jobs):
    def job(folder):
        from hfpatch._pools.workers.worker_set import WorkerSet

        data, start = harness.numbers(folder), WorkerSet.start

        def start_one(workers, slot):
            if workers.active():
                harness.tally(folder / "refused")
                raise BlockingIOError
            return start(workers, slot)

        def work(batch):
            harness.wait_until(lambda: harness.tally(folder / "refused", 0) >= 2, 30)
            harness.tally(folder / "rows", len(batch["x"]))

        work = harness.watched("starts", work)
        WorkerSet.start = start_one
        lengths = harness.ranks(2, lambda _: len(data.map(work, batched=True, num_proc=6)))
        return lengths, harness.tally(folder / "refused", 0), harness.tally(folder / "rows", 0)

    assert jobs.run(job, env={"HFPATCH_MAX_WORKERS": "2"}).value == [[240, 240], 2, 240]


@needs("datasets", 2, 10)
def test_shards_that_have_one_file_name_keep_their_own_rows(jobs):
    """Stock gets them right if they end one by one, since it opens each file as it appears."""

    def job(folder):
        def work(batch):
            harness.gather(folder / "entered", 2, 60)
            if batch["x"][0]:
                maps = folder / "rank" / "maps"
                assert harness.wait_until(lambda: "_same.arrow" in maps.read_text())
            return batch

        (folder / "rank").symlink_to(f"/proc/{os.getpid()}")
        try:
            rows = harness.numbers(folder).map(work, batched=True, num_proc=2, suffix_template="_same")["x"]
        except ValueError:  # Later releases refuse the template.
            return None
        return list(rows) == list(range(240))

    stock, patched = jobs.both(job, env={"HFPATCH_MAX_WORKERS": "2"})
    assert patched == stock is not False


@pytest.mark.parametrize("env", [{"HFPATCH_MAX_WORKERS": "2"}, POOLS_OFF], ids=["our pool", "stock pool"])
def test_shards_that_have_one_chosen_file_name_do_not_take_each_others_rows(jobs, env):
    """Before 2.10 a worker claims its shard itself. There `filter` has one name for them all too."""

    def job(folder, name):
        (folder := folder / name).mkdir()

        def work(batch):
            harness.gather(folder / "entered", 2, 20)
            if batch["x"][0]:
                assert harness.wait_until(lambda: "_same.arrow" in (folder / "rank" / "maps").read_text())
            return batch

        (folder / "rank").symlink_to(f"/proc/{os.getpid()}")
        options = {"cache_file_name": str(folder / "out.arrow"), "suffix_template": "_same"}
        try:
            rows = harness.numbers(folder).map(work, batched=True, num_proc=2, **options)["x"]
        except ValueError:  # Later releases refuse the template.
            return None
        return list(rows) == list(range(240))

    stock = jobs.run(job, name="stock", stock=True).value
    assert jobs.run(job, name="patch", env=env).value == stock is not False


@pytest.mark.parametrize("env", [{}, POOLS_OFF], ids=["our pool", "stock pool"])
def test_a_shard_on_disk_is_shared_though_the_next_is_in_memory(jobs, env):
    """Before 2.10 stock looks for no file of the second, which does not mean that it has the first's."""

    def job(folder):
        import datasets

        added = datasets.Dataset.from_dict({"x": list(range(240, 480))})
        data = datasets.concatenate_datasets([harness.numbers(folder), added])

        def work(batch):
            if batch["x"][0] < 240:
                harness.gather(folder / "entered", 2)
                harness.tally(folder / "rows", len(batch["x"]))

        work = harness.watched("on disk", work)
        results = harness.ranks(2, lambda _: list(data.map(work, batched=True, num_proc=2)["x"]))
        return results == [list(range(480))] * 2, harness.tally(folder / "rows", 0)

    assert jobs.run(job, env=env).value == [True, 240]


def test_a_collective_in_the_function_does_not_deadlock_and_a_slow_holder_is_waited_for(jobs):
    def job(folder):
        data = harness.numbers(folder)

        def collective(batch):
            harness.gather(folder / "collective", 3, 600)

        def slow(batch):
            time.sleep(0.1)
            harness.tally(folder / "slow", len(batch["x"]))

        collective, slow = harness.watched("collective", collective), harness.watched("slow", slow)
        first = harness.ranks(3, lambda _: len(data.map(collective, batched=True)))
        print("the slow one", flush=True)
        second = harness.ranks(2, lambda _: len(data.map(slow, batched=True, batch_size=4)))
        return first, second, harness.tally(folder / "slow", 0)

    ended = jobs.run(job, env={"HFPATCH_STALL_SECONDS": "2"})
    assert ended.value == [[240] * 3, [240] * 2, 240]
    first, second = ended.output.split("the slow one")
    assert first.count("goes on by itself") == 2
    assert (
        len(re.findall(rf"waiting for pid \d+ on {socket.gethostname()} \(rank \d\) .* \(\d+ s so", second))
        == 1
    )


@pytest.mark.parametrize("rows", [1000, 1001])
def test_every_cached_write_is_published_once(jobs, rows):
    def job(folder, rows):
        import datasets

        data = harness.numbers(folder, rows)
        write = datasets.arrow_writer.ArrowWriter.finalize

        def slow_write(writer, *args, **kwargs):
            if writer._path:
                harness.tally(folder / "writes")
                harness.gather(folder / os.environ["CASE"], 3, 0.4)
            return write(writer, *args, **kwargs)

        reverse = data.select(range(rows - 1, -1, -1))
        floats = datasets.Features({"x": datasets.Value("float64")})
        datasets.arrow_writer.ArrowWriter.finalize = slow_write
        cases = {
            "flatten_indices": reverse.flatten_indices,
            "cast": lambda: data.cast(floats),
            "sort": lambda: data.sort("x", reverse=True),
            "shuffle": lambda: data.shuffle(seed=3),
            "split": lambda: data.train_test_split(seed=3)["test"],
            "explicit": lambda: data.map(lambda row: row, cache_file_name=str(folder / "own.arrow")),
            "select": lambda: data.select([5, 3], indices_cache_file_name=str(folder / "chosen.arrow")),
        }
        report = {}
        for os.environ["CASE"], case in cases.items():

            def rank(_, case=case):
                result = case()
                return list(result["x"]), os.stat(result.cache_files[-1]["filename"]).st_ino

            results = harness.ranks(3, rank)
            assert all(result[0] == results[0][0] for result in results), results
            report[os.environ["CASE"]] = (
                harness.tally(folder / "writes", 0),
                len({inode for _, inode in results}),
            )
            (folder / "writes").unlink()
        return report

    stock, patched = jobs.both(job, rows=rows)
    assert patched.pop("select") == [3, 1]  # It never reads its file, but keeps an identical one.
    if rows == 1000:  # So few are reordered without a lease, and all ranks end up with the first's file.
        assert [patched.pop(name) for name in ("sort", "shuffle", "split")] == [[3, 1], [3, 1], [6, 1]]
    else:
        assert patched.pop("split") == [2, 1]
    assert all(counts == [1, 1] for counts in patched.values()), patched
    assert all(writes > 1 for writes, _ in stock.values())


def test_a_warm_or_read_only_cache_takes_no_lease_and_a_cold_one_says_why(jobs):
    def job(folder):
        import sys

        data = harness.numbers(folder)

        def transforms():
            mapped = [data.map(lambda row: {"y": 1}, num_proc=n) for n in (None, 2)]
            return [len(result) for result in (*mapped, data.sort("x", reverse=True), data.shuffle(seed=1))]

        def as_a_reader(_):
            data.map(lambda row: None)
            made = []
            sys.addaudithook(lambda event, args: made.append(args[0]) if event == "os.mkdir" else None)
            if os.geteuid() == 0:
                os.setuid(65534)
            warm = transforms(), list(made), len(data.map(lambda row: None))
            try:
                data.map(lambda row: {"y": 2})
            except PermissionError as error:
                return warm, str(error)

        transforms()
        os.chmod(folder, 0o755)
        os.chmod(folder / "numbers", 0o555)
        try:
            return harness.ranks(1, as_a_reader)[0]
        finally:
            os.chmod(folder / "numbers", 0o755)

    warm, message = jobs.run(job).value
    assert warm == [[240] * 4, [], 240]
    assert f"Cannot write a cache file in {jobs.folder}/numbers" in message


def test_a_cut_file_is_reported_and_recomputed_wherever_it_is_cut(jobs):
    def job(folder):
        data = harness.numbers(folder)
        runs = [
            lambda: data.map(lambda row: {"y": 1}, writer_batch_size=50),
            lambda: data.map(lambda row: {"y": 2}, num_proc=2),
            lambda: data.shuffle(seed=0),
        ]
        for run in runs:
            first = run()
            rows, path = first[:], first.cache_files[-1]["filename"]
            with open(path, "rb") as file:
                whole = file.read()
            del first
            for size in (0, 100, len(whole) - 8):
                os.remove(path)
                with open(path, "wb") as file:
                    file.write(whole[:size])
                assert run()[:] == rows
                assert os.path.getsize(path) == len(whole)

    assert jobs.run(job).output.count("was cut short") == 9


def test_ranks_save_to_one_folder(jobs):
    def job(folder):
        import datasets

        data = harness.numbers(folder)
        splits = datasets.DatasetDict(a=data, b=data.select(range(7)))

        def rank(_):
            sizes = []
            for _ in range(3):
                data.save_to_disk(str(folder / "one"))
                splits.save_to_disk(str(folder / "two"))
                one, two = (datasets.load_from_disk(str(folder / name)) for name in ("one", "two"))
                sizes.append([sum(one["x"]), len(two["a"]), len(two["b"])])
            return sizes

        try:
            data.save_to_disk(str(folder / "numbers"))
        except PermissionError:
            return harness.ranks(4, rank), [file.name for file in folder.rglob(".*")]

    assert jobs.run(job).value == [[[[sum(range(240)), 240, 7]] * 3] * 4, []]


@pytest.mark.parametrize("rows", [1000, 1001])
def test_ranks_that_all_find_a_folder_missing_end_up_with_one_save(jobs, rows):
    def job(folder, rows):
        import datasets

        data = harness.numbers(folder, rows)
        write = datasets.arrow_writer.ArrowWriter.finalize

        def slow_write(writer, *args, **kwargs):
            harness.gather(folder / "writes", 3)
            return write(writer, *args, **kwargs)

        def rank(_):
            data.save_to_disk(str(folder / "out"))
            loaded = datasets.load_from_disk(str(folder / "out"))
            return sum(loaded["x"]), [path.stat().st_ino for path in sorted(folder.glob("out/[!.]*"))]

        datasets.arrow_writer.ArrowWriter.finalize = slow_write
        return harness.ranks(3, rank), harness.tally(folder / "writes", 0), list(map(str, folder.rglob(".*")))

    results, writes, left = jobs.run(job, rows=rows).value
    assert results == [[sum(range(rows)), results[0][1]]] * 3 and left == []
    assert writes == (3 if rows == 1000 else 1)  # A small one is not worth a lease.


def test_a_stock_job_and_a_patched_one_share_a_cache(jobs):
    def job(folder, first):
        import datasets

        data = harness.numbers(folder) if first else datasets.load_from_disk(str(folder / "numbers"))
        for name in ("a", "b")[: 2 - first]:
            data.map(
                lambda batch, name: {"y": [harness.tally(name)] * 120},
                batched=True,
                num_proc=2,
                fn_kwargs={"name": str(folder / name)},
            )

    jobs.run(job, first=True, stock=True)
    jobs.run(job, first=False)
    jobs.run(job, first=False, stock=True)
    assert [harness.tally(jobs.folder / name, 0) for name in "ab"] == [2, 2]


@needs("datasets", 2, 10)
@pytest.mark.slow
def test_a_dead_hosts_64_shards_are_all_timed_before_the_first_is_taken_over(jobs):
    def job(folder):
        from hfpatch import _filenames
        from hfpatch._sharing.leases.holder import Holder
        from hfpatch._sharing.leases.lease import Lease

        data, evicted, evict = harness.numbers(folder), [], Holder._evict
        encode, records = Lease._encode, []
        Lease._encode = lambda lease: records.append((lease.target, encode(lease))) or records[-1][1]
        data.map(dict, num_proc=64), data.cleanup_cache_files()
        paths = list(dict(records))
        Lease._encode, key = encode, json.loads(records[0][1])["key"]
        for number, path in enumerate(paths):
            os.mkdir(_filenames.lease(path))
            with open(f"{_filenames.lease(path)}/{number:016x}", "w") as record:
                json.dump(
                    {"version": 1, "host": "dead", "pid": number % 8 + 2, "lease_seconds": 5, "key": key},
                    record,
                )
        look, looks = Holder.look, []

        def counted(holder, **options):
            looks.extend([] if evicted else [holder._target])
            return look(holder, **options)

        Holder.look = counted
        Holder._evict = lambda *args, **kwargs: evicted.append(evict(*args, **kwargs))
        return len(data.map(dict, num_proc=64)), len(evicted), min(map(looks.count, paths))

    rows, evicted, looks = jobs.run(
        job, env={"HFPATCH_LEASE_SECONDS": "5", "HFPATCH_MAX_WORKERS": "64"}
    ).value
    assert (rows, evicted) == (240, 64) and looks >= 3
