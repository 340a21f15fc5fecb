"""What real jobs hold and run is still shared, under the real torchrun, and gives stock's rows."""

import json
import os
import re

import pytest
from jobs import needs

from hfpatch._commands.scenarios import harness, neighbours

pytestmark = [needs("datasets", 2, 10), needs("transformers"), needs("torch")]

LIKE_RUN_CLM = """
import itertools

TOKENIZER = None

def tokenize(batch):
    return TOKENIZER(batch["text"], truncation=True, max_length=6)

def group(batch):
    ids = list(itertools.chain(*batch["input_ids"]))
    return {"input_ids": [ids[start : start + 8] for start in range(0, len(ids) - 7, 8)]}
"""


def make_inputs(folder):
    import datasets
    import sentencepiece

    texts = [" ".join("abcdefgh"[x * n % 8] * (1 + n % 3) for n in range(3 + x % 9)) for x in range(1200)]
    for name in ("stock", "patch"):
        datasets.Dataset.from_dict({"text": texts}).save_to_disk(str(folder / name / "texts"))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_prefix=str(folder / "pieces"), vocab_size=20
    )


@needs("sentencepiece")
def test_four_ranks_tokenize_once_with_a_fast_or_a_trusted_slow_tokenizer_and_get_stocks_rows(jobs):
    def job(folder):
        import datasets
        import like_run_clm
        import torch.distributed
        import transformers

        from hfpatch._commands.scenarios import fingerprints

        torch.distributed.init_process_group("gloo")
        os.chdir(folder)
        # From transformers 5, T5's own tokenizer is a fast one.
        kind = getattr(transformers, "SentencePieceBackend", transformers.T5Tokenizer)
        slow, fast = kind(vocab_file="../pieces.model"), fingerprints.tokenizer()
        assert slow.sp_model.get_piece_size() == 20 and fast.is_fast and not slow.is_fast
        data, seen = datasets.load_from_disk("texts"), {}
        for name, tokenizer in {"slow": slow, "fast": fast}.items():
            like_run_clm.TOKENIZER = tokenizer
            os.environ["HFPATCH_SHARE"] = "on" if tokenizer.is_fast else "trust"

            def held(batch, tokenizer=tokenizer):
                return tokenizer(batch["text"], truncation=True, max_length=6)

            for num_proc, function in ((None, held), (2, held), (None, like_run_clm.tokenize)):
                result, place = data, f"rows-{name}-{num_proc}-{function.__name__}"
                for step in (function, like_run_clm.group):
                    torch.distributed.barrier()

                    def count(batch, name=f"{place}-{step.__name__}"):
                        harness.gather(f"{name}-began", 4, 1)
                        harness.tally(name, len(batch[next(iter(batch))]))

                    work, options = (
                        harness.watched(place, count, step),
                        {"batched": True, "num_proc": num_proc},
                    )
                    result = result.map(work, remove_columns=result.column_names, **options)
                seen[place] = result[:]
        (folder / f"seen-{torch.distributed.get_rank()}").write_text(json.dumps(seen))

    (jobs.folder / "like_run_clm.py").write_text(LIKE_RUN_CLM)
    jobs.run(make_inputs)
    counts = {}
    for name in ("stock", "patch"):
        folder, env = jobs.folder / name, {"PYTHONPATH": str(jobs.folder), "HFPATCH_LOG": "info"}
        job_run = jobs.start(
            job, launcher=neighbours.torchrun(4), stock=name == "stock", folder=folder, env=env
        )
        assert "is not shared" not in job_run.wait(300).output
        tallies = [path for path in folder.glob("rows-*") if not path.name.endswith("began")]
        counts[name] = [harness.tally(path, 0) for path in tallies]
    assert len({path.read_text() for path in jobs.folder.glob("*/seen-[0-3]")}) == 1
    assert counts["patch"] == [1200] * 12 and min(counts["stock"]) > 1200


@pytest.mark.long
@needs("sentencepiece")
@needs("faiss-cpu")
def test_a_function_may_hold_a_sentencepiece_processor_or_a_faiss_index(jobs):
    def job(folder):
        import datasets
        import faiss
        import numpy
        import sentencepiece

        processor = sentencepiece.SentencePieceProcessor(model_file=str(folder.parent / "pieces.model"))
        index = faiss.IndexFlatL2(1)
        index.add(numpy.arange(30, dtype="float32").reshape(-1, 1))

        def nearest(row):
            return {"y": int(index.search(numpy.array([[len(row["text"])]], "float32"), 1)[1][0, 0])}

        data = datasets.load_from_disk(str(folder / "texts"))
        functions = (lambda row: {"y": processor.encode(row["text"])}, nearest)
        return [list(data.map(function, num_proc=n)["y"]) for function in functions for n in (None, 3)]

    jobs.run(make_inputs)
    stock, patched = (jobs.run(job, stock=n == "stock", folder=jobs.folder / n) for n in ("stock", "patch"))
    assert patched.value == stock.value and "could not" not in patched.output


@needs("trl")
@needs("sentencepiece")
def test_trls_maps_are_proven_but_for_one_that_is_fit_to_share_once_trusted(jobs):
    def job(folder):
        import datasets
        import transformers
        import trl

        from hfpatch._commands.scenarios import fingerprints

        shape = transformers.GPT2Config(vocab_size=9, n_embd=8, n_layer=1, n_head=1)
        for num_proc, packing, copy in ((None, False, "stock"), (2, True, "patch")):
            tokenizer = fingerprints.tokenizer()
            tokenizer.eos_token = "?"
            options = {"use_cpu": True, "bf16": False, "report_to": [], "packing": packing, "max_length": 4}
            config = trl.SFTConfig(str(folder / "out"), dataset_num_proc=num_proc, **options)
            data = datasets.load_from_disk(str(folder / copy / "texts"))
            model = transformers.GPT2LMHeadModel(shape)
            trl.SFTTrainer(model, config, train_dataset=data, processing_class=tokenizer)

    jobs.run(make_inputs)
    # With map-resume, a lone process makes the same check of the function that a waiter would ask for.
    env = {
        "HFPATCH_LOG": "info",
        "HFPATCH_JOURNAL": str(jobs.folder / "journal"),
        "HFPATCH_ENABLE": "map-resume",
    }
    refused = set(re.findall(r"(\w+) is not shared between ranks: (.*)", jobs.run(job, env=env).output))
    assert [(name, "order of a set" in reason) for name, reason in refused] == [("tokenize_fn", True)]
    for path in [*jobs.folder.glob("journal/*.jsonl"), *jobs.folder.glob("*/texts/cache-*")]:
        path.unlink()
    assert "is not shared" not in jobs.run(job, env={**env, "HFPATCH_SHARE": "trust"}).output
    events = [json.loads(line) for path in jobs.folder.glob("journal/*.jsonl") for line in path.open()]
    maps = [event for event in events if event["event"] == "map"]
    assert {(event["outcome"], event["not_shared"]) for event in maps} == {("miss", None)}
    names = [event["site"]["function"].rpartition(".")[2] for event in maps]
    assert names.count("tokenize_fn") == 2 and any("pack" in name for name in names)
