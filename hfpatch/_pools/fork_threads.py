"""fork-threads: a worker does not hang at 0% because its parent has run OpenMP code.

GNU's OpenMP, which torch and scikit-learn bring, keeps a team of threads for each thread that has used
it. A fork has the team without its threads, and waits for them for ever. So the team is let go before
`datasets` forks. It comes back, at the same size, with the next parallel region on either side.
See https://github.com/huggingface/trl/issues/1964
"""

from __future__ import annotations

import functools
import os
import re
import sys
import traceback
from contextlib import suppress
from typing import Any

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._paths import Path

_SOFT = 1  # omp_pause_soft, which keeps the settings
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, among the flags in /proc/PID/stat


@functools.lru_cache(maxsize=1)
def _pauses(modules: int) -> list[Any]:
    """The pause function of each loaded libgomp.

    Each wheel has its own, so the list is made again when the count of `modules` changes.
    """
    import ctypes

    found = []
    for path in set(re.findall(rb"/.*/libgomp[^/\n]*", Path("/proc/self/maps").read_bytes())):
        with suppress(OSError, AttributeError):  # before GCC 9
            found.append(ctypes.CDLL(os.fsdecode(path), os.RTLD_NOLOAD).omp_pause_resource_all)
    return found


def _is_a_fork() -> bool:
    """A fork may have inherited a team without its threads, and letting that go would wait for ever."""
    flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


def before_fork(call: Call) -> object:
    """A process flushes its streams just before it forks."""
    callers = (frame.f_globals.get("__package__") for frame, _ in traceback.walk_stack(sys._getframe()))
    if any(str(package).partition(".")[0] == "datasets" for package in callers):
        with suppress(OSError):  # There is no /proc.
            if not _is_a_fork():
                for pause in _pauses(len(sys.modules)):
                    _decisions.fired("fork-threads", "it let OpenMP's threads go before a fork")
                    pause(_SOFT)
    return call()
