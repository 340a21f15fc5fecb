"""main-first, under the real torchrun on loopback."""

import contextlib
import importlib.util
import os
import re
import signal
import socket
import subprocess
import sys
import time

import pytest
from jobs import ROOT, by_hand, needs, scenario

import hfpatch
from hfpatch._commands import runner
from hfpatch._commands.scenarios import harness, neighbours

pytestmark = needs("accelerate")


def test_a_preparation_that_outlasts_the_timeout_kills_stock_and_finishes_with_hfpatch():
    [(_, stock, patched)] = runner.compare([scenario("slow-main-process")])
    assert (stock.seen, patched.seen) == ("barrier times out", "ok"), patched.output


def test_order_holds_when_repeated_and_nested_and_the_groups_timeout_stays(jobs):
    def job(folder):
        import accelerate
        import torch.distributed as dist
        from transformers import TrainingArguments

        neighbours.impatient_group(folder)
        arguments = TrainingArguments(str(folder / "out"), use_cpu=True, report_to=[])
        accelerator = accelerate.Accelerator(cpu=True)
        rank = dist.get_rank()

        def note(what, seconds=0.0):
            time.sleep(seconds if rank == 0 else 0)
            with open(folder / "order", "a") as file:
                file.write(f"{what}{rank} ")

        late = neighbours.GROUP_TIMEOUT + 1
        with arguments.main_process_first(local=False, desc="slow"):
            note("transformers", late)
        dist.barrier()
        with accelerator.local_main_process_first():
            note("local", late)
        dist.barrier()
        with accelerator.main_process_first(), arguments.main_process_first():
            note("nested", 0.5)
        dist.barrier()
        if rank == 1:
            with contextlib.suppress(RuntimeError):
                dist.barrier()
            note("timed-out")
        harness.wait_until(lambda: "timed-out" in (folder / "order").read_text(), 20)

    jobs.run(job, launcher=neighbours.torchrun(2))
    expected = "transformers0 transformers1 local0 local1 nested0 nested1 timed-out1 "
    assert (jobs.folder / "order").read_text() == expected


@pytest.mark.parametrize("far", [False, True], ids=["one host", "two hosts"])
def test_the_others_fail_and_say_why_when_the_main_process_dies(jobs, far):
    def job(far):
        import accelerate

        if far:
            socket.gethostname = lambda: f"node{os.environ['RANK']}"
        try:
            with accelerate.PartialState(cpu=True).main_process_first():
                time.sleep(1)
                os.kill(os.getpid(), signal.SIGKILL)
        except RuntimeError as error:
            return str(error)

    died = by_hand(jobs, job, far=far)[1].wait().value
    assert "the main process" in died and "died" in died


def test_an_error_that_the_main_process_catches_takes_no_other_rank_down(jobs):
    def job(folder):
        import accelerate
        from transformers import TrainingArguments

        neighbours.impatient_group(folder)
        arguments = TrainingArguments(str(folder / "out"), use_cpu=True, report_to=[])
        state, entered = accelerate.PartialState(cpu=True), []

        def attempt(block, fails, seconds=0):
            with contextlib.suppress(OSError), block():
                time.sleep(seconds * state.is_main_process)
                if fails and state.is_main_process:
                    raise OSError("the corpus is missing")
                entered.append(fails)

        attempt(arguments.main_process_first, True)  # It lets the others in all the same.
        attempt(arguments.main_process_first, False, neighbours.GROUP_TIMEOUT + 1)
        attempt(state.main_process_first, True)  # It does not, so the main process tries again.
        if state.is_main_process:
            attempt(state.main_process_first, False)
        attempt(state.main_process_first, False)
        return entered

    main, other = (job.wait() for job in by_hand(jobs, job))
    assert (main.value, other.value) == ([False] * 3, [True, False, True, False])
    assert "main process (rank 0) raised OSError: the corpus is missing" in other.output


def test_a_deadlocked_main_process_shows_its_stack_and_the_job_ends_but_a_busy_one_is_waited_for(jobs):
    def job(folder):
        import accelerate

        neighbours.impatient_group(folder)
        state, passed = accelerate.PartialState(cpu=True), []
        seconds = neighbours.GROUP_TIMEOUT + 3

        def write_slowly():
            for _ in range(4 * seconds):
                time.sleep(0.25)
                harness.tally(folder / "download")

        def compute_in_a_child():
            subprocess.run(["timeout", str(seconds), "sh", "-c", "while :; do :; done"])

        def poll_for_ever():
            harness.wait_until(lambda: False, 600)

        for work in (write_slowly, compute_in_a_child, poll_for_ever):
            try:
                with state.main_process_first():
                    passed.append(work() if state.is_main_process else work.__name__)
            except RuntimeError as error:
                return passed, "time" in str(error).lower()

    main, other = by_hand(jobs, job, env={"HFPATCH_STALL_SECONDS": "1.5"})
    assert other.wait().value == [["write_slowly", "compute_in_a_child"], True]
    assert main.output().count("has made no progress") == 1 and "in poll_for_ever" in main.output()


def test_a_barrier_inside_the_block_and_a_collective_in_a_map_pass_as_on_stock(jobs):
    def job(folder):
        import accelerate
        import torch.distributed as dist

        neighbours.impatient_group(folder)
        state = accelerate.PartialState(cpu=True)
        with state.main_process_first():
            state.wait_for_everyone()
        with state.main_process_first():
            time.sleep((neighbours.GROUP_TIMEOUT + 1) * state.is_main_process)
        if not importlib.util.find_spec("datasets"):
            return [2, 2]
        import datasets
        import torch

        def named(batch):
            total = torch.ones(1)
            dist.all_reduce(total)
            return {"y": [int(total)] * len(batch["x"])}

        def hidden(batch):
            return sys._library(batch)  # as in an installed library, whose code is not read

        sys._library = named
        harness.numbers(folder / str(state.process_index))
        dist.barrier()
        data = datasets.load_from_disk(str(folder / "0/numbers"))
        return [data.map(function, batched=True)[0]["y"] for function in (named, hidden)]

    assert [job.wait().value for job in by_hand(jobs, job)] == [[2, 2]] * 2


def test_it_works_after_an_elastic_restart_that_the_nodes_count_differently(jobs):
    def job(folder):
        import accelerate

        attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
        os.environ["TORCHELASTIC_RESTART_COUNT"] = str(attempt * int(os.environ["RANK"]))  # as on two nodes
        (folder / str(attempt)).mkdir(exist_ok=True)
        harness.gather(folder / f"{attempt}/imported", 2, 100)
        time.sleep(0.5 * int(os.environ["RANK"]))
        neighbours.impatient_group(folder / str(attempt))
        state = accelerate.PartialState(cpu=True)
        with state.main_process_first():
            time.sleep((neighbours.GROUP_TIMEOUT + 1) * attempt * state.is_main_process)
        torch = sys.modules["torch"]
        store = torch.distributed.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
        for key in store.list_keys():  # gloo would connect to the last attempt's addresses, on stock too.
            if "default_pg" in key and "hfpatch" not in key:
                store.delete_key(key)
        assert any("hfpatch" in key for key in store.list_keys())
        harness.gather(folder / f"{attempt}/through", 2, 100)
        sys.exit(1 - attempt)

    ended = jobs.run(job, launcher=[*neighbours.torchrun(2), "--max_restarts=1"])
    assert harness.tally(jobs.folder / "1/through", 0) == 2 and "needs hfpatch" not in ended.output


@pytest.mark.parametrize("stock_rank", [0, 1])
def test_a_job_with_a_stock_rank_falls_back(jobs, stock_rank):
    def job(folder):
        import accelerate

        neighbours.impatient_group(folder)
        state, seen = accelerate.PartialState(cpu=True), []
        for _ in range(2):
            with state.main_process_first():
                seen.append(harness.tally(folder / "entered"))
            state.wait_for_everyone()
        return seen

    main, other = (job.wait() for job in by_hand(jobs, job, stock_rank))
    assert (main.value, other.value) == ([1, 3], [2, 4])
    assert (main.output + other.output).count("needs hfpatch on every rank") == 1


def test_without_a_process_group_it_is_stock(jobs):
    def job(folder):
        import accelerate
        from transformers import TrainingArguments

        arguments = TrainingArguments(str(folder), use_cpu=True, report_to=[])
        with accelerate.PartialState().main_process_first(), arguments.main_process_first():
            [record] = [record for record in hfpatch.status() if record.name == "main-first"]
            return record.state

    ended = jobs.run(job)
    assert ended.value == "applied" and "hfpatch:" not in ended.output


@needs("datasets")
def test_the_example_does_its_work_once_with_no_rank_logic(jobs):
    (jobs.folder / "text.txt").write_text("".join("word " * (1 + n % 6) + "\n" for n in range(600)))
    command = [
        *neighbours.torchrun(3),
        ROOT / "examples/train_loop.py",
        jobs.folder / "cache",
        jobs.folder / "text.txt",
    ]
    output = jobs.run(f"import os; os.execv({sys.executable!r}, {list(map(str, command))!r})").output
    assert re.findall(r"trained on (\d+) rows", output) == ["300"] * 3
    assert [
        sum(map(int, re.findall(rf"{verb} (\d+) rows", output))) for verb in ("tokenizing", "filtering")
    ] == [600, 600]
    assert output.count("Generating train split: 0 examples") == 1
