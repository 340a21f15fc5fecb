"""What a function, or its job, can see of the workers is what it sees on stock."""

import contextlib
import ctypes
import os
import resource
import signal
import sys
import threading
import time
from pathlib import Path

import pytest
from jobs import needs, release

from hfpatch._commands.scenarios import harness

pytestmark = pytest.mark.slow

TWO = {"HFPATCH_MAX_WORKERS": "2"}


@pytest.mark.brief
def test_each_shard_has_its_own_unpickling_number_and_parent(jobs):
    def job(folder):
        import multiprocess

        def hold(name):
            """On stock, a worker that has finished could take a second shard."""
            harness.gather(folder / name, 8 if "HFPATCH_DISABLE" in os.environ else 1, 60)
            time.sleep(0.3)

        class Clocked:
            def __setstate__(self, state):
                self.seed = time.perf_counter_ns()

            def __call__(self, batch):
                hold(type(self).__name__)
                return {"seen": [self.seed]}

        class Numbered(Clocked):
            def __setstate__(self, state):
                self.seed = multiprocess.current_process()._identity[0]

        class Dealt(Clocked):
            def __getstate__(self):
                self.seed += 1
                return {"seed": self.seed}

            def __setstate__(self, state):
                vars(self).update(state)

        def seen(function):
            if isinstance(function, Clocked):
                function.seed = 0
            return sorted(set(data.map(function, batched=True, remove_columns=["x"], num_proc=8)["seen"]))

        def number(batch):
            hold("number")
            return {"seen": [multiprocess.current_process().name]}

        data = harness.numbers(folder)
        parents = seen(lambda batch: {"seen": [os.getppid()]})
        return (
            parents == [os.getpid()],
            seen(number),
            seen(Numbered()),
            len(seen(Clocked())),
            len(seen(Dealt())),
        )

    stock, patched = jobs.both(job, env={"HFPATCH_MAX_WORKERS": "4"})
    assert patched == stock
    assert stock[0] and len(stock[1]) == 8 and stock[2][-1] - stock[2][0] == 7 and stock[3:] == [8, 8]


def test_a_plain_function_is_still_unpickled_once(jobs):
    def job(folder):
        table = {str(number): number for number in range(5000)}

        def parent(batch):
            time.sleep(0.1)
            with open("/proc/self/stat") as stat:
                return {"seen": [int(stat.read().rpartition(")")[2].split()[1]) + 0 * len(table)]}

        mapped = harness.numbers(folder).map(parent, batched=True, remove_columns=["x"], num_proc=12)
        return sum(pid != os.getpid() for pid in mapped["seen"])

    assert jobs.run(job, env=TWO).value >= 6


@pytest.mark.brief
def test_a_sigterm_that_the_job_handles_does_not_fail_the_map(jobs):
    def job(folder):
        signal.signal(signal.SIGTERM, lambda *_: globals().update(PREEMPTED=True))

        def work(batch):
            harness.tally(folder / "working")
            harness.wait_until((folder / "sent").exists)
            return batch

        mapped = harness.numbers(folder).map(work, batched=True, num_proc=6)
        return len(mapped), len(list(folder.rglob("cache-*"))), "PREEMPTED" in globals()

    started = jobs.start(job, env=TWO)
    assert harness.wait_until(lambda: harness.tally(jobs.folder / "working", 0) == 2), started.output()
    os.killpg(started.process.pid, signal.SIGTERM)
    (jobs.folder / "sent").touch()
    assert started.wait().value == [240, 6, True]


def test_after_an_error_running_shards_finish_no_more_start_and_a_retry_repeats_none(jobs):
    def job(folder):
        data, errors = harness.numbers(folder), []

        def work(batch):
            shard = batch["x"][0] // 60
            if shard == 0 and harness.tally(folder / "failures") <= 2:
                harness.wait_until((folder / "began").exists)
                raise ValueError("flaky")
            try:
                (folder / "began").touch()
                time.sleep(1)
                harness.tally(folder / f"ran{shard}")
                return batch
            finally:
                harness.tally(folder / "finally")

        for _ in range(3):
            try:
                data.map(work, batched=True, num_proc=4)
            except ValueError:
                errors.append([harness.tally(folder / f"ran{shard}", 0) for shard in range(4)])
                (folder / "began").unlink()
        return errors, [
            harness.tally(folder / name, 0) for name in ("ran0", "ran1", "ran2", "ran3", "finally")
        ]

    ended = jobs.run(job, env=TWO)
    assert ended.value == [[[0, 1, 0, 0], [0, 1, 1, 0]], [1, 1, 1, 1, 4]]
    assert ended.output.count("shard 0 raised ValueError: flaky") == 2


def test_a_shard_that_waits_for_one_held_back_by_an_error_still_ends(jobs):
    def job(folder):
        def work(batch):
            if batch["x"][0] == 0:
                raise ValueError
            (folder / str(batch["x"][0])).touch()
            return batch if harness.wait_until((folder / "160").exists, 600) else None

        try:
            harness.numbers(folder).map(work, batched=True, num_proc=3)
        except ValueError:
            return "raised"

    assert jobs.run(job, env={**TWO, "HFPATCH_STALL_SECONDS": "2"}).value == "raised"


@pytest.mark.parametrize("ending", ["death", "ctrl-c"])
def test_a_dead_worker_or_ctrl_c_ends_the_map_and_the_others_unwind(jobs, ending):
    def job(folder, ending):
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def work(batch):
            if batch["x"][0] == 0:
                harness.wait_until((folder / "inside").exists)
                os._exit(3) if ending == "death" else os.killpg(0, signal.SIGINT)
            try:
                (folder / "inside").touch()
                time.sleep(600)
            finally:
                time.sleep(0.5)
                (folder / "finally").touch()

        try:
            harness.numbers(folder).map(work, batched=True, num_proc=2)
        except (RuntimeError, KeyboardInterrupt) as error:
            return type(error).__name__, str(error), str(error.__cause__), (folder / "finally").exists()

    kind, message, cause, unwound = jobs.run(job, ending=ending).value
    assert unwound and kind == {"death": "RuntimeError", "ctrl-c": "KeyboardInterrupt"}[ending]
    if ending == "death":
        assert message == (
            "One of the subprocesses has abruptly died during map operation."
            "To debug the error, disable multiprocessing."
        )
        assert "exited with code 3" in cause


def test_shards_that_spin_for_each_other_get_to_run(jobs):
    def job(folder):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])

        def meet(batch):
            harness.tally(folder / "here")
            while harness.tally(folder / "here", 0) < 5:
                pass
            return batch

        return len(harness.numbers(folder).map(meet, batched=True, num_proc=5))

    assert jobs.run(job, env={"HFPATCH_STALL_SECONDS": "1"}).value == 240


@pytest.mark.slow
def test_shards_meet_at_a_barrier_in_a_memory_limit_that_they_all_fit_in(jobs, memory_group):
    def job(folder, group):
        import multiprocess

        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        data, sys.barrier = harness.numbers(folder), multiprocess.Barrier(6)
        Path(group, "cgroup.procs").write_text("0")

        def meet(batch):
            ballast = b"x" * 100 * 2**20
            sys.barrier.wait()
            return {"y": [len(ballast)] * len(batch["x"])}

        return len(data.map(meet, batched=True, num_proc=6))

    assert jobs.run(job, group=memory_group(850)).value == 240


def test_workers_that_have_yet_to_allocate_do_not_raise_the_cap(jobs, memory_group):
    def job(folder, group):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        data = harness.numbers(folder)
        Path(group, "cgroup.procs").write_text("0")

        def work(batch):
            time.sleep(1)
            ballast = b"x" * 200 * 2**20
            time.sleep(0.3)
            return {"y": [len(ballast)] * len(batch["x"])}

        return len(data.map(work, batched=True, num_proc=6))

    assert jobs.run(job, group=memory_group(650)).value == 240


def test_a_worker_costs_no_more_descriptors_than_on_stock(jobs):
    def job(folder):
        data = harness.numbers(folder)
        resource.setrlimit(resource.RLIMIT_NOFILE, (70, 70))

        def meet(batch, rank):
            harness.gather(folder / "here", 24, 30)
            return {"y": [harness.tally(folder / "here", 0)]}

        options = {"batched": True, "with_rank": True, "remove_columns": ["x"], "keep_in_memory": True}
        return min(data.map(meet, num_proc=24, **options)["y"])

    ended = jobs.run(job)
    assert ended.value == 24 and "hfpatch:" not in ended.output


def test_threads_that_workers_leave_hold_up_no_shard_and_end_as_on_stock(jobs):
    def job(folder):
        def upload():
            harness.wait_until(lambda: harness.tally(folder / "shards", 0) == 6, 600)
            time.sleep(3)
            harness.tally(folder / "uploaded")

        def work(batch):
            harness.tally(folder / "shards")
            threading.Thread(target=upload).start()
            return batch

        harness.numbers(folder).map(work, batched=True, num_proc=6)
        return harness.tally(folder / "uploaded", 0)

    assert jobs.run(job, env=TWO).value == (6 if release() >= (3, 3, 2) else 0)


@pytest.mark.parametrize("fork", ["os.fork", "ctypes.CDLL(None).fork"])
def test_a_worker_with_a_helper_that_dies_in_the_middle_of_a_message_is_noticed(jobs, fork):
    def job(folder, fork):
        assert ctypes

        def work(batch):
            rank = int(os.environ["RANK_PID"])
            if batch["x"][0] == 0:
                worker = os.getpid()
                os.kill(rank, signal.SIGSTOP)  # So that the large result below fills the pipe.
                if eval(fork)() == 0:
                    time.sleep(1.5)
                    os.kill(worker, signal.SIGKILL), os.kill(rank, signal.SIGCONT)
                    time.sleep(600)
            return {"y": ["y" * 100_000] * len(batch["x"])}

        os.environ["RANK_PID"] = str(os.getpid())
        try:
            harness.numbers(folder).map(work, batched=True, num_proc=2, keep_in_memory=True)
        except RuntimeError as error:
            return str(error.__cause__)

    assert "killed by SIGKILL" in jobs.start(job, fork=fork).wait(60).value


def test_a_stall_report_does_not_interrupt_a_c_call(jobs):
    def job(folder):
        def sleep_in_c(batch):
            return {"y": [ctypes.CDLL(None).usleep(3_000_000)]}

        return list(
            harness.numbers(folder).map(sleep_in_c, batched=True, remove_columns=["x"], num_proc=2)["y"]
        )

    ended = jobs.run(job, env={"HFPATCH_STALL_SECONDS": "1"})
    assert ended.value == [0, 0] and "in sleep_in_c" in ended.output


@pytest.mark.brief
def test_other_code_gets_the_whole_pool_interface(jobs):
    def job(folder):
        import datasets.io.json

        module = sys.modules["datasets.arrow_dataset"]
        seen = []
        for make in (getattr(module, "Pool", None) or module.mp.Pool, datasets.io.json.multiprocessing.Pool):
            with make(2, maxtasksperchild=5) as pool:
                seen += [pool.map(abs, [-1, -2], chunksize=2), pool.apply_async(abs, [-3]).get(timeout=30)]

        def own_stream(pool, func, kwargs_iterable):
            assert list(pool.imap(abs, [-1, -2], chunksize=2)) == pool.starmap(pow, [(1, 1), (2, 1)])
            results = [
                pool.apply_async(lambda kwargs: list(func(**kwargs)), [each]) for each in kwargs_iterable
            ]
            return [item for result in results for item in result.get(timeout=30)]

        module.iflatmap_unordered = own_stream
        return seen, len(harness.numbers(folder).map(dict, num_proc=2))

    assert jobs.both(job) == [[[[1, 2], 3] * 2, 240]] * 2


@pytest.mark.parametrize("own_pickling", [False, True])
def test_a_late_worker_sees_the_job_as_it_was_when_the_map_began(jobs, own_pickling):
    def job(folder, own_pickling):
        class Argument:
            if own_pickling:

                def __getstate__(self):
                    return {}

        def work(batch, argument):
            (folder / "began").touch()
            harness.wait_until((folder / "changed").exists)
            return {"y": [__import__("sys").phase] * len(batch["x"])}

        def change():
            harness.wait_until((folder / "began").exists)
            time.sleep(1)  # So that stock has forked all its workers.
            __import__("sys").phase = "new"
            (folder / "changed").touch()

        __import__("sys").phase, data = "old", harness.numbers(folder)
        threading.Thread(target=change).start()
        return sorted(set(data.map(work, batched=True, num_proc=6, fn_kwargs={"argument": Argument()})["y"]))

    assert jobs.both(job, own_pickling=own_pickling, env=TWO) == [["old"], ["old"]]


@needs("datasets", 3, 3, 2)
@pytest.mark.brief
def test_a_slow_finalizer_finishes_where_stock_waits_for_it(jobs):
    def job(folder):
        from hfpatch._pools.workers import worker_set

        class Flushing:
            used = False

            def __call__(self, batch):
                self.used = True
                return batch

            def __del__(self):
                if self.used:
                    time.sleep(2)
                    harness.tally(folder / "flushed")

        worker_set._JOIN_SECONDS = 0.2  # of 10
        harness.numbers(folder).map(Flushing(), batched=True, num_proc=3)
        return harness.tally(folder / "flushed", 0)

    assert jobs.both(job, env=TWO) == [3, 3]


def test_a_job_whose_children_are_suspended_first_goes_on(jobs):
    def job(folder):
        from hfpatch._host import processes
        from hfpatch._pools.workers import launch

        def work(batch):
            harness.tally(folder / "began")
            if batch["x"][0] >= 80:
                harness.wait_until((folder / "resumed").exists)
            return batch

        def suspend():
            harness.wait_until(lambda: harness.tally(folder / "began", 0) >= 4)
            children = processes.descendants(os.getpid())
            for number, seconds in ((signal.SIGSTOP, 4), (signal.SIGCONT, 0)):
                for pid in children:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, number)
                time.sleep(seconds)
            (folder / "resumed").touch()

        launch._ANSWER_SECONDS, data = 2, harness.numbers(folder)  # of 60
        threading.Thread(target=suspend).start()
        return len(data.map(work, batched=True, num_proc=6))

    assert jobs.both(job, env=TWO) == [240, 240]


@pytest.mark.parametrize("descriptors", [1024, 64])
def test_a_signal_handler_can_join_the_workers(jobs, descriptors):
    def job(folder, descriptors):
        import multiprocess

        def handle(*_):
            for child in multiprocess.active_children():
                child.join(0.05)
            (folder / "joined").touch()

        def work(batch, parent):
            if batch["x"][0] == 0:
                os.kill(parent, signal.SIGUSR1)
            return batch if harness.wait_until((folder / "joined").exists) else None

        data = harness.numbers(folder)
        signal.signal(signal.SIGUSR1, handle)
        resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))
        return len(data.map(work, batched=True, num_proc=11, fn_kwargs={"parent": os.getpid()}))

    assert jobs.both(job, descriptors=descriptors) == [240, 240]


@pytest.mark.brief
def test_no_thread_of_ours_is_left_to_hang_pythons_exit(jobs):
    """Python 3.9 hangs if a daemon thread asks for the GIL during the last `atexit` handler."""
    script = """
        import atexit, ctypes, threading
        atexit.register(ctypes.PyDLL(None).usleep, 600_000)  # It runs last, and keeps the GIL.
        atexit.register(lambda: print("threads:", [thread.name for thread in threading.enumerate()]))
        import hfpatch, pathlib, tqdm
        from hfpatch._commands.scenarios import harness
        tqdm.tqdm.monitor_interval = 0  # Its thread can do the same.
        harness.numbers(pathlib.Path.cwd()).map(lambda row: {"y": 1})
    """
    for job in (jobs.start(script, stock=True), jobs.start(script)):
        assert "threads: ['MainThread']" in job.wait(60).output


@pytest.mark.brief
def test_a_map_in_an_exit_handler_does_not_hang_pythons_exit(jobs):
    script = """
        import atexit, ctypes
        atexit.register(ctypes.PyDLL(None).usleep, 600_000)
        import hfpatch, pathlib, tqdm
        from hfpatch._commands.scenarios import harness
        tqdm.tqdm.monitor_interval = 0
        data = harness.numbers(pathlib.Path.cwd())
        atexit.register(lambda: print("rows:", len(data.map(lambda row: {"y": 1}))))
    """
    for job in (jobs.start(script, stock=True), jobs.start(script)):
        assert "rows: 240" in job.wait(60).output
