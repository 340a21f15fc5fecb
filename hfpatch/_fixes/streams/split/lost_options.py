"""A `filter` keeps its `fn_kwargs` when its stream is divided or shuffled.

Stock makes the node anew without them, so the function fails or goes by its defaults. It also forgets a
format and `drop_last_batch`. Those stay forgotten, since a job that works has been written for what it gets.
"""

from __future__ import annotations

import inspect

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._faults import suppress


def keep(call: Call) -> object:
    old = call.args[0]
    new = call()
    if old.fn_kwargs and not new.fn_kwargs:
        with suppress(TypeError, ValueError):  # The function would refuse them, or has no signature.
            signature = inspect.signature(old.function)
            signature.bind_partial(**old.fn_kwargs)
            new.fn_kwargs = old.fn_kwargs
            what = "it kept the arguments of a filter"
            change = f"stock forgets the fn_kwargs {list(old.fn_kwargs)}"
            _decisions.corrected(
                "stream-split", what, "shuffle or split", change, _decisions.STREAM, "a filtered stream"
            )
    return new


def look(call: Call) -> None:
    if (lost := call.args[0].fn_kwargs) and not call.result.fn_kwargs:
        change = f"stock forgets the fn_kwargs {list(lost)}"
        _decisions.foresee("stream-split", "shuffle or split", change, "a filtered stream", is_certain=False)
