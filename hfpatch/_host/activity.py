"""Whether this process's tree is getting anything done, as opposed to waiting or polling."""

from __future__ import annotations

import os
import threading
import time

from hfpatch._host import processes
from hfpatch._host.textfiles import read
from hfpatch._paths import Path

# Polling stays below these. Any write counts, since polling does not write.
_CPU_FRACTION = 0.05
_READ_RATE = 64 * 1024  # bytes a second
_SERVICE_THREADS = ("pt_", "gloo", "NCCL")  # These threads only serve the waiting ranks.


class Activity:
    """Watches the work of the thread that makes this object."""

    def __init__(self) -> None:
        # The threads and children that exist already may do the work's arithmetic, but their I/O is their
        # own business, such as a tracker's that records metrics.
        self._older_children = processes.descendants(os.getpid())
        self._older = set(_threads(os.getpid())) - {str(threading.get_native_id())}
        self._last = self._counters()
        self._at = time.monotonic()

    def advanced(self, unknown: bool = True) -> bool:
        """Whether work was done since the last call. `unknown` is the answer where there is no /proc."""
        counters = self._counters()
        seconds = time.monotonic() - self._at
        cpu, bytes_read, written = (
            sum(
                max(0.0, now[kind] - self._last.get(thread, (0, 0, 0))[kind])
                for thread, now in counters.items()
            )
            for kind in range(3)
        )
        self._last = counters
        self._at = time.monotonic()
        moved = written > 0 or bytes_read > _READ_RATE * seconds or cpu > _CPU_FRACTION * seconds
        return moved if counters else unknown

    def _counters(self) -> dict[str, tuple[float, ...]]:
        ours = {
            str(thread.native_id) for thread in threading.enumerate() if thread.name.startswith("hfpatch")
        }
        counters: dict[str, tuple[float, ...]] = {}
        for pid in (os.getpid(), *processes.descendants(os.getpid())):
            for thread in set(_threads(pid)) - ours:
                folder = Path(f"/proc/{pid}/task/{thread}")
                if not read(folder / "comm").startswith(_SERVICE_THREADS):
                    is_older = thread in self._older or pid in self._older_children
                    io = (0.0, 0.0) if is_older else _bytes_read_and_written(folder)
                    counters[thread] = (processes.cpu_seconds(pid, thread), *io)
        return counters


def _bytes_read_and_written(thread_folder: Path) -> tuple[float, float]:
    words = read(thread_folder / "io").split()  # "rchar: N wchar: N ..."
    return (float(words[1]), float(words[3])) if len(words) >= 4 else (0.0, 0.0)


def _threads(pid: int) -> list[str]:
    try:
        return os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
