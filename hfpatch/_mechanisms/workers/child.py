"""What runs inside a worker."""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Callable, Sequence

from hfpatch._mechanisms.host import libc
from hfpatch._mechanisms.workers.codec import Codec
from hfpatch._mechanisms.workers.failures import Failure
from hfpatch._mechanisms.workers.task_pickle import SharedPickle, Unpickled

# The kinds of message that a worker sends, each with one value.
READY, ITEM, DONE, FAILED, SCRATCH, PROGRESS, FINISHING = range(7)

# A real-time signal, because jobs commonly give SIGUSR1 and SIGUSR2 meanings of their own.
STACK_SIGNAL = signal.SIGRTMAX - 2 if hasattr(signal, "SIGRTMAX") else None

_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class WorkerConfig:
    """What every worker of a job is started with."""

    codec: Codec
    packed: Sequence[tuple[SharedPickle, bytes]] | None  # a forked worker inherits all the tasks
    streams: bool  # tasks are generators
    initializer: Callable[..., Any] | None
    initargs: Sequence[Any]
    stacks: Any  # a pipe for stack dumps, or None
    environ: Any  # the `os.environ` of a forked worker


@dataclass
class _Link:
    connection: Any
    codec: Codec
    pid: int
    lock: threading.Lock
    last_progress: float = 0.0


_link: _Link | None = None  # Never dropped: the parent takes the pipe's closing for our exit.


def serve(
    connection: Any, config: WorkerConfig, parent: int | None, unpickled: Unpickled | None = None
) -> None:
    """Run the tasks that the parent sends, until it sends None."""
    global _link
    detach(parent)
    if config.environ is not None:
        os.environ = config.environ  # noqa: B003
    if config.stacks is not None and STACK_SIGNAL is not None:
        faulthandler.register(STACK_SIGNAL, config.stacks.fileno(), all_threads=True)
    _link = _Link(connection, config.codec, os.getpid(), threading.Lock())
    initializer = config.initializer
    with suppress(EOFError, ConnectionError):  # The parent has gone.
        _send(READY)
        while (order := connection.recv()) is not None:
            try:
                if initializer is not None:
                    initializer(*config.initargs)
                    initializer = None
                shared, own = order if config.packed is None else config.packed[order]
                task = (unpickled or Unpickled(shared, config.codec)).finish(own)
                result = task.function(*task.args, **task.kwargs)
                if config.streams:
                    for item in result:
                        _send(ITEM, item)
                _send(DONE, None if config.streams else result)
            except Exception as error:
                _send(FAILED, Failure.of(error, config.codec))
            unpickled = task = result = item = None  # type: ignore[assignment]  # Runs their finalizers.


def detach(parent: int | None) -> None:
    """Drop the job's signal handlers and, given the parent's pid, arrange to end when it does."""
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    # Ctrl-C is the parent's to act on. Unlike SIG_IGN, a handler is not passed on to our commands.
    signal.signal(signal.SIGINT, lambda *_: None)
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM, signal.SIGINT])
    if parent is None:
        return
    # The kernel's signal needs no GIL, but only follows a direct parent, and only from now on.
    if not (libc.call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL) == 0 and os.getppid() == parent):
        threading.Thread(target=_follow, args=(parent,), name="hfpatch-orphan", daemon=True).start()


def in_worker() -> bool:
    return _link is not None and _link.pid == os.getpid()


def report_scratch(prefix: str) -> None:
    """If this task does not finish, have the parent delete the files and empty folders at `prefix`*."""
    if in_worker():
        _send(SCRATCH, prefix)


def report_progress() -> None:
    """Show that a task which yields nothing is not stuck."""
    if _link is not None and time.monotonic() - _link.last_progress > 0.1 and in_worker():
        _link.last_progress = time.monotonic()
        _send(PROGRESS)


def report_finishing() -> None:
    """From here the task only waits for its result to reach the disk. More workers would not help."""
    if in_worker():
        _send(FINISHING)


def _send(kind: int, value: Any = None) -> None:
    assert _link is not None
    data = _link.codec.dumps((kind, value))
    if kind in (DONE, FAILED):  # The parent may end us at once, and what was printed must not be lost.
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
    with _link.lock:
        _link.connection.send_bytes(data)


def _follow(parent: int) -> None:
    """Exit once the parent has. A fork server's workers are not its children, so they use its pipe."""
    direct = os.getppid() == parent
    handles = [
        sys.modules[name].parent_process()
        for name in ("multiprocess", "multiprocessing")
        if name in sys.modules
    ]
    pipes = [handle for handle in handles if handle is not None and handle.pid == parent]
    while os.getppid() == parent if direct else all(pipe.is_alive() for pipe in pipes):
        time.sleep(0.25)
    os._exit(1)
