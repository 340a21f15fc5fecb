"""A tokenizer's vocabulary and merges are pickled once for all fingerprints, to stock's own bytes.

transformers 5 holds them in Python, as `_vocab` and `_merges`, and stock's pickler takes half a second for
GPT-2's. Here the bytes of each are kept under a `marshal` of its whole content, so one that has changed is
pickled again. No other attribute is looked at.
"""

from __future__ import annotations

import array
import bisect
import functools
import itertools
import marshal
import operator
import pickle
import struct
from typing import Any, Callable, Iterator, NamedTuple

from hfpatch._engine.call import Call

_FEWEST = 1000
_ATOMS = {str, int, float}
_BATCH = 1000  # Python's pickler adds so many items to a list or a dict at a time.
_FRAME = 2**16  # It ends a frame before the first object that it begins at or after this size.


class _Pickled(NamedTuple):
    data: bytes
    starts: array.array[int]  # where objects begin in `data`


def save_tokenizer(call: Call) -> object:
    pickler, tokenizer = call.args
    tables = [vars(tokenizer).get(name) for name in ("_vocab", "_merges")]
    tables = [table for table in tables if type(table) in (dict, list) and _is_large_and_flat(table)]
    is_usual = pickler.proto >= 4 and not getattr(pickler, "_legacy_no_dict_keys_sorting", False)
    if not tables or not is_usual or "_batch_appends" in vars(pickler):
        return call()
    for name in ("_batch_appends", "_batch_setitems"):
        vars(pickler)[name] = functools.partial(_save_items, pickler, getattr(pickler, name), tables)
    try:
        return call()
    finally:
        del pickler._batch_appends, pickler._batch_setitems


def _holds(table: Any, items: Any) -> bool:
    """The pickler passes a list itself, and a view of a dict."""
    if type(table) is list or type(items) is not type({}.items()) or len(items) != len(table):
        return items is table
    return all(
        map(operator.is_, itertools.chain.from_iterable(items), itertools.chain.from_iterable(table.items()))
    )


def _save_items(
    pickler: Any, stock: Callable[..., None], tables: list[Any], items: Any, *args: object
) -> None:
    table = next((table for table in tables if _holds(table, items)), None)
    pickled = None if table is None else _pickled(marshal.dumps(table, 2))
    if pickled is None or not (type(table) is dict or _memoize_pairs(pickler, items)):
        return stock(items, *args)
    written = 0
    while written < len(pickled.data):
        room = max(0, _FRAME - pickler.framer.current_frame.tell())
        number = bisect.bisect_left(pickled.starts, written + room)
        end = pickled.starts[number] if number < len(pickled.starts) else len(pickled.data)
        pickler.write(pickled.data[written:end])
        if end < len(pickled.data):
            pickler.framer.commit_frame()
        written = end


def _is_large_and_flat(table: Any) -> bool:
    """Whether it is a dict of texts and numbers, or a list of those or of pairs of them."""
    if len(table) < _FEWEST:
        return False
    if type(table) is dict:
        return {*map(type, table), *map(type, table.values())} <= _ATOMS
    if (kinds := set(map(type, table))) != {tuple}:
        return kinds <= _ATOMS
    return set(map(len, table)) == {2} and set(map(type, itertools.chain.from_iterable(table))) <= _ATOMS


def _memoize_pairs(pickler: Any, items: list[object]) -> bool:
    """The pickler numbers each tuple, and writes only the number of one that it meets again."""
    pairs = [item for item in items if type(item) is tuple]
    numbered = dict(zip(map(id, pairs), zip(itertools.count(len(pickler.memo)), pairs)))
    if len(numbered) < len(pairs) or not numbered.keys().isdisjoint(pickler.memo):
        return False
    pickler.memo.update(numbered)
    return True


@functools.lru_cache(maxsize=4)
def _pickled(content: bytes) -> _Pickled | None:
    """None if the table has keys that cannot be sorted, or a very long text or number."""
    table = marshal.loads(content)
    try:
        if type(table) is dict:  # Stock sorts a dict.
            items = [[_atom(key), _atom(value)] for key, value in sorted(table.items())]
            pieces = list(_in_batches(items, pickle.SETITEM, pickle.SETITEMS))
        else:
            pieces = list(_in_batches(list(map(_item, table)), pickle.APPEND, pickle.APPENDS))
    except (TypeError, struct.error):
        return None
    return _Pickled(b"".join(pieces), array.array("q", itertools.accumulate(map(len, pieces[:-1]))))


def _in_batches(items: list[list[bytes]], add_one: bytes, add_many: bytes) -> Iterator[bytes]:
    """The first piece is what comes before the first object. Each other piece begins with an object."""
    last = b""
    for start in range(0, len(items), _BATCH):
        batch = items[start : start + _BATCH]
        pieces = list(itertools.chain.from_iterable(batch))
        yield last + (pickle.MARK if len(batch) > 1 else b"")
        yield from pieces[:-1]
        last = pieces[-1] + (add_many if len(batch) > 1 else add_one)
    yield last


def _item(item: Any) -> list[bytes]:
    if type(item) is tuple:
        return [_atom(item[0]), _atom(item[1]) + pickle.TUPLE2 + pickle.MEMOIZE]
    return [_atom(item)]


def _atom(value: object) -> bytes:
    """Stock's pickler does not number a text."""
    if type(value) is str and len(text := value.encode("utf-8", "surrogatepass")) < _FRAME:
        if len(text) < 2**8:
            return b"%b%c%b" % (pickle.SHORT_BINUNICODE, len(text), text)
        return pickle.BINUNICODE + struct.pack("<I", len(text)) + text
    if type(value) is int:
        if 0 <= value < 2**8:
            return pickle.BININT1 + struct.pack("<B", value)
        if 0 <= value < 2**16:
            return pickle.BININT2 + struct.pack("<H", value)
        return pickle.BININT + struct.pack("<i", value)
    if type(value) is float:
        return pickle.BINFLOAT + struct.pack(">d", value)
    raise TypeError("The text needs a frame of its own.")
