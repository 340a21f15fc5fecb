"""A worker can write to a remote store, as for `save_to_disk("s3://...", num_proc=4)`.

fsspec runs such a store's calls on one thread. A fork inherits that thread's event loop and not the thread,
so with an older fsspec it waits for ever. See https://github.com/huggingface/datasets/issues/6936
"""

from __future__ import annotations

import sys

from hfpatch import _decisions
from hfpatch._engine.call import Call


def make_writer(call: Call) -> object:
    asyn = sys.modules.get("fsspec.asyn")
    if asyn is not None and (thread := asyn.iothread[0]) is not None and not thread.is_alive():
        _decisions.fired("failed-calls", "it gave a worker an event loop of its own")
        asyn.iothread[0] = asyn.loop[0] = None  # fsspec makes both at their next use.
    return call()
