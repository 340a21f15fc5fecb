"""Loads, tokenizes, filters and iterates on every rank, with no rank logic at all.

    torchrun --nproc_per_node 4 examples/train_loop.py CACHE_FOLDER TEXT_FILE...

With hfpatch imported, the ranks build the dataset once and share the shards of each transform.
"""

import sys
import zlib

import datasets
from torch.utils.data import DataLoader

import hfpatch  # noqa: F401


def tokenize(batch):
    print(f"tokenizing {len(batch['text'])} rows\n", end="", flush=True)
    return {"ids": [[zlib.crc32(word.encode()) % 50_000 for word in text.split()] for text in batch["text"]]}


def long_enough(batch):
    print(f"filtering {len(batch['ids'])} rows\n", end="", flush=True)
    return [len(ids) >= 4 for ids in batch["ids"]]


if __name__ == "__main__":
    cache, *files = sys.argv[1:]
    data = datasets.load_dataset("text", data_files=files, split="train", cache_dir=cache)
    data = data.map(tokenize, batched=True, num_proc=8, remove_columns=["text"])
    data = data.filter(long_enough, batched=True, num_proc=8)
    loader = DataLoader(data, batch_size=16, num_workers=1, collate_fn=list)
    print(f"trained on {sum(len(batch) for batch in loader)} rows\n", end="", flush=True)
