"""A load of some of a dataset's files, by `data_files` or `data_dir`, is not held to the counts of all.

Before 5.1 stock compares its splits with those in the card, and raises `NonMatchingSplitsSizesError` or
`ExpectedMoreSplits`. See https://github.com/huggingface/datasets/issues/7867
"""

from __future__ import annotations

import weakref
from contextvars import ContextVar
from typing import ContextManager

from hfpatch import _decisions
from hfpatch._engine.call import Call, setting
from hfpatch._stock import Builder, is_of_script

_MISMATCHES = ("ExpectedMoreSplits", "UnexpectedSplits", "NonMatchingSplitsSizes")  # how their names start

_of_some_files: weakref.WeakSet[Builder] = weakref.WeakSet()
_is_of_some_files: ContextVar[bool] = ContextVar("is_of_some_files", default=False)


def make_builder(call: Call) -> object:
    builder = call()
    if (call.get("data_files") or call.get("data_dir")) and not is_of_script(builder):
        _of_some_files.add(builder)
    return builder


def build(call: Call) -> ContextManager[None]:
    builder = call.args[0]
    return setting(_is_of_some_files, not is_of_script(builder) and builder in _of_some_files)


def verify_splits(call: Call) -> None:
    try:
        call()
    except Exception as error:
        if not (_is_of_some_files.get() and type(error).__name__.startswith(_MISMATCHES)):
            raise
        _decisions.fired("failed-calls", "it did not hold some files to the card's counts of all")
