"""A slice such as `train[:1000]` of a shorter split has the rows that there are, as from 2.17."""

from __future__ import annotations

import dataclasses

from hfpatch import _decisions
from hfpatch._engine.call import Call


def to_absolute(call: Call) -> object:
    asked = call.get("rel_instr")
    count = call.get("name2len").get(asked.splitname)
    if asked.unit != "%" and count and any(abs(end or 0) > count for end in (asked.from_, asked.to)):
        _decisions.fired("failed-calls", "it cut a slice to the length of its split")
        start, stop = (end and max(-count, min(end, count)) for end in (asked.from_, asked.to))
        call.set("rel_instr", dataclasses.replace(asked, from_=start, to=stop))
    return call()
