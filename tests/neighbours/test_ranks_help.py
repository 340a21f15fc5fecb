"""ranks-help, and the CPUs of a main process whose neighbours are parked, under the real torchrun."""

import json
import os
import signal
import time

from jobs import by_hand, needs, scenario

from hfpatch._commands import runner
from hfpatch._commands.scenarios import harness, neighbours

pytestmark = [needs("accelerate"), needs("datasets", 2, 10)]

ON = {"HFPATCH_ENABLE": "ranks-help", "HFPATCH_MAX_WORKERS": "1"}


def test_on_stock_only_the_main_process_works():
    [(_, stock, patched)] = runner.compare([scenario("parked-ranks")])
    assert (stock.seen, patched.seen) == ("1 of 2 ranks work", "2 of 2 ranks work"), patched.output


def test_parked_ranks_take_shards_but_never_lead_and_nothing_hangs(jobs):
    def job(folder):
        import accelerate
        import datasets
        from transformers import TrainingArguments

        arguments = TrainingArguments(str(folder / "out"), use_cpu=True, report_to=[])
        state = accelerate.PartialState(cpu=True)
        rank = state.process_index

        def line(name):
            time.sleep(0.3 * (rank == 0))
            with open(folder / "lines", "a") as file:
                file.write(f"{name}:{rank} ")

        def work(batch, name, helpers=3):
            (folder / f"{name}-{os.getppid()}").touch()
            harness.wait_until(lambda: len(list(folder.glob(f"{name}-*"))) >= helpers, 30)
            harness.tally(folder / name, len(batch["x"]))

        def run(data, name, **options):
            pure = harness.watched(
                name, lambda batch: work(batch, name, **options), lambda batch: {name: batch["x"]}
            )
            return data.map(pure, batched=True, num_proc=3)

        with arguments.main_process_first():
            line("load")
            data = harness.numbers(folder) if rank == 0 else datasets.load_from_disk(str(folder / "numbers"))
            data = run(data, "tokenized")
            line("between")
            data = run(data.map(lambda row: {"y": 1}), "grouped")
            line("last")
        with state.main_process_first():  # Other paths through the block.
            line("paths")
            for _ in range([1, 0, 3][rank]):
                run(data, "parted", helpers=1)
        own = harness.numbers(folder / str(rank))
        with state.main_process_first():
            line("nesting")
            with state.main_process_first():
                run(own, "nested", helpers=1)
        os.chdir(folder / str(rank))
        with state.main_process_first():  # One name leads each rank to a folder of its own.
            line("unshared")
            own.map(
                lambda row: time.sleep(0.005) or row, num_proc=2, cache_file_name="/proc/self/cwd/apart.arrow"
            )
            line("apart")
        assert list(data["grouped"]) == list(range(240))
        state.wait_for_everyone()

    jobs.start(job, launcher=neighbours.torchrun(3), env=ON).wait(240)
    lines = (jobs.folder / "lines").read_text().split()
    for name in ("load", "between", "last", "paths", "nesting"):
        ranks = [line[-1] for line in lines if line.startswith(name)]
        assert ranks[0] == "0" and sorted(ranks) == ["0", "1", "2"], lines
    assert [line for line in lines if line.startswith(("unshared", "apart"))][:2] == ["unshared:0", "apart:0"]
    for name in ("tokenized", "grouped"):
        assert harness.tally(jobs.folder / name, 0) == 240 and len(list(jobs.folder.glob(f"{name}-*"))) == 3


def test_the_job_is_told_once_if_nobody_can_help_for_want_of_a_proof(jobs):
    def job(folder):
        import accelerate
        import datasets

        state = accelerate.PartialState(cpu=True)
        with state.main_process_first():
            if state.is_main_process:
                harness.numbers(folder)
            data = datasets.load_from_disk(str(folder / "numbers"))
            for turn in range(2):
                data.map(lambda row, turn: {"y": os.getpid()}, fn_kwargs={"turn": turn}, num_proc=2)

    output = jobs.start(job, launcher=neighbours.torchrun(2), env=ON).wait(240).output
    [said] = [line for line in output.splitlines() if "ranks-help does nothing" in line]
    assert "os.getpid" in said and "HFPATCH_SHARE=trust" in said


def test_a_helper_that_dies_ends_the_job(jobs):
    def job(folder):
        import accelerate
        import datasets

        def work(batch):
            harness.gather(folder / "inside", 2, 30)
            if (folder / f"helper-{os.getppid()}").exists():
                os.kill(os.getppid(), signal.SIGKILL)
                time.sleep(5)

        work = harness.watched("dies", work)

        state = accelerate.PartialState(cpu=True)
        (folder / f"{'main' if state.is_main_process else 'helper'}-{os.getpid()}").touch()
        with state.main_process_first():
            if state.is_main_process:
                harness.numbers(folder)
            datasets.load_from_disk(str(folder / "numbers")).map(work, batched=True, num_proc=2)

    main, helper = (each.wait(check=False) for each in by_hand(jobs, job, env=ON))
    assert helper.code == -9 and "Taking over" in main.output and main.code == 1


@needs("trl")
def test_sft_trainer_gets_stocks_rows_and_losses(jobs):
    def job(folder):
        import accelerate
        import datasets
        import tokenizers
        import transformers
        import trl

        words = {word: number for number, word in enumerate(["<eos>", *"abcdefgh"])}
        backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "a"))
        backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<eos>")
        options = {"use_cpu": True, "bf16": False, "report_to": [], "save_strategy": "no", "logging_steps": 1}
        config = trl.SFTConfig(str(folder / "out"), max_steps=3, dataset_num_proc=8, **options)
        state = accelerate.PartialState()
        if state.is_main_process:
            texts = [" ".join("abcdefgh"[x * n % 8] for n in range(3 + x % 9)) for x in range(16000)]
            datasets.Dataset.from_dict({"text": texts}).save_to_disk(str(folder / "texts"))
        state.wait_for_everyone()
        transformers.set_seed(0)
        shape = transformers.GPT2Config(
            vocab_size=9, n_embd=8, n_layer=1, n_head=1, eos_token_id=0, bos_token_id=0
        )
        data = datasets.load_from_disk(str(folder / "texts"))
        trainer = trl.SFTTrainer(
            transformers.GPT2LMHeadModel(shape), config, train_dataset=data, processing_class=tokenizer
        )
        trainer.train()
        losses = [step["loss"] for step in trainer.state.log_history if "loss" in step]
        (folder / f"seen-{state.process_index}").write_text(json.dumps([losses, trainer.train_dataset[:]]))

    for name in ("stock", "patch"):
        (jobs.folder / name).mkdir()
        env = {**ON, "HFPATCH_JOURNAL": str(jobs.folder / name / "journal")}
        options = {"stock": name == "stock", "folder": jobs.folder / name, "env": env}
        jobs.start(job, launcher=neighbours.torchrun(2), **options).wait(300)
    seen = [
        (jobs.folder / name / f"seen-{rank}").read_text() for name in ("stock", "patch") for rank in (0, 1)
    ]
    assert len(set(seen)) == 1 and len(json.loads(seen[0])[0]) == 3
    journals = [path.read_text() for path in (jobs.folder / "patch/journal").glob("*.jsonl")]
    assert sum('"event": "shard"' in journal for journal in journals) == 2


def test_a_main_process_whose_neighbours_are_parked_has_the_nodes_cpus(jobs):
    def job(folder):
        import accelerate

        from hfpatch._host import cpus

        state = accelerate.PartialState(cpu=True)
        with state.main_process_first():
            inside = cpus.measure()
        (folder / str(state.process_index)).write_text(
            f"{inside.share == inside.usable} {inside.ranks} {cpus.measure().ranks}"
        )

    jobs.run(job, launcher=neighbours.torchrun(2))
    assert [(jobs.folder / rank).read_text() for rank in "01"] == ["True 1 2", "False 2 2"]


def test_torch_code_runs_in_workers_after_the_parent_has_run_it(jobs):
    def job(folder):
        import torch

        def product(row=None):
            return {
                "sum": float((torch.ones(600, 600) @ torch.ones(600, 600)).sum()),
                "n": torch.get_num_threads(),
            }

        torch.set_num_threads(2)
        before, data = product(), harness.numbers(folder, 2)
        return [*data.map(product, num_proc=2, remove_columns="x"), product()] == [before] * 3

    assert jobs.run(job).value is True


def test_every_rank_loads_the_main_processs_rows_where_a_map_cannot_be_shared(jobs):
    def job(folder):
        import random

        import accelerate
        import datasets

        state = accelerate.PartialState(cpu=True)
        rank, seen, found = state.process_index, set(), []
        model = (lambda x: x + 1) if rank == 0 else None
        random.seed(rank)

        def slowly(batch, values):
            time.sleep(0.1)
            return {"y": values}

        def is_new(batch):
            time.sleep(0.1)
            return [x % 7 not in seen and not seen.add(x % 7) for x in batch["x"]]

        def named(name, function, **options):
            return data.map(function, cache_file_name=str(folder / f"{name}.arrow"), **batches, **options)

        def own(batch, rank):
            return slowly(batch, [rank] * 10)

        if rank == 0:
            harness.numbers(folder, 120)
        state.wait_for_everyone()
        data, batches = datasets.load_from_disk(str(folder / "numbers")), {"batched": True, "batch_size": 10}
        for step in (
            lambda: named("own", own, fn_kwargs={"rank": rank}, num_proc=2),
            lambda: named("model", lambda batch: slowly(batch, list(map(model, batch["x"]))), num_proc=2),
            lambda: data.map(lambda batch: slowly(batch, [random.random()] * 10), **batches),
            lambda: data.filter(is_new, **batches),
        ):
            with state.main_process_first():
                found.append(step()[:])
        (folder / f"found-{rank}").write_text(json.dumps([found, random.random(), len(seen)]))

    results = []
    for name in ("stock", "patch"):
        (folder := jobs.folder / name).mkdir()
        env = {**ON, "HFPATCH_ENABLE": "ranks-help,map-resume", "HFPATCH_SHARE": "trust"}
        jobs.start(job, launcher=neighbours.torchrun(2), env=env, stock=name == "stock", folder=folder).wait(
            240
        )
        results.append([json.loads((folder / f"found-{rank}").read_text()) for rank in range(2)])
    assert results[1] == results[0] and results[0][0][0] == results[0][1][0]
