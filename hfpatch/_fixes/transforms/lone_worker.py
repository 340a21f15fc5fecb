"""A `map` with `num_proc=1` runs in the job's own process if its function cannot be sent to a worker.

Before 4.1 it always ran there. A function that cannot be pickled has reached no worker, and seen no row.
"""

from __future__ import annotations

import sys

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._faults import raise_if_from_signal_handler


def map_rows(call: Call) -> object:
    if call.get("num_proc") != 1:
        return call()
    try:
        return call()
    except Exception as error:
        raise_if_from_signal_handler(error)
        if not _is_error_of_pickling(error, call):
            raise
    _decisions.fired("failed-calls", "it ran a function that cannot be pickled without a worker")
    call.set("num_proc", None)
    return call()


def _is_error_of_pickling(error: Exception, call: Call) -> bool:
    pickler = sys.modules["multiprocess.reduction"].ForkingPickler
    try:
        pickler.dumps((call.get("function"), call.get("fn_kwargs")))
    except Exception as again:
        raise_if_from_signal_handler(again)
        return type(again) is type(error) and again.args == error.args
    return False
