"""`reshard` works after `shuffle`.

From 4.6 to 4.8 a shuffled source has its random generator in place of the function that splits its shards.
"""

from __future__ import annotations

import copy

import numpy

from hfpatch import _decisions
from hfpatch._engine.call import Call


def reshard(call: Call) -> object:
    source = call.args[0]
    if isinstance(source.generate_more_kwargs_fn, numpy.random.Generator):
        _decisions.fired("failed-calls", "it resharded a shuffled stream")
        builder = getattr(source.generate_tables_fn, "__self__", None)
        source = copy.copy(source)
        source.generate_more_kwargs_fn = getattr(builder, "_generate_more_gen_kwargs", None)
        call.args = (source,)
    return call()
