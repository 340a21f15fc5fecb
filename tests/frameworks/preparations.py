"""How five frameworks prepare tiny local data. Each runs in the working folder, and gives datasets."""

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
    specials = {"unk_token": "?", "pad_token": "?", "eos_token": "end"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **specials).save_pretrained("model")
    transformers.set_seed(0)
    shape = transformers.GPT2Config(vocab_size=len(vocabulary), n_embd=8, n_layer=1, n_head=1, n_positions=64)
    transformers.GPT2LMHeadModel(shape).save_pretrained("model")


def trl():
    import datasets
    import transformers
    import trl

    def load(name):
        return datasets.load_dataset("json", data_files=name, split="train")

    options = {"use_cpu": True, "bf16": False, "report_to": [], "dataset_num_proc": 3, "max_length": 16}
    texts = load("pairs.jsonl").map(lambda row: {"text": f"{row['instruction']} {row['output']}"})
    return [
        trainer(
            "model",
            args=config,
            train_dataset=data,
            processing_class=transformers.AutoTokenizer.from_pretrained("model"),
        ).train_dataset
        for trainer, config, data in (
            (trl.SFTTrainer, trl.SFTConfig("out", packing=True, **options), texts),
            (trl.DPOTrainer, trl.DPOConfig("out", **options), load("choices.jsonl")),
        )
    ]


def llamafactory():
    from llamafactory import data, hparams, model

    prepared = []
    for stage in ("sft", "pt"):
        options = {"model_name_or_path": "model", "dataset": "pairs", "dataset_dir": ".", "template": "empty"}
        options.update(stage=stage, cutoff_len=16, preprocessing_num_workers=3, val_size=0.25)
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
    return [part.with_format(None) for part in trainer.train_dataset.values()]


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
