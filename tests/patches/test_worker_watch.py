"""worker-watch: every failure is quick, explained, and leaves nothing behind."""

import ctypes
import os
import resource
import signal
import sys
import time
import traceback
from pathlib import Path

import pytest
from jobs import needs

from hfpatch._commands.scenarios import harness, pools


def test_a_dead_worker_is_named_leaves_nothing_and_a_rerun_does_only_the_rest(jobs):
    def job(folder):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        data = harness.numbers(folder)
        before = set(os.listdir(folder / "numbers"))

        def work(row):
            harness.tally(folder / "rows")
            how = os.environ["DIE"]
            if row["x"] == 200 and how:
                ctypes.string_at(0) if how == "segv" else os._exit(7) if how == "exit" else os.kill(
                    os.getpid(), 9
                )
            return {"y": 1}

        messages = []
        for os.environ["DIE"] in ("segv", "exit", "kill"):
            try:
                data.map(work, num_proc=4, new_fingerprint="work")
            except RuntimeError as error:
                messages.append(str(error.__cause__))
        left = sorted(set(os.listdir(folder / "numbers")) - before)
        os.environ["DIE"] = ""
        (folder / "rows").unlink()
        rows = len(data.map(work, num_proc=4, new_fingerprint="work"))
        return messages, left, pools._descendants(), rows, harness.tally(folder / "rows", 0)

    messages, left, children, rows, redone = jobs.run(job, env={"HFPATCH_MAX_WORKERS": "1"}).value
    for message, cause in zip(messages, ["SIGSEGV", "exited with code 7", "SIGKILL"]):
        assert "shard 3" in message and cause in message and "out-of-memory" not in message
    assert len(messages) == 3
    assert left == [f"cache-work_0000{shard}_of_00004.arrow" for shard in range(3)]
    assert (children, rows, redone) == (0, 240, 60)


def test_a_dead_worker_hangs_no_other_pool(jobs):
    def job(folder):
        import datasets
        from datasets.utils.py_utils import map_nested

        def generate(parts):
            yield {"x": 0}
            os._exit(3)

        # Unpickling this ends the worker, whatever it was asked to do.
        class Fatal:
            def __reduce__(self):
                return os._exit, (3,)

        data = harness.numbers(folder)
        calls = [lambda: map_nested(os._exit, [3] * 20, num_proc=2)]
        if tuple(map(int, datasets.__version__.split(".")[:2])) >= (2, 9):
            parts = {"parts": [0, 1]}
            calls.append(lambda: datasets.Dataset.from_generator(generate, gen_kwargs=parts, num_proc=2))
        data.fatal = Fatal()
        calls.append(lambda: data.to_json(str(folder / "out"), num_proc=2))
        calls.append(lambda: data.to_csv(str(folder / "out"), num_proc=2))
        for call in calls:
            try:
                call()
            except RuntimeError as error:
                assert "exited with code 3" in str(error.__cause__)
            else:
                return False
        return True

    assert jobs.run(job).value


@needs("datasets", 2, 8)
def test_a_dead_worker_in_save_to_disk_leaves_no_folder(jobs):
    def job(folder):
        import datasets

        class Fatal:
            def __reduce__(self):
                return os._exit, (3,)

        data, shard = harness.numbers(folder), datasets.Dataset.shard

        def doomed(*args, **kwargs):
            part = shard(*args, **kwargs)
            part.fatal = Fatal() if kwargs["index"] == 1 else None
            return part

        datasets.Dataset.shard = doomed
        try:
            data.save_to_disk(str(folder / "saved"), num_proc=2)
        except RuntimeError as error:
            return str(error.__cause__), os.listdir(folder)

    message, left = jobs.run(job).value
    assert "shard 1" in message and "code 3" in message
    assert left == ["numbers"]


def test_an_out_of_memory_kill_says_so(jobs, memory_group):
    def job(folder, group):
        data = harness.numbers(folder)
        Path(group, "cgroup.procs").write_text("0")
        try:
            data.map(lambda row: {"y": len(b"x" * 2**30)}, num_proc=2)
        except RuntimeError as error:
            return str(error.__cause__)

    message = jobs.run(job, group=memory_group(300)).value
    assert "SIGKILL" in message and "out-of-memory" in message and "HFPATCH_MAX_WORKERS" in message


def test_an_exception_keeps_its_type_and_leaves_no_temporary_file(jobs):
    ended = jobs.run(
        """
        import hfpatch, os, pathlib, threading, time, traceback
        from hfpatch._commands.scenarios import harness

        class Plain(Exception):
            pass

        class Holding(Exception):
            def __init__(self, message):
                super().__init__(message)
                self.generator = (x for x in [])

        class Rewording(Exception):
            def __init__(self, row):
                super().__init__(f"bad row {row}")

        def nameless():
            return type("Nameless", (Exception,), {"generator": (x for x in [])})("no home")

        def work(row, rank, make):
            if row["x"] == 1:
                harness.tally("writing")
                harness.wait_until(lambda: os.path.exists("raised"))
                raise make()
            if rank == 1:
                harness.wait_until(lambda: os.path.exists("writing"))
                harness.tally("raised")
                raise make()
            return row

        data = harness.numbers(pathlib.Path("."))
        before = sorted(os.listdir("numbers"))
        for make, kind, text in [
            (lambda: Plain("plain"), Plain, "plain"),
            (lambda: Holding("held"), Holding, "held"),
            (lambda: Rewording(5), Rewording, "bad row 5"),
            (lambda: FileNotFoundError(2, "gone", "a.txt"), FileNotFoundError, "[Errno 2] gone: 'a.txt'"),
            (nameless, RuntimeError, "Nameless: no home"),
        ]:
            try:
                data.map(work, with_rank=True, fn_kwargs={"make": make}, num_proc=2)
            except kind as error:
                assert str(error) == text, error
                assert "raise make()" in traceback.format_exc()
                print("caught", kind.__name__)
            os.remove("writing"), os.remove("raised")
            assert sorted(os.listdir("numbers")) == before
        """
    )
    assert ended.output.count("caught") == 5


def test_a_task_that_cannot_be_pickled_or_unpickled_reports_the_real_error(jobs):
    def job(folder):
        class Unloadable:
            def __reduce__(self):
                return __import__, ("only_on_the_login_node",)

        data, errors = harness.numbers(folder), []
        for value in (Unloadable(), (x for x in [])):
            try:
                data.map(lambda row, value: row, fn_kwargs={"value": value}, num_proc=8)
            except Exception:
                errors.append(traceback.format_exc().splitlines()[-1])
        return errors

    unloadable, unpicklable = jobs.run(job).value
    assert unloadable == "ModuleNotFoundError: No module named 'only_on_the_login_node'"
    assert "generator" in unpicklable


@pytest.mark.parametrize("disabled", ["", "cache-lock"])
def test_ctrl_c_leaves_no_process_and_no_file(jobs, disabled):
    def job(folder):
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def work(row):
            if row["x"] % 30 == 1:
                harness.tally(folder / "writing")
                time.sleep(600)
            return row

        harness.numbers(folder).map(work, num_proc=8)

    started = jobs.start(job, env={"HFPATCH_MAX_WORKERS": "2", "HFPATCH_DISABLE": disabled})
    assert harness.wait_until(lambda: harness.tally(jobs.folder / "writing", 0) == 2)
    saved = [name for name in os.listdir(jobs.folder / "numbers") if name.endswith((".json", ".arrow"))]
    assert len(os.listdir(jobs.folder / "numbers")) > len(saved)
    os.killpg(started.process.pid, signal.SIGINT)
    assert started.wait(check=False).output.count("KeyboardInterrupt") == 1
    assert started.survivors() == []
    assert sorted(os.listdir(jobs.folder / "numbers")) == sorted(saved)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_end_with_their_rank(jobs, method):
    def job(folder, method):
        import multiprocess

        multiprocess.set_start_method(method, force=True)

        def work(row):
            import time

            with open(f"{folder}/working", "a") as file:
                file.write(".")
            time.sleep(600)

        harness.numbers(folder).map(work, num_proc=4)

    started = jobs.start(job, method=method, env={"HFPATCH_MAX_WORKERS": "2"})
    assert harness.wait_until(lambda: harness.tally(jobs.folder / "working", 0) == 2), started.output()
    started.process.kill()
    assert harness.wait_until(lambda: not started.survivors(), 5)


def test_map_works_during_an_import_under_a_long_tmpdir_and_restores_the_environment(jobs):
    (jobs.folder / "at_import.py").write_text(
        "import datasets\n"
        "def work(row):\n"
        "    import os\n"
        "    return {'y': os.environ['TOKENIZERS_PARALLELISM']}\n"
        "data = datasets.Dataset.from_dict({'x': [1, 2]}).map(work, num_proc=2)\n"
    )
    long = jobs.folder / ("t" * 120)
    long.mkdir()

    def job(folder):
        import subprocess

        environ = os.environ
        sys.path.insert(0, str(folder))
        from at_import import data

        seen = [subprocess.getoutput("echo ${TOKENIZERS_PARALLELISM-unset}")]
        os.environ["TOKENIZERS_PARALLELISM"] = "true"
        for _ in ("cold", "warm"):
            data.map(lambda row: row, num_proc=2, cache_file_name=str(folder / "cached.arrow"))
            seen.append(subprocess.getoutput("echo $TOKENIZERS_PARALLELISM"))
        return list(data["y"]), os.environ is environ, seen

    assert jobs.run(job, env={"TMPDIR": str(long)}).value == [["false"] * 2, True, ["unset", "true", "true"]]


def test_a_stall_is_reported_once_with_stacks_and_waited_out(jobs):
    def job(folder):
        def stuck_on_a_lock(row):
            harness.wait_until((folder / "go").exists)
            return row

        def slow_but_moving(batch):
            time.sleep(0.1)
            return batch

        data = harness.numbers(folder)
        data.map(slow_but_moving, batched=True, batch_size=4, num_proc=2)
        print("moving map done", flush=True)
        return len(data.map(stuck_on_a_lock, num_proc=2))

    started = jobs.start(job, env={"HFPATCH_STALL_SECONDS": "2"})
    assert harness.wait_until(lambda: "in stuck_on_a_lock" in started.output()), started.output()
    time.sleep(2.5)
    (jobs.folder / "go").touch()
    ended = started.wait()
    before, after = ended.output.split("moving map done")
    assert ended.value == 240
    assert "reported progress" not in before and after.count("reported progress") == 1
    assert "shard 0 (pid" in after and "shard 1 (pid" in after


@pytest.mark.parametrize("has_older_thread", [False, True])
def test_asking_a_busy_worker_for_its_stack_never_crashes_it(jobs, has_older_thread):
    def job(has_older_thread):
        import multiprocessing
        import threading

        from hfpatch._pools.workers import signals, stacks

        def descend(depth):
            return sum(descend(depth - 1) for _ in range(2)) if depth else 1

        def work():
            if has_older_thread:  # as OpenBLAS starts them in a spawned worker, with no signal blocked
                threading.Thread(target=time.sleep, args=(100,), daemon=True).start()
            with signals.in_worker(set(), theirs):
                ready.set()
                while True:
                    descend(12)

        context = multiprocessing.get_context("fork")
        (ours, theirs), ready = context.Pipe(duplex=False), context.Event()
        worker = context.Process(target=work, daemon=True)
        worker.start()
        ready.wait()
        answers = [stacks.collect({"shard": worker.pid}, ours) for _ in range(60) if worker.is_alive()]
        return worker.is_alive(), sum("in work" in answer for answer in answers)

    assert jobs.run(job, has_older_thread=has_older_thread).value == [True, 60]
