"""The node that cuts tables into batches counts the chunks of the table that it is in.

Stock adds a batch's chunks to a count that may have one of them already, so a resume skips rows.
The batches, their keys and the meaning of the state are stock's. Where each Python row has become a table of
its own, a `None` or an empty list has another type than its neighbours. Stock fails to join those.
"""

from __future__ import annotations

import sys
from contextlib import suppress

import pyarrow

from hfpatch._engine.call import Call
from hfpatch._fixes.streams import STREAMS
from hfpatch._fixes.streams.resume.part_tables import Tables
from hfpatch._stock import Node

_CHUNKS = "num_chunks_since_previous_state"
_CROP = "cropped_chunk_length"


def rebatch(call: Call) -> object:
    node = call.args[0]
    can_read = node.ex_iterable.iter_arrow or getattr(node, "force_convert_to_arrow", True)
    return _batches(node) if node._state_dict and (node.batch_size or 0) > 0 and can_read else call()


def _batches(node: Node) -> Tables:
    state = node._state_dict
    source = node.ex_iterable
    size = node.batch_size
    if state["previous_state"]:
        source.load_state_dict(state["previous_state"])
    to_pass = state[_CHUNKS]
    crop = state[_CROP]  # Unless this is 0, the last chunk to pass is read from this row on.
    before = state["previous_state"] = source.state_dict()
    keys = []
    chunks = []
    wanted = size
    tables = source.iter_arrow() if source.iter_arrow else sys.modules[STREAMS]._convert_to_arrow(source, 1)
    for key, table in tables:
        for number, chunk in enumerate(table.to_reader(max_chunksize=size), 1):
            if to_pass:
                to_pass -= 1
                if to_pass or not crop:
                    continue
                chunk = chunk.slice(crop)
            length = len(chunk)
            if length >= wanted:
                cut = wanted if length > wanted else 0
                keys.append(f"{key}[:{cut}]" if cut else str(key))
                chunks.append(chunk.slice(0, cut) if cut else chunk)
                state["previous_state"] = before
                state[_CHUNKS] = number
                state[_CROP] = cut
                state["batch_idx"] += 1
                yield "_".join(keys), _joined(chunks)
                keys, chunks = ([f"{key}[{cut}:]"], [chunk.slice(cut)]) if cut else ([], [])
                wanted += size - length
            elif length:
                keys.append(str(key))
                chunks.append(chunk)
                wanted -= length
        before = source.state_dict()
    state["previous_state"] = before
    state[_CHUNKS] = state[_CROP] = 0
    if chunks and not node.drop_last_batch:
        state["batch_idx"] += 1
        yield "_".join(keys), _joined(chunks)


def _joined(chunks: list[pyarrow.RecordBatch]) -> pyarrow.Table:
    try:
        return pyarrow.Table.from_batches(chunks)
    except pyarrow.ArrowInvalid:
        with suppress(pyarrow.ArrowException):
            tables = [pyarrow.Table.from_batches([chunk]) for chunk in chunks]
            joined = pyarrow.concat_tables(tables, promote_options="default")
            # Arrow would also give the rows each other's keys.
            if repr(joined.to_pylist()) == repr([row for table in tables for row in table.to_pylist()]):
                return joined
        raise
