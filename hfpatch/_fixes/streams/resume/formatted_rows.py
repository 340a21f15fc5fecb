"""The node that turns a table into rows says how many of them it has yielded.

On stock the whole table counts as read, so a stream with a `map` or `filter` resumes at the next table.
See https://github.com/huggingface/datasets/issues/8360
"""

from __future__ import annotations

import sys
from typing import Any, Iterator

from hfpatch import _decisions
from hfpatch._engine import gates
from hfpatch._engine.call import Call
from hfpatch._fixes import nodes
from hfpatch._fixes.streams import STREAMS, states
from hfpatch._fixes.streams.resume import part_tables
from hfpatch._stock import Node

_RELEASE = gates.loaded("datasets")
_ROW_BY_ROW = ("BufferShuffled", "CyclingMultiSources", "RandomlyCyclingMultiSources")  # a table for each row


def each_row(call: Call) -> object:
    node = call.args[0]
    if not (node._state_dict and node.ex_iterable.iter_arrow):
        return call()
    below = node.ex_iterable
    while nodes.kind(below) in ("Formatted", "SelectColumns", "Json"):
        below = below.ex_iterable
    # Stock puts a rebatching node here only for a reader that takes a whole batch at a time.
    if nodes.kind(below) in ("RebatchedArrow", *_ROW_BY_ROW):
        return call()
    return _counted(node) if _RELEASE >= (3, 4) else _counted_at_source(node)


def _formatter(node: Node) -> Any:
    """The formatter that stock uses for this node."""
    stock = sys.modules[STREAMS]
    features = None if node.ex_iterable.is_typed else node._features
    options = {"features": features, "token_per_repo_id": node.token_per_repo_id}
    if node.formatting and not node.formatting.is_table:
        return stock.get_formatter(node.formatting.format_type, **options)
    if _RELEASE >= (4,):
        return stock.PythonFormatter(**options)
    return stock.PythonFormatter(features=features if _RELEASE >= (3, 4) else None)


def _counted(node: Node) -> Iterator[object]:
    """Yield the rows, and keep under our own key their count and the state from before their table.

    Stock's part of the state stays as stock would have it.
    """
    formatter = _formatter(node)
    split = sys.modules[STREAMS]._batch_to_examples
    state = node._state_dict
    slot = states.slot(node)
    to_pass = 0
    if noted := state.pop(slot, None):
        _decisions.corrected(
            "stream-resume",
            "it resumed in the middle of a table",
            "resume",
            f"it goes on after row {noted['rows']} of a table, where stock skips the rest of that table",
            _decisions.STREAM,
            "a stream",
        )
        node.ex_iterable.load_state_dict(noted["before"])
        to_pass = noted["rows"]
    before = states.below(node, slot)
    for key, table in node._iter_arrow():
        own = state[slot] = {"before": before, "rows": 0}
        rows = split(formatter.format_batch(table.slice(min(to_pass, len(table))) if to_pass else table))
        for count, row in enumerate(rows, to_pass + 1):
            own["rows"] = count
            yield key, row
        state.pop(slot, None)
        before = states.below(node, slot)
        to_pass = 0


def _counted_at_source(node: Node) -> Iterator[object]:
    """3.3 could not load a state that has our key, so there the source's own count is put right."""
    formatter = _formatter(node)
    split = sys.modules[STREAMS]._batch_to_examples
    for key, table in node._iter_arrow():
        source = part_tables.source_of(node.ex_iterable) or {part_tables.ROW: 0}
        source[part_tables.ROW] -= len(table)
        for row in split(formatter.format_batch(table)):
            source[part_tables.ROW] += 1
            yield key, row
