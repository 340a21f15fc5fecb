"""The lock files that stock takes. They are still taken where they work, for unpatched neighbours."""

from __future__ import annotations

import os
import sys
from contextlib import contextmanager
from typing import ContextManager, Iterator

from hfpatch import _filenames
from hfpatch._engine import settings
from hfpatch._engine.call import Call
from hfpatch._engine.stubs import stock
from hfpatch._host import processes
from hfpatch._sharing.leases import build, flock
from hfpatch._sharing.leases.lease import Lease
from hfpatch._stock import BUILDER


def hold(path: str, target: str) -> ContextManager[None]:
    """Stock's lock on `path`, which guards `target`."""
    make = stock(sys.modules[BUILDER].FileLock)
    lock = make(path)
    # Stock shortens a long name with hash(), which processes agree on only under a fixed seed.
    if os.path.basename(lock.lock_file) != os.path.basename(path) and not processes.hash_seed_is_fixed():
        lock = make(_filenames.short_lock(path))
    return flock.where_it_works(lock, Lease(target, settings.current()))


@contextmanager
def script_lock(call: Call) -> Iterator[None]:
    """Before 4.0, a dataset script is copied into the modules cache under this lock."""
    path = os.fspath(call.args[0])
    with hold(path, path), build.Attempt().exclusive(path, None, settings.current()):
        yield
