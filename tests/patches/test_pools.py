"""pool-exit and worker-cap, in every call that opens a pool."""

import http.server
import json
import multiprocessing
import os
import signal
import sqlite3
import threading
import time

import pytest
from jobs import needs

from hfpatch._commands.scenarios import harness, pools


@pytest.mark.brief
def test_every_pool_is_capped_and_gives_stocks_output(jobs):
    def job(folder):
        import datasets
        from datasets.utils.py_utils import map_nested

        version = tuple(map(int, datasets.__version__.split(".")[:2]))
        data = harness.numbers(folder)
        out = {}
        home = os.getpid()
        forks = []
        os.register_at_fork(before=lambda: os.getpid() == home and forks.append(pools._descendants()))

        def crowded(call):
            forks.clear()
            result = call()
            return [max(forks, default=0) > 3, result]

        def export(method, name):
            getattr(data, method)(str(folder / name), num_proc=6, batch_size=20)
            return (folder / name).read_text()

        def to_sql():
            with sqlite3.connect(folder / "db") as database:  # Or the workers would race to make it.
                database.execute("create table numbers (x integer)")
            data.to_sql("numbers", f"sqlite:///{folder}/db", num_proc=6, batch_size=20, if_exists="append")
            return database.execute("select x from numbers order by x").fetchall()

        def generate(parts):
            yield from ({"x": part} for part in parts)

        def build():
            options = {"gen_kwargs": {"parts": list(range(6))}, "num_proc": 6, "cache_dir": str(folder)}
            return list(datasets.Dataset.from_generator(generate, **options)["x"])

        def save():
            data.save_to_disk(str(folder / "saved"), num_proc=6)
            return {file.name: file.read_bytes().hex() for file in (folder / "saved").iterdir()}

        out["filter"] = crowded(lambda: list(data.filter(lambda row: row["x"] % 7 == 0, num_proc=6)["x"]))
        out["json"] = crowded(lambda: export("to_json", "out.json"))
        out["csv"] = crowded(lambda: export("to_csv", "out.csv"))
        out["nested"] = crowded(lambda: map_nested(abs, list(range(-20, 0)), num_proc=6))
        if version >= (2, 9):
            out["builder"] = crowded(build)
        if (2, 8) <= version < (4, 8):
            out["save"] = crowded(save)
        if version >= (3, 0):
            out["sql"] = crowded(to_sql)
        return out

    stock, patched = jobs.both(job, env={"HFPATCH_MAX_WORKERS": "2"})
    assert {name: result for name, (_, result) in patched.items()} == {n: r for n, (_, r) in stock.items()}
    assert all(crowded for crowded, _ in stock.values())
    assert not any(crowded for crowded, _ in patched.values())


def test_workers_keep_the_jobs_sigterm_handler_and_other_pools_are_untouched(jobs):
    def job(folder):
        import multiprocess
        from datasets.utils.py_utils import map_nested

        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        seen = harness.numbers(folder).map(lambda _: {"y": int(signal.getsignal(signal.SIGTERM))}, num_proc=2)
        handler = "__import__('signal').getsignal(15)"
        downloads = map_nested(eval, [handler] * 20, num_proc=2)
        own = []
        for package in (multiprocessing, multiprocess):
            pool = package.Pool(3)
            own.append([len(pool._pool), int(pool.apply(eval, [handler]))])
            pool.close()
            pool.join()
        return seen[0]["y"], int(downloads[0]), own

    assert jobs.run(job).value == [signal.SIG_IGN, signal.SIG_IGN, [[3, signal.SIG_IGN]] * 2]


def test_a_worker_that_will_not_leave_is_terminated_and_then_killed(jobs):
    def job(folder):
        def stubborn(row):
            if row["x"] == 0:
                signal.signal(signal.SIGTERM, lambda *_: (folder / "terminated").touch())
                threading.Thread(target=time.sleep, args=[600]).start()
            return row

        return len(harness.numbers(folder).map(stubborn, num_proc=2)), pools._descendants()

    ended = jobs.run(job, env={"HFPATCH_STALL_SECONDS": "3"})  # From 3.3.2 stock would wait for the thread.
    assert ended.value == [240, 0]
    assert (jobs.folder / "terminated").exists()
    assert "did not exit" in ended.output


def test_the_cap_is_announced_once_and_allows_for_the_ranks(jobs):
    def job(folder):
        data = harness.numbers(folder)
        for size in (10, 20):
            data.map(lambda batch: batch, batched=True, batch_size=size, num_proc=12)

    output = jobs.run(job, env={"LOCAL_WORLD_SIZE": "4096"}).output
    [line] = [line for line in output.splitlines() if "hfpatch:" in line]
    assert "12 shards 1 at a time" in line and "4096 ranks" in line and "HFPATCH_MAX_WORKERS" in line


@pytest.mark.parametrize("with_rank", [False, True])
def test_shards_that_wait_all_get_to_run_together(jobs, with_rank):
    def job(folder, with_rank):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])

        def meet(batch, *rank):
            harness.tally(folder / "here")
            while harness.tally(folder / "here", 0) < 6:
                if not rank:  # Waiting lets the cap grow. With a rank, not even spinning holds it back.
                    time.sleep(0.1)
            return batch

        return len(harness.numbers(folder).map(meet, batched=True, with_rank=with_rank, num_proc=6))

    assert jobs.run(job, with_rank=with_rank).value == 240


def test_max_workers_is_a_hard_ceiling(jobs):
    def job(folder):
        def visit(batch, rank):
            began = time.monotonic()
            time.sleep(0.3)
            return {"span": [[began, time.monotonic()]]}

        spans = harness.numbers(folder).map(
            visit, batched=True, with_rank=True, remove_columns=["x"], num_proc=6
        )
        return max(sum(start <= at < end for start, end in spans["span"]) for at, _ in spans["span"])

    assert jobs.run(job, env={"HFPATCH_MAX_WORKERS": "2"}).value <= 2


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_an_in_memory_dataset_is_not_copied_for_each_shard(jobs, method):
    def job(method):
        import datasets
        import multiprocess
        import numpy
        import pyarrow

        from hfpatch._pools.workers import task_pickle

        multiprocess.set_start_method(method, force=True)
        data = datasets.Dataset(pyarrow.table({"x": numpy.arange(500_000)}))
        sizes, pack = [], task_pickle.pack

        def measured(*args, **kwargs):
            packed = pack(*args, **kwargs)
            sizes.extend(len(common.data) + len(own) for common, own in packed)
            return packed

        task_pickle.pack = measured
        options = {"batched": True, "batch_size": 250_000, "remove_columns": ["x"], "num_proc": 2}
        sums = data.map(lambda batch: {"sum": [sum(batch["x"])]}, **options)
        return sum(sums["sum"]), len(sizes), max(sizes)

    total, shards, largest = jobs.run(job, method=method).value
    assert (total, shards) == (sum(range(500_000)), 2)
    assert largest < 100_000  # of 4,000,000 bytes


@pytest.mark.brief
def test_a_map_with_workers_frees_its_input_without_a_garbage_collection(jobs):
    def job():
        import gc
        import weakref

        import datasets

        gc.disable()
        alive = []
        for call in ("map", "map", "filter"):
            data = datasets.Dataset.from_dict({"x": range(100)})
            getattr(data, call)(dict, num_proc=2)
            reference = weakref.ref(data)
            del data
            alive.append(reference() is not None)
        return alive

    assert jobs.both(job) == [[False] * 3] * 2


def test_what_unpickling_makes_for_one_process_is_not_shared(jobs):
    def job(folder):
        import multiprocess
        import numpy

        class Seeded:
            def __setstate__(self, state):
                self.generator, self.pid = numpy.random.default_rng(), os.getpid()

            def __call__(self, batch):
                return {"draw": [self.generator.random()], "own": [self.pid == os.getpid()]}

        function = Seeded()
        function.state = None
        data = harness.numbers(folder)
        result = data.map(function, batched=True, remove_columns=["x"], num_proc=8)

        reader, writer = multiprocess.Pipe(duplex=False)  # Its pickle can be loaded only once.
        data.map(lambda batch, pipe: pipe.send(1), batched=True, fn_kwargs={"pipe": writer}, num_proc=4)
        return len(set(result["draw"])), all(result["own"]), sum(reader.recv() for _ in range(4))

    assert jobs.run(job, env={"HFPATCH_MAX_WORKERS": "2"}).value == [8, True, 4]


def test_a_functions_finalizer_still_runs_in_every_worker(jobs):
    def job(folder):
        class Logger:
            file = None

            def __call__(self, row):
                self.file = self.file or open(folder / "log", "a")  # noqa: SIM115  (flushed by its finalizer)
                self.file.write(".")

        harness.numbers(folder).map(Logger(), num_proc=8)
        return len((folder / "log").read_text())

    assert jobs.run(job, env={"HFPATCH_MAX_WORKERS": "2"}).value == 240


@needs("datasets", 4, 0)
@pytest.mark.brief
def test_push_to_hub_uploads_every_shard_from_capped_workers(jobs):
    """The Hub is a loopback server that answers the one request that an uploading worker makes."""
    uploads = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            files = [{**file, "uploadMode": "regular", "shouldIgnore": False} for file in request["files"]]
            uploads.extend(file["path"] for file in files)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"files": files}).encode())

    def job(folder):
        import inspect

        from huggingface_hub.hf_file_system import HfFileSystemResolvedRepositoryPath

        push = harness.numbers(folder)._push_parquet_shards_to_hub
        repository = HfFileSystemResolvedRepositoryPath("dataset", "a/b", "main", "")
        known = {"repo_id": "a/b", "resolved_output_path": repository, "data_dir": "data", "split": "train"}
        known.update(token="none", num_shards=3, num_proc=3)
        push(**{name: known.get(name) for name in inspect.signature(push).parameters})

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_OFFLINE": "0"}
        try:
            ended = jobs.run(job, env={**env, "HFPATCH_MAX_WORKERS": "1"})
        finally:
            server.shutdown()
    assert sorted(uploads) == [f"data/train-0000{shard}-of-00003.parquet" for shard in range(3)]
    assert "running 3 shards 1 at a time" in ended.output


@needs("dill", 0, 3, 5)  # Before it, threads cannot pickle at the same time on stock either.
def test_threads_take_turns_to_fork(jobs):
    """Newer `filelock` releases raise in a fork that begins during another."""

    def job(folder):
        from concurrent.futures import ThreadPoolExecutor

        data = harness.numbers(folder)
        forking, most = set(), []

        def hold_open():
            forking.add(threading.get_ident())
            harness.wait_until(lambda: len(forking) > 1, 0.3)
            most.append(len(forking))

        def work(size):
            return len(data.map(dict, batched=True, batch_size=size, num_proc=2, new_fingerprint=f"n{size}"))

        os.register_at_fork(before=hold_open, after_in_parent=lambda: forking.discard(threading.get_ident()))
        with ThreadPoolExecutor(2) as threads:
            return list(threads.map(work, [10, 20])), max(most)

    assert jobs.run(job).value == [[240, 240], 1]


def test_a_slow_flush_does_not_raise_the_cap(jobs):
    def job(folder):
        os.fsync = lambda descriptor: time.sleep(0.5)
        return pools.too_many_workers(folder)

    ok, seen = jobs.run(job).value
    assert ok, seen


@needs("datasets", 2, 10)
def test_a_shard_with_far_more_input_starts_first(jobs):
    def job(folder):
        import datasets

        data = datasets.Dataset.from_dict({"text": ["a"] * 7 + ["a" * 1000]})
        return list(data.map(lambda row: {"turn": harness.tally(folder / "turns")}, num_proc=8)["turn"])

    assert jobs.run(job, env={"HFPATCH_MAX_WORKERS": "1"}).value == [2, 3, 4, 5, 6, 7, 8, 1]
