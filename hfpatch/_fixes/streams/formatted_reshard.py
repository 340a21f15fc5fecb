"""`reshard` works after a `map` or `filter`. On 4.6 and 4.7 one node calls the wrong method of its source.

See https://github.com/huggingface/datasets/pull/8061
"""

from __future__ import annotations

import operator

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._fixes import nodes


def reshard(call: Call) -> object:
    _decisions.fired("failed-calls", "it resharded a stream that has a map or a filter")
    return nodes.with_children(call.args[0], operator.methodcaller("reshard_data_sources"))
