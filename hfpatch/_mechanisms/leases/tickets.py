"""How a waiter learns whether loading the holder's result would equal computing it.

The waiter leaves an empty file whose name has a digest of its own state. Before anyone publishes,
they delete each ticket whose state is not the one that computing has left them in. A waiter whose
ticket is gone computes for itself. Nothing is left once the waiters are through.
"""

from __future__ import annotations

import glob
import os
from contextlib import contextmanager, suppress
from typing import Callable, Iterator

from hfpatch import _filenames
from hfpatch._mechanisms.host import mounts
from hfpatch._mechanisms.leases import files

PENDING = "pending"  # in place of a state that is still being hashed


@contextmanager
def ticket(target: str, token: str, state: Callable[[], str | None]) -> Iterator[Callable[[], bool]]:
    """Give a function that tells whether the ticket still stands."""
    path = _filenames.ticket(target, token, PENDING)  # First, since the holder may finish while we hash.
    folder = os.path.dirname(path)
    try:
        for tries_left in range(5, -1, -1):
            with suppress(FileExistsError):
                os.mkdir(folder)
                files.open_to_neighbours(folder)
            with suppress(*[FileNotFoundError] * bool(tries_left)):  # The last waiter took the folder along.
                os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o644))
                break
        digest = state()
        if digest is not None:
            pending, path = path, _filenames.ticket(target, token, digest)
            with suppress(FileNotFoundError):  # It has been revoked.
                os.rename(pending, path)
        yield lambda: digest is not None and _stands(path)
    finally:
        with suppress(OSError):
            os.unlink(path)
        with suppress(OSError):
            os.rmdir(folder)


def _stands(path: str) -> bool:
    mounts.revalidate(path)  # It is empty, so reading it would not reach the server.
    return files.read(path) is not None


def states(target: str) -> dict[str, str]:
    """The state of each ticket for `target`, by the ticket's path."""
    folder = _filenames.tickets(target)
    mounts.refresh(folder)
    try:
        return {os.path.join(folder, name): name.partition(".")[2] for name in os.listdir(folder)}
    except OSError as error:
        if error.errno in files.MISSING:
            return {}
        raise


def revoke(path: str) -> None:
    try:
        os.unlink(path)
    except FileNotFoundError:  # Its waiter has left, or has just put its state in the name.
        for renamed in glob.glob(glob.escape(path.rpartition(".")[0]) + ".*"):
            revoke(renamed)
    with suppress(OSError):
        os.rmdir(os.path.dirname(path))
