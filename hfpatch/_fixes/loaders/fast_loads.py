"""fast-loads: on a slow mount, a dataset's shards are opened side by side, as stock does from 2.17.

They are opened in turn here too, until one has waited for the mount. So a quick disk gets no threads.
"""

from __future__ import annotations

import concurrent.futures
import contextvars
import copy
import functools
import os
import time
from typing import Callable, Sequence

from hfpatch import _decisions
from hfpatch._engine.call import Call, setting
from hfpatch._faults import suppress

_WAIT_SECONDS = 0.005  # An open that spends longer than this off the CPU is slow.
_THREADS = 16

_is_listing: contextvars.ContextVar[bool] = contextvars.ContextVar("is_listing", default=False)


def _time_off_cpu() -> float:
    on_cpu = getattr(time, "thread_time", time.process_time)  # An older Python on macOS has only the latter.
    return time.monotonic() - on_cpu()


def _open_all(opens: Sequence[Callable[[], object]]) -> list[object]:
    tables: list[object] = []
    for open_one in opens:
        began = _time_off_cpu()
        tables.append(open_one())
        if _time_off_cpu() - began > _WAIT_SECONDS and len(opens) - len(tables) > 1:
            return tables + _side_by_side(opens[len(tables) :])
    return tables


def _side_by_side(opens: Sequence[Callable[[], object]]) -> list[object]:
    """Open the shards in threads, which have all ended on return.

    The error is that of the first shard that fails.
    """
    _decisions.fired("fast-loads", "it opened shards side by side")
    started = []
    with concurrent.futures.ThreadPoolExecutor(_THREADS) as threads:
        try:
            with suppress(RuntimeError):  # No thread can be started, as at a limit or during the exit.
                for open_one in opens:
                    started.append(threads.submit(contextvars.copy_context().run, open_one))
            tables = [future.result() for future in started]
        finally:
            for future in started:
                future.cancel()
    return tables + [open_one() for open_one in opens[len(tables) :]]


def from_file(call: Call) -> object:
    return call if _is_listing.get() else call()


def concatenate(call: Call) -> object:
    """`load_from_disk` passes a generator that opens one shard at each step."""
    tables = call.args[0]
    if getattr(tables, "__qualname__", "").startswith("Dataset.load_from_disk."):
        with setting(_is_listing, True):
            opens = list(tables)
        call.args = (_open_all(opens), *call.args[1:])
    return call()


def read_files(call: Call) -> object:
    reader = call.get("self")
    files = call.get("files")
    if len(files) < 3 or not all(isinstance(file, dict) for file in files):
        return call()
    paths = [{**file, "filename": os.path.join(reader._path, file["filename"])} for file in files]
    read = functools.partial(reader._get_table_from_filename, in_memory=call.get("in_memory", False))
    tables = iter(_open_all([functools.partial(read, path) for path in paths]))
    # Stock's method, with a reader that has the tables at hand.
    call.set("self", prepared := copy.copy(reader))
    prepared._get_table_from_filename = lambda file, in_memory: next(tables)
    return call()
