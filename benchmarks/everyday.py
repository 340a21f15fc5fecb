"""The everyday script: chats are loaded, filtered, split, templated, tokenized, packed and saved."""

import hashlib
import json
import random
import time
from pathlib import Path

BLOCK = 512
TEMPLATE = "{% for turn in messages %}<|{{ turn.role }}|>\n{{ turn.content }}\n{% endfor %}"


def write_chats(path, texts):
    """One chat of two or four turns for each text, which gives the words."""
    chance = random.Random(0)
    with open(path, "w") as file:
        for number, text in enumerate(texts):
            words, turns = text.split(), chance.choice((2, 4))
            messages = [
                {"role": ("user", "assistant")[turn % 2], "content": " ".join(words[turn::turns])}
                for turn in range(turns)
            ]
            row = {"id": number, "source": f"site {number % 7}", "score": chance.randrange(10)}
            print(json.dumps({**row, "messages": messages}), file=file)


def functions(tokenizer):
    def is_good(row):
        return row["score"] > 0 and len(row["messages"]) > 1

    def template(row):
        return {"text": tokenizer.apply_chat_template(row["messages"], tokenize=False)}

    def tokenize(batch):
        return tokenizer(batch["text"])

    def pack(batch):
        ids = [token for row in batch["input_ids"] for token in row]
        blocks = [ids[start : start + BLOCK] for start in range(0, len(ids) - BLOCK + 1, BLOCK)]
        return {"input_ids": blocks, "labels": blocks}

    return is_good, template, tokenize, pack


def script(tokenizer, chats, folder):
    import datasets

    is_good, template, tokenize, pack = functions(tokenizer)
    data = datasets.load_dataset("json", data_files=str(chats), split="train", cache_dir=f"{folder}/cache")
    splits = data.filter(is_good).train_test_split(0.05, seed=0).map(template)
    splits = splits.map(tokenize, batched=True, remove_columns=splits["train"].column_names)
    splits = splits.map(pack, batched=True, remove_columns=splits["train"].column_names)
    splits.save_to_disk(f"{folder}/packed")
    return splits["train"]


def floor(tokenizer, chats):
    """The seconds that the job's own functions take, on rows that are Python's already."""
    is_good, template, tokenize, pack = functions(tokenizer)
    rows = list(map(json.loads, Path(chats).read_text().splitlines()))
    began = time.perf_counter()
    texts = [template(row)["text"] for row in rows if is_good(row)]
    for start in range(0, len(texts), 1000):
        pack(tokenize({"text": texts[start : start + 1000]}))
    return time.perf_counter() - began


def digest_of_files(folder):
    """Of the names and bytes of all Arrow files."""
    files = sorted(
        (path.name, hashlib.sha256(path.read_bytes()).hexdigest()) for path in Path(folder).rglob("*.arrow")
    )
    return hashlib.sha256(repr(files).encode()).hexdigest()
