"""On 2.20 a formatted stream cuts its tables into batches outside any node, and counts a whole table as read.

See https://github.com/huggingface/datasets/pull/6964
"""

from __future__ import annotations

from dataclasses import dataclass

from hfpatch._engine.call import Call
from hfpatch._fixes.streams.resume import part_tables
from hfpatch._fixes.streams.resume.part_tables import ROW, Tables
from hfpatch._stock import Node


@dataclass
class _TablesOf:
    """Stock hands on only a node's tables, so they must carry the node."""

    node: Node
    tables: Tables

    def __iter__(self) -> Tables:
        return self.tables


def passed_on(call: Call) -> _TablesOf:
    return _TablesOf(call.args[0], call())


def of_source(call: Call) -> _TablesOf:
    return _TablesOf(call.args[0], part_tables.tables(call))


def batches(call: Call) -> Tables:
    given = call.get("iterable")
    ahead = 0  # the rows that have been read and not yielded

    def counted() -> Tables:
        nonlocal ahead
        for key, table in given:
            ahead += len(table)
            yield key, table

    call.set("iterable", counted())
    has_state = isinstance(given, _TablesOf) and given.node._state_dict
    for key, batch in call():
        ahead -= len(batch)
        source = part_tables.source_of(given.node) if has_state and ahead else None
        if source is not None:
            source[ROW] -= ahead
        yield key, batch
        if source is not None:
            source[ROW] += ahead
