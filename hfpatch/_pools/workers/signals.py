"""The signals of a worker. It keeps the job's handlers, as a stock worker does, and gains three of ours."""

from __future__ import annotations

import _thread
import faulthandler
import os
import signal
import sys
import threading
import time
from contextlib import contextmanager, suppress
from typing import Any, Iterable, Iterator

from hfpatch._host import libc

# Real-time signals, because jobs commonly give SIGUSR1 and SIGUSR2 meanings of their own.
# The first asks for the stacks under the GIL, and the second for them without it.
STACKS: tuple[int, ...] = (signal.SIGRTMAX - 4, signal.SIGRTMAX - 2) if hasattr(signal, "SIGRTMAX") else ()
UNWIND = signal.SIGRTMAX - 3 if hasattr(signal, "SIGRTMAX") else signal.SIGINT

_PR_SET_PDEATHSIG = 1


def blocked() -> set[int]:
    return set(signal.pthread_sigmask(signal.SIG_BLOCK, [])) if hasattr(signal, "pthread_sigmask") else set()


def block_only(numbers: Iterable[int]) -> None:
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_SETMASK, numbers)


def handled() -> set[int]:
    """The signals for which this process would run Python code."""
    return {number for number in signal.valid_signals() if callable(signal.getsignal(number))}


@contextmanager
def in_worker(mask: set[int], stacks: Any) -> Iterator[None]:
    """UNWIND and Ctrl-C raise one KeyboardInterrupt, so that `finally` blocks run, and end the worker."""
    interrupted: list[bool] = []

    def unwind(*_: object) -> None:
        if not interrupted:  # After Ctrl-C the parent asks too, which must not cut a `finally` short.
            interrupted.append(True)
            raise KeyboardInterrupt

    signal.set_wakeup_fd(-1)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, unwind)
    signal.signal(UNWIND, unwind)
    if stacks is not None and STACKS:
        _listen_for_stack_requests(stacks.fileno())
        mask = {*mask, *STACKS}
    try:
        block_only(mask)
        yield
        interrupted.append(True)  # It is leaving anyway.
    except KeyboardInterrupt:
        if not interrupted:
            raise
        sys.exit(128 + signal.SIGINT)


def _listen_for_stack_requests(descriptor: int) -> None:
    """An idle thread takes the signals, since in the task's thread they would fail a system call."""
    under_gil = STACKS[0]
    without_gil = STACKS[1]
    os.set_blocking(descriptor, False)  # Nobody reads an answer that comes late.
    faulthandler.register(without_gil, descriptor, all_threads=True)
    # A thread that is older than ours, such as OpenBLAS's, may get the signal. With no handler it would kill.
    signal.signal(under_gil, lambda *_: faulthandler.dump_traceback(descriptor, all_threads=True))
    block_only(signal.valid_signals() - {without_gil})
    with suppress(RuntimeError):
        _thread.start_new_thread(answer_with_stacks, (descriptor, under_gil))


def answer_with_stacks(descriptor: int, number: int) -> None:
    while signal.sigwait([number]):
        faulthandler.dump_traceback(descriptor, all_threads=True)


def end_with(parent: int | None) -> None:
    """Given the parent's pid, arrange to end when it does."""
    # The kernel's signal needs no GIL, but only follows a direct parent, and only from now on.
    if parent and not (libc.call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL) == 0 and os.getppid() == parent):
        with suppress(RuntimeError):
            threading.Thread(target=_follow, args=(parent,), name="hfpatch-orphan", daemon=True).start()


def _follow(parent: int) -> None:
    """Exit once the parent has. A fork server's workers are not its children, so they use its pipe."""
    if STACKS:
        block_only(signal.valid_signals())
    direct = os.getppid() == parent
    packages = (sys.modules[name] for name in ("multiprocess", "multiprocessing") if name in sys.modules)
    handles = [package.parent_process() for package in packages]
    pipes = [handle for handle in handles if handle is not None and handle.pid == parent]
    while os.getppid() == parent if direct else all(pipe.is_alive() for pipe in pipes):
        time.sleep(0.25)
    os._exit(1)
