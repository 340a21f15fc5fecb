"""Two clients of one filesystem. A rank on one has that client's host name, and its mount at `shared`."""

import ctypes
import logging
import os
import signal
import socket
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from hfpatch._commands.scenarios import harness

_NEW_MOUNTS_AND_NAME, _PRIVATE_TREE, _BIND = 0x20000 | 0x4000000, 0x40000 | 0x4000, 0x1000


@dataclass
class Clients:
    mounts: list  # of the same files, each with caches of its own
    lease: float  # seconds
    server: Path = None  # where the server keeps those files
    pause: object = None  # a context manager, inside which the server does not answer
    local: Path = field(default_factory=lambda: Path(tempfile.mkdtemp()))  # for counts and barriers

    def __post_init__(self):
        self.shared = self.local / "shared"
        self.shared.mkdir()

    def enter(self, rank, seconds=300):
        libc = ctypes.CDLL(None, use_errno=True)
        assert libc.unshare(_NEW_MOUNTS_AND_NAME) == 0
        assert libc.mount(None, b"/", None, _PRIVATE_TREE, None) == 0
        assert libc.mount(os.fsencode(self.mounts[rank % 2]), bytes(self.shared), None, _BIND, None) == 0
        socket.sethostname(f"client{rank % 2}")
        os.environ.update(HFPATCH_LEASE_SECONDS=str(self.lease))
        signal.alarm(seconds)

    def ranks(self, count, work):
        """Run ``work(rank)`` in forks that alternate between the clients."""
        return harness.ranks(count, lambda rank: self.enter(rank) or work(rank))

    def wait_for(self, name):
        assert harness.wait_until((self.local / name).exists, 200), name

    def tell(self, name):
        (self.local / name).touch()


def collect_warnings():
    """A list that fills with what hfpatch logs in this process."""
    said, handler = [], logging.Handler()
    handler.emit = lambda record: said.append(record.getMessage())
    logging.getLogger("hfpatch").addHandler(handler)
    return said
