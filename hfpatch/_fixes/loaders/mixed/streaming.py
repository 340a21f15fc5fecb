"""Goes on with a stream of JSON where stock has failed, with Python's parser for the rest of that file.

That is done only if the stream has no features, so that its rows need no common type. They pass through
stock's own loop, which keeps the position, as the texts in a table of one column.
"""

from __future__ import annotations

import copy
import functools
import itertools
import json
from typing import Any, Iterator, Mapping, cast

import pyarrow

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._faults import raise_if_from_signal_handler
from hfpatch._fixes import nodes
from hfpatch._fixes.loaders.mixed import reading
from hfpatch._stock import Node

_ROW = "\0 a row of hfpatch"  # the name of that column


class _Untyped(functools.partial):  # type: ignore[type-arg]
    """Stock's function for the tables of a source, in a pass that gives no types to their rows."""


def prepare(call: Call) -> object:
    """Features would force later rows into the types of the first ones, so that 2.7 becomes 2."""
    stream = call.args[0]
    tree = list(nodes.walk(stream._ex_iterable))
    builder: Any = getattr(getattr(tree[-1], "generate_tables_fn", None), "__self__", None)
    if not reading.is_loader(builder) or stream.features is not None or any(map(_has_types, tree)):
        return call()
    if builder.info.features is not None or nodes.kind(tree[-1]) == "?":
        return call()
    return nodes.call_over(call, _marked(stream._ex_iterable))


def _has_types(node: Node) -> bool:
    """Joined streams have inferred theirs."""
    return getattr(node, "features", None) is not None or hasattr(node, "ex_iterables")


def _marked(node: Node) -> Node:
    made: Any = nodes.with_children(node, _marked)
    if not nodes.children(made):
        made.generate_tables_fn = _Untyped(made.generate_tables_fn)
    return cast("Node", made)


def each_row(call: Call) -> object:
    node = call.args[0]
    if type(node.generate_tables_fn) is not _Untyped:
        return call()
    marked: Any = node.generate_tables_fn
    twin = copy.copy(node)  # It shares the position.
    twin.generate_tables_fn = functools.partial(_tables, marked.func.__self__)
    call.args = (twin,)
    return ((key, json.loads(row[_ROW]) if _ROW in row else row) for key, row in call())


def _tables(builder: Any, **arguments: Any) -> Iterator[tuple[object, pyarrow.Table]]:
    """Stock is given each file alone, so that it is known where it has failed."""
    for source, file in reading.files_of(arguments):
        count = 0
        try:
            for key, table in builder._generate_tables(**_of_one_file(arguments, file)):
                count += len(table)
                yield key, table
        except Exception as error:
            raise_if_from_signal_handler(error)
            if not reading.is_of_parsing(error):
                raise
            yield from _rest(builder, file, count, source, error)


def _of_one_file(arguments: Mapping[str, Any], file: str) -> dict[str, object]:
    if "files" in arguments:
        return {"files": [[file]]}
    return {"files_iterables": [[file]], "base_files": [file]}


def _rest(
    builder: Any, file: str, start: int, source: int, failure: Exception
) -> Iterator[tuple[object, pyarrow.Table]]:
    rows = itertools.islice(reading.rows_of(builder.config, file), start, None)
    number = -1
    try:
        for number, batch in enumerate(reading.batches(rows, builder.config.chunksize)):
            _decisions.fired("mixed-json", "it streamed JSON that stock cannot")
            absent = dict.fromkeys(name for row in batch for name in row.fields)  # Stock fills these in too.
            texts = [json.dumps({**absent, **row.fields}) for row in batch]
            yield (
                reading.key(source, number),
                pyarrow.table({_ROW: pyarrow.array(texts, pyarrow.large_string())}),
            )
    except reading.Unloadable as problem:
        reading.explain(failure, problem)
        raise failure from None
    if number < 0:  # No row is left that stock could have failed at.
        raise failure
