"""`Dataset.take` gives all rows if it is asked for more, as a stream does.

From 2.19 to 5.1 it raises an `IndexError`.
"""

from __future__ import annotations

from hfpatch import _decisions
from hfpatch._engine.call import Call


def take(call: Call) -> object:
    count = call.get("n")
    length = len(call.get("self"))
    if isinstance(count, int) and count > length > 0:
        _decisions.fired("right-rows", "it took all rows of a short dataset")
        call.set("n", length)
    return call()
