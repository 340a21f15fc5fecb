"""main-first, under the real torchrun on loopback."""

import contextlib
import os
import re
import signal
import socket
import sys
import time

import pytest
from jobs import ROOT, needs, scenario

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


def by_hand(jobs, job, stock_rank=None, **arguments):
    """Two ranks with no launcher, which would otherwise end the second when the first fails."""
    port = neighbours.torchrun(2)[-1].partition("=")[2]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    return [
        jobs.start(
            job,
            stock=rank == stock_rank,
            env={**shared, "RANK": str(rank), "LOCAL_RANK": str(rank)},
            **arguments,
        )
        for rank in range(2)
    ]


@pytest.mark.parametrize("far", [False, True], ids=["one host", "two hosts"])
def test_the_others_fail_and_say_why_when_the_main_process_raises_or_dies(jobs, far):
    def job(folder, far):
        import accelerate
        from transformers import TrainingArguments

        if far:
            socket.gethostname = lambda: f"node{os.environ['RANK']}"
        arguments = TrainingArguments(str(folder / "out"), use_cpu=True, ddp_backend="gloo", report_to=[])
        state, messages = accelerate.PartialState(cpu=True), []
        for block in (state.main_process_first, arguments.main_process_first):
            try:
                with block():
                    assert state.is_main_process
                    raise OSError("the corpus is missing")
            except (OSError, RuntimeError) as error:
                messages.append(str(error))
        try:
            with state.main_process_first():
                time.sleep(1)
                os.kill(os.getpid(), signal.SIGKILL)
        except RuntimeError as error:
            return [*messages, str(error)]

    *raised, died = by_hand(jobs, job, far=far)[1].wait().value
    assert len(raised) == 2
    assert all("main process (rank 0) raised OSError: the corpus is missing" in message for message in raised)
    assert "the main process" in died and "died" in died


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
