"""On 4.7 a JSON load fails with `KeyError` if a row lacks a key that the first row has.

See https://github.com/huggingface/datasets/issues/8069
"""

from __future__ import annotations

from hfpatch import _decisions
from hfpatch._engine.call import Call


def mixed_fields(call: Call) -> object:
    try:
        return call()
    except KeyError:
        rows = [row for row in call.args[0] if row is not None]
    _decisions.fired("right-rows", "it allowed for JSON rows that lack a key")
    blank = {key: None for row in rows for key in row}
    return call.function([{**blank, **row} for row in rows])
