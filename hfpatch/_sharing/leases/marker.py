"""`hfpatch.once`: a lease while the work runs, and a marker file once it has succeeded."""

from __future__ import annotations

import json
import os
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Iterator

from hfpatch import _filenames
from hfpatch._log import log
from hfpatch._sharing.leases import files
from hfpatch._sharing.leases.claim import UNTIL_FREE, Claim, Outcome
from hfpatch._sharing.leases.holder import Timing
from hfpatch._sharing.leases.lease import Lease

FORMAT = 1

_inside: ContextVar[tuple[str, ...]] = ContextVar("inside", default=())


@contextmanager
def once(path: str | os.PathLike[str], timing: Timing) -> Iterator[bool]:
    if not os.fspath(path) or "://" in os.fsdecode(path):
        raise ValueError(f"hfpatch.once needs a path on a mounted filesystem, not {path!r}.")
    target = os.path.abspath(os.path.expanduser(os.fsdecode(path)))
    if target in _inside.get():
        raise RuntimeError(f"hfpatch.once({target!r}) is nested in itself, so it would wait for ever.")
    marker = _filenames.once_marker(target)
    lease = Lease(target, timing)
    claim = Claim(lease, lambda: _exists(marker), UNTIL_FREE, result=marker)
    if claim.wait() is Outcome.DONE:
        yield False
        return
    if claim.error is not None:
        lease.release()
        problem = f"hfpatch.once cannot keep its lease in this folder: {claim.error.strerror}"
        raise OSError(claim.error.errno, problem, os.path.dirname(target))

    outer = _inside.get()
    try:
        _inside.set((*outer, target))
        lease.start_pulse()
        yield True
        if lease.held():
            with open(lease.scratch, "w") as file:
                json.dump({"version": FORMAT}, file)
            files.publish_file(lease.scratch, marker)
            return
        lease.release()
        log.warning(
            "this process was taken for dead while it prepared %s, so another may have run the block too.",
            target,
        )
        if claim.wait() is not Outcome.DONE:  # Our successor may have left `path` half rewritten.
            raise RuntimeError(
                f"This process was silent for HFPATCH_LEASE_SECONDS while it prepared {target}, and the "
                "process that took over did not finish. Run the job again."
            )
    finally:
        _inside.set(outer)
        files.remove(lease.scratch)
        lease.release()


def _exists(path: str) -> bool:
    """Unlike `os.path.exists`, this does not take an error for "no", which would run the block again."""
    try:
        return os.stat(path) is not None
    except OSError as error:
        if error.errno in files.MISSING:
            return False
        raise
