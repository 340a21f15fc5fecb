"""`num_proc=0` means no workers, as `None` does. Before 4.1 `map` refuses it."""

from __future__ import annotations

from contextlib import nullcontext
from typing import ContextManager

from hfpatch import _decisions
from hfpatch._engine.call import Call


def map_rows(call: Call) -> ContextManager[None]:
    """As a context, this leaves no frame under the job's function."""
    if call.get("num_proc") == 0:
        _decisions.fired("failed-calls", "it took num_proc=0 for no workers")
        call.set("num_proc", None)
    return nullcontext()
