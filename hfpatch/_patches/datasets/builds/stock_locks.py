"""The lock files that stock takes. They are still taken where they work, for unpatched neighbours."""

from __future__ import annotations

import os
import sys
from contextlib import contextmanager
from typing import ContextManager, Iterator

from hfpatch import _filenames
from hfpatch._engine import settings
from hfpatch._engine.patch import Call
from hfpatch._mechanisms.host import processes
from hfpatch._mechanisms.leases import build, flock
from hfpatch._mechanisms.leases.lease import Lease
from hfpatch._patches.datasets import BUILDER


def hold(path: str, target: str) -> ContextManager[None]:
    """Stock's lock on `path`, which guards `target`."""
    path = os.path.abspath(os.path.expanduser(path))
    try:
        longest = min(255, os.statvfs(os.path.dirname(path)).f_namemax)
    except (OSError, AttributeError):
        longest = 255
    if len(os.fsencode(os.path.basename(path))) > longest:
        # Stock shortens the name with hash(), which processes agree on only under a fixed seed.
        stock = sys.modules[BUILDER].FileLock.__wrapped__
        path = stock(path).lock_file if processes.hash_seed_is_fixed() else _filenames.short_lock(path)
    return flock.where_it_works(path, Lease(target, settings.current()))


@contextmanager
def script_lock(call: Call) -> Iterator[None]:
    """Before 4.0, a dataset script is copied into the modules cache under this lock."""
    path = os.fspath(call.args[0])
    with hold(path, path), build.Attempt().exclusive(path, None, settings.current()):
        yield
