"""A cast to `ClassLabel` takes large strings for names, and takes a batch that has no label at all.

Before 5.2 a large string is read as a label's number, so ``"cat"`` fails. Where names are numbers, nothing
tells a name from a label's number, so stock's reading stays.
Before 2.14 an empty or all-null batch raises `TypeError`.
See https://github.com/huggingface/datasets/pull/5521
"""

from __future__ import annotations

import pyarrow

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._engine.loading import is_applied
from hfpatch._log import warn_once


def read_names(call: Call) -> object:
    """newer-pandas has this step too, since pandas 3 makes large strings of all text."""
    labels = call.args[0]
    storage = call.get("storage")
    if not pyarrow.types.is_large_string(storage.type):
        return call()
    numbers = {str(name): str(number) for number, name in enumerate(labels.names or ())}
    misread = {name for name, number in numbers.items() if name.lstrip("-").isdecimal() and name != number}
    texts = storage.to_pylist()
    if found := misread.intersection(texts):
        warn_once(
            f"datasets reads the large string {min(found)!r} as a label's number, and not as its name. "
            "If it is a name, cast the column to `string` first.",
            "labels named by digits",
        )
    # What is no name, such as "-100", is still read as a number.
    if not misread and (numbered := [numbers.get(text, text) for text in texts]) != texts:
        patch = "exact-values" if is_applied("exact-values") else "newer-pandas"
        _decisions.fired(patch, "it took large strings for the names of labels")
        call.set("storage", pyarrow.array(numbered, storage.type))
    return call()


def allow_no_labels(call: Call) -> object:
    storage = call.get("storage")
    try:
        return call()
    except TypeError:
        if storage.null_count < len(storage):
            raise
    _decisions.fired("exact-values", "it cast a batch that has no label")
    return pyarrow.nulls(len(storage), call.args[0].pa_type)
