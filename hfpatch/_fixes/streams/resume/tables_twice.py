"""A node with no features to apply reads its tables once. Stock goes on to read them a second time.

See https://github.com/huggingface/datasets/pull/8063
"""

from __future__ import annotations

from hfpatch import _decisions
from hfpatch._engine.call import Call

_CHANGE = "each row comes once, where stock gives it twice"


def tables(call: Call) -> object:
    node = call.args[0]
    if node.features:
        return call()
    what = "it read the tables of a stream once"
    _decisions.corrected("stream-resume", what, "pass", _CHANGE, _decisions.STREAM, "a stream of tables")
    return node.ex_iterable._iter_arrow()


def look(call: Call) -> None:
    if not call.args[0].features:
        _decisions.foresee("stream-resume", "pass", _CHANGE, "a stream of tables", is_certain=False)
