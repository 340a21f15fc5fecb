"""The first rows of a builder's local JSON files, which show whether stock gets its build wrong.

Only the start of each split's first file is read, so that a load from the cache stays as quick as on stock.
"""

from __future__ import annotations

import json
import re
from contextvars import ContextVar
from typing import Any, Callable, Iterator

from hfpatch._engine.call import Call, setting
from hfpatch._faults import suppress
from hfpatch._fixes.loaders import rebuilds
from hfpatch._stock import Builder

_BYTES = 2**15
_BETWEEN = re.compile(r"[\s,]*")

reading: ContextVar[Any] = ContextVar("reading", default=None)  # the builder whose JSON is being parsed


def tables(call: Call) -> Iterator[object]:
    """The loader's tables, with `reading` set while each is made."""
    steps = call()
    while True:
        with setting(reading, call.args[0]):
            table = next(steps, None)
        if table is None:
            return
        yield table


def heads(builder: Builder) -> Iterator[bytes]:
    if rebuilds.is_of(builder, "json"):
        for files in builder.config.data_files.values():
            if files and "://" not in str(files[0]):
                with suppress(OSError), open(files[0], "rb") as file:
                    yield file.read(_BYTES)


def of_documents(builder: Builder, is_of_interest: Callable[[str], bool] = bool) -> Iterator[list[object]]:
    """The first rows of each file that is one array, or that has an array in its `field`."""
    field = builder.config.field if rebuilds.is_of(builder, "json") else None
    opening = r"^\s*\[" if field is None else re.escape(json.dumps(field)) + r"\s*:\s*\["
    for head in heads(builder):
        text = head.decode(errors="replace")
        if (found := (re.search if field else re.match)(opening, text)) and is_of_interest(text):
            yield rows(text, found.end())


def rows(text: str, position: int = 0) -> list[object]:
    """The values that follow `position`, up to the first that is cut off."""
    found = []
    decoder = json.JSONDecoder()
    with suppress(ValueError):
        while between := _BETWEEN.match(text, position):
            row, position = decoder.raw_decode(text, between.end())
            found.append(row)
    return found
