"""A table of many small chunks is hashed in little memory, to stock's own hash.

Each chunk of a shuffled table is a slice, and is pickled with the whole buffer that it lies in. Before 5.0.1
stock keeps all of those copies twice, so 400 rows of 1 kB can take a gigabyte. Here none is kept.
See https://github.com/huggingface/datasets/issues/8327
"""

from __future__ import annotations

import types
from typing import Callable

import pyarrow
import xxhash
from datasets import table
from datasets.utils import _dill

from hfpatch._faults import or_stock

_MANY_CHUNKS = 16
_LARGE_BYTES = 1024  # Python shares the objects of very short bytes, so those must stay in the memo.


def _is_in_many_chunks(value: object) -> bool:
    if type(value) is not table.InMemoryTable:
        return False
    return any(column.num_chunks >= _MANY_CHUNKS for column in vars(value)["table"].columns)


def _streamed_hash(value: object) -> str:
    digest = xxhash.xxh64()
    pickler = _dill.Pickler(types.SimpleNamespace(write=digest.update), recurse=True)
    memoize = pickler.memoize
    inside_buffer = 0

    def save(
        each: object, *args: object, save_stock: Callable[..., None] = pickler.save, **kwargs: object
    ) -> None:
        nonlocal inside_buffer
        is_large = isinstance(each, pyarrow.Buffer) and each.size >= _LARGE_BYTES
        inside_buffer += is_large
        save_stock(each, *args, **kwargs)
        inside_buffer -= is_large

    def memoize_or_forget(each: object) -> None:
        """The copy and the tuple around it never come again. A stand-in takes their number in the memo."""
        memoize(object() if inside_buffer and type(each) in (bytes, bytearray, tuple) else each)

    vars(pickler).update(save=save, memoize=memoize_or_forget)
    pickler.dump(value)
    return str(digest.hexdigest())


def hashing(stock: Callable[..., str]) -> Callable[..., str]:
    def hash_value(kind: type, value: object) -> str:
        if _is_in_many_chunks(value):
            with or_stock("hash a table chunk by chunk"):
                return _streamed_hash(value)
        return stock(kind, value)

    return hash_value
