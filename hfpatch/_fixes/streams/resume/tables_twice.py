"""A node with no features to apply reads its tables once. Stock goes on to read them a second time.

See https://github.com/huggingface/datasets/pull/8063
"""

from __future__ import annotations

from hfpatch import _decisions
from hfpatch._engine.call import Call


def tables(call: Call) -> object:
    node = call.args[0]
    if node.features:
        return call()
    what = "it read the tables of a stream once"
    change = "each row comes once, where stock gives it twice"
    _decisions.corrected("stream-resume", what, "pass", change, _decisions.STREAM, "a stream of tables")
    return node.ex_iterable._iter_arrow()
