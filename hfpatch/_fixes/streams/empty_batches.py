"""A batched `map` of a stream goes on if its first batch comes back with no rows.

Before 2.14.7 stock then reads a loop variable that was never set. It has yielded nothing so far, so it can be
started again on the remaining rows.
"""

from __future__ import annotations

import copy
from typing import Any, Iterator

from hfpatch import _decisions
from hfpatch._engine.call import Call


def _restarting(call: Call) -> Iterator[object]:
    node = copy.copy(call.args[0])
    has_returned = False
    function = node.function

    def watched(*args: object, **kwargs: object) -> Any:
        nonlocal has_returned
        has_returned = False
        batch = function(*args, **kwargs)
        has_returned = True
        return batch

    def source(rows: Iterator[object]) -> Iterator[object]:
        nonlocal has_returned
        try:
            yield from rows
        except UnboundLocalError:
            has_returned = False
            raise

    node.function = watched
    node.ex_iterable = source(iter(node.ex_iterable))
    while True:
        try:
            yield from call.function(node)
            return
        except UnboundLocalError:
            if not has_returned:  # It is the job's own error.
                raise
        _decisions.fired("right-rows", "it went on after an empty batch of a stream")


def each_row(call: Call) -> object:
    return _restarting(call) if call.args[0].batched else call()
