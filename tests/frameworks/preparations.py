"""How frameworks prepare tiny local data. Each runs in the working folder, and gives datasets."""

import argparse
import json
from pathlib import Path

WORDS = ["red", "green", "blue", "cat", "dog", "runs", "sleeps", "here"]
SENTENCES = [" ".join(WORDS[x * n % 8] for n in range(2 + x % 7)) + f" {WORDS[x % 8]}" for x in range(96)]
PAIRS = list(zip(SENTENCES, SENTENCES[::-1]))


def write_inputs():
    """Done once, so that every run sees the same files with the same times."""
    import tokenizers
    import transformers
    from PIL import Image

    def lines(name, rows):
        Path(name).write_text("".join(f"{json.dumps(row)}\n" for row in rows))

    lines("pairs.jsonl", ({"instruction": first, "output": second} for first, second in PAIRS))
    lines("choices.jsonl", ({"prompt": a, "chosen": f" {b}", "rejected": f" {a}"} for a, b in PAIRS))
    turns = ([{"from": "user", "value": a}, {"from": "assistant", "value": b}] for a, b in PAIRS)
    lines("chats.jsonl", ({"conversations": each} for each in turns))
    Path("dataset_info.json").write_text(
        json.dumps(
            {
                "pairs": {
                    "file_name": "pairs.jsonl",
                    "columns": {"prompt": "instruction", "response": "output"},
                }
            }
        )
    )
    for number in range(12):
        (folder := Path("images/train", WORDS[number % 3])).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8 + number, 8), WORDS[number % 3]).save(folder / f"{number}.png")
    vocabulary = {word: number for number, word in enumerate(["?", "end", *WORDS])}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="?"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    specials = {"unk_token": "?", "pad_token": "?", "eos_token": "end", "model_max_length": 64}
    specials["chat_template"] = (
        "{% for turn in messages %}{{ turn.role }} {{ turn.content }} end {% endfor %}"
    )
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **specials).save_pretrained("model")
    transformers.set_seed(0)
    shape = transformers.GPT2Config(vocab_size=len(vocabulary), n_embd=8, n_layer=1, n_head=1, n_positions=64)
    transformers.GPT2LMHeadModel(shape).save_pretrained("model")


def load(name):
    import datasets

    return datasets.load_dataset("json", data_files=name, split="train")


def examples():
    """The steps of transformers' `run_clm`, `run_glue` and `run_summarization`, which no package holds.

    They are written anew here, with the calls, objects and kinds of statement that those scripts use.
    """
    import itertools

    import transformers
    from transformers.testing_utils import CaptureLogger

    tokenizer, pairs = transformers.AutoTokenizer.from_pretrained("model"), load("pairs.jsonl")
    logger = transformers.utils.logging.get_logger("transformers.tokenization_utils_base")
    options = argparse.Namespace(source=6, target=4, masks_padding=True, padding="max_length", block=8)
    second_column, numbers = "output", {sentence: len(sentence) % 2 for sentence in SENTENCES}

    def clm_tokenize(batch):
        with CaptureLogger(logger) as captured:
            encoded = tokenizer(batch["instruction"])
        if "sequence length is longer" in captured.out:
            logger.warning("Long texts are cut into blocks later.")
        return encoded

    def clm_group(batch):
        joined = {name: list(itertools.chain(*batch[name])) for name in batch.keys()}  # noqa: SIM118
        starts = range(0, len(joined[list(batch.keys())[0]]) // options.block * options.block, options.block)  # noqa: RUF015
        blocks = {name: [ids[at : at + options.block] for at in starts] for name, ids in joined.items()}
        blocks["labels"] = blocks["input_ids"].copy()
        return blocks

    def glue_encode(batch):
        texts = (
            (batch["instruction"],) if second_column is None else (batch["instruction"], batch[second_column])
        )
        encoded = tokenizer(*texts, padding=options.padding, max_length=options.source, truncation=True)
        if numbers is not None and "output" in batch:
            encoded["label"] = [numbers[label] if label != -1 else -1 for label in batch["output"]]
        return encoded

    def summarization_encode(batch):
        sources, targets = [], []
        for row in range(len(batch["instruction"])):
            if batch["instruction"][row] and batch["output"][row]:
                sources.append("red " + batch["instruction"][row])
                targets.append(batch["output"][row])
        encoded = tokenizer(sources, max_length=options.source, padding=options.padding, truncation=True)
        labels = tokenizer(
            text_target=targets, max_length=options.target, padding=options.padding, truncation=True
        )
        if options.padding == "max_length" and options.masks_padding:
            masked = (
                [-100 if n == tokenizer.pad_token_id else n for n in ids] for ids in labels["input_ids"]
            )
            labels["input_ids"] = list(masked)
        encoded["labels"] = labels["input_ids"]
        return encoded

    every = {"batched": True, "remove_columns": pairs.column_names}
    blocks = pairs.map(clm_tokenize, num_proc=3, **every).map(clm_group, batched=True, num_proc=3)
    return [blocks, pairs.map(glue_encode, batched=True), pairs.map(summarization_encode, **every)]


def trl():
    import transformers
    import trl

    def join(row):
        return f"{row['instruction']} {row['output']}"

    options = {"use_cpu": True, "bf16": False, "report_to": [], "dataset_num_proc": 3, "max_length": 16}
    implicit = load("choices.jsonl").remove_columns("prompt")
    return [
        trainer(
            "model",
            args=config,
            train_dataset=data,
            processing_class=transformers.AutoTokenizer.from_pretrained("model"),
            **more,
        ).train_dataset
        for trainer, config, data, more in (
            (
                trl.SFTTrainer,
                trl.SFTConfig("out", packing=True, **options),
                load("pairs.jsonl"),
                {"formatting_func": join},
            ),
            (trl.SFTTrainer, trl.SFTConfig("out", **options), load("chats.jsonl"), {}),
            (
                trl.SFTTrainer,
                trl.SFTConfig("out", packing=True, packing_strategy="wrapped", **options),
                load("chats.jsonl"),
                {},
            ),
            (trl.DPOTrainer, trl.DPOConfig("out", **options), implicit, {}),
        )
    ]


def llamafactory():
    from llamafactory import data, hparams, model

    prepared = []
    for stage, packing in (("sft", False), ("sft", True), ("pt", True)):
        options = {"model_name_or_path": "model", "dataset": "pairs", "dataset_dir": ".", "template": "empty"}
        options.update(
            stage=stage, packing=packing, cutoff_len=16, preprocessing_num_workers=3, val_size=0.25
        )
        models, inputs, training, *_ = hparams.get_train_args(
            {**options, "output_dir": "out", "do_train": True, "use_cpu": True, "report_to": "none"}
        )
        tokenizers = model.load_tokenizer(models)
        template = data.get_template_and_fix_tokenizer(tokenizers["tokenizer"], inputs)
        prepared += data.get_dataset(template, models, inputs, training, stage, **tokenizers).values()
    return prepared


def lm_eval():
    from lm_eval.api.task import ConfigurableTask

    def process(documents):
        documents = documents.filter(lambda row: "dog" not in row["prompt"])
        return documents.map(lambda row: {"choices": [row["chosen"], row["rejected"]], "gold": 0})

    task = ConfigurableTask(
        config={
            "task": "choices",
            "dataset_path": "json",
            "dataset_kwargs": {"data_files": {"train": "choices.jsonl", "test": "choices.jsonl"}},
            "training_split": "train",
            "test_split": "test",
            "output_type": "multiple_choice",
            "process_docs": process,
            "doc_to_text": "{{prompt}}",
            "doc_to_choice": "choices",
            "doc_to_target": "gold",
        }
    )
    task.build_all_requests()
    assert task.instances
    return [task.training_docs(), task.test_docs()]


def sentence_transformers():
    import datasets
    import sentence_transformers as library

    encoder = library.SentenceTransformer("model", device="cpu")
    pairs = datasets.load_dataset("json", data_files="pairs.jsonl", split="train")
    mined = library.util.mine_hard_negatives(pairs, encoder, num_negatives=1, range_max=4, verbose=False)
    parts = datasets.DatasetDict(pairs=pairs.shuffle(seed=0), mined=mined)
    options = library.SentenceTransformerTrainingArguments("out", use_cpu=True, report_to=[], prompts="red ")
    trainer = library.SentenceTransformerTrainer(encoder, options, train_dataset=parts)
    sampler = library.base.sampler.NoDuplicatesBatchSampler(pairs, 4, False, precompute_hashes=True)
    batches = datasets.Dataset.from_dict({"rows": list(sampler)})
    return [batches, *(part.with_format(None) for part in trainer.train_dataset.values())]


def images():
    """As transformers' example of image classification does it."""
    import datasets
    import transformers

    processor = transformers.ViTImageProcessor(size={"height": 4, "width": 4})
    splits = datasets.load_dataset("imagefolder", data_dir="images")["train"].train_test_split(0.25, seed=0)
    mapped = splits.map(
        lambda batch: processor(batch["image"]), batched=True, num_proc=3, remove_columns="image"
    )
    return [*splits.values(), *mapped.values()]
