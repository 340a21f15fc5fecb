"""A sign of life that needs no GIL, for when native code keeps the heartbeat's thread from running.

A shell loop touches one file for as long as the holder is neither stopped nor dead. The loop is no
child of the job, so a job that waits for all its children does not wait for it.
"""

from __future__ import annotations

import os
import signal
import subprocess
import weakref
from contextlib import suppress

from hfpatch._host import mounts
from hfpatch._sharing.leases import files

# Its arguments are the holder's folder in /proc, the file and the interval. The folder is empty once
# the holder has gone, even if its pid is reused. R, S and D stand for running, sleeping and in the kernel.
_LOOP = """
cd "$1" && touch "$2" || exit
while sleep "$3" && [ -e status ]; do
    if grep -q '^State:.[RSD]' status; then touch -c "$2"; fi
done &
"""


class Pulse:
    """The shell loop. It ends at `stop`, or when this object or its process does."""

    def __init__(self, path: str, interval: float) -> None:
        """Raises OSError if no shell can be started."""
        shell = subprocess.Popen(
            ["/bin/sh", "-c", _LOOP, "hfpatch", os.path.realpath("/proc/self"), path, f"{interval:f}"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        shell.wait()
        self.stop = weakref.finalize(self, _stop, shell, path, os.getpid())


def _stop(shell: subprocess.Popen[bytes], path: str, holder: int) -> None:
    if os.getpid() != holder or shell.stdout is None:  # A fork has a copy, but the pulse is its parent's.
        return
    with suppress(OSError), shell.stdout as pipe:
        os.set_blocking(pipe.fileno(), False)
        if pipe.read() is None:  # The loop still has the pipe open, so that group's id is still its own.
            os.killpg(shell.pid, signal.SIGKILL)
    files.remove(path)


def sign(path: str) -> tuple[int, int] | None:
    """A value that changes while the pulse at `path` beats. The pulse of hfpatch 0.2.0 is a folder."""
    mounts.refresh(path)
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns
