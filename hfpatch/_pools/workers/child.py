"""What runs inside a worker."""

from __future__ import annotations

import os
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Callable, Sequence

from hfpatch._log import relay_warnings
from hfpatch._pools.workers import signals
from hfpatch._pools.workers.codec import Codec
from hfpatch._pools.workers.failures import Failure
from hfpatch._pools.workers.task_pickle import SharedPickle, Unpickled

# The kinds of message that a worker sends, each with one value.
READY, ITEM, DONE, FAILED, SCRATCH, PROGRESS, FINISHING, LINGERING, ASKING, WARNING = range(10)

READ = "read"  # the parent's answer to ASKING
_READ_SECONDS = 10.0

# A message travels in pieces that the kernel writes whole, so the parent never blocks on half of one.
LAST, _MORE = b"\0", b"\1"
_PIECE_BYTES = 16_000


@dataclass(frozen=True)
class WorkerConfig:
    """What every worker of a batch is started with."""

    codec: Codec
    packed: Sequence[tuple[SharedPickle, bytes]] | None  # a forked worker inherits all the tasks
    streams: bool  # tasks are generators
    initializer: Callable[..., Any] | None
    initargs: Sequence[Any]
    stacks: Any  # a pipe for stack dumps, or None
    environ: Any  # the `os.environ` of a forked worker
    blocked: set[int]  # the signals that the job itself blocks


@dataclass
class _Link:
    connection: Any
    codec: Codec
    lock: threading.Lock
    last_progress: float = 0.0


_link: _Link | None = None  # Kept to the end: the parent takes the pipe's closing for our exit.


def serve(
    connection: Any, config: WorkerConfig, parent: int | None, unpickled: Unpickled | None = None
) -> None:
    """Run the tasks that the parent sends, until it sends None."""
    global _link
    signals.end_with(parent)
    if config.environ is not None:
        os.environ = config.environ  # noqa: B003
    _link = _Link(connection, config.codec, threading.Lock())
    relay_warnings(_report_warning)
    initializer = config.initializer
    with suppress(EOFError, ConnectionError), signals.in_worker(config.blocked, config.stacks):
        _send(READY)
        while (order := connection.recv()) is not None:
            if order == READ:
                continue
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
        others = set(threading.enumerate()) - {threading.current_thread()}
        if any(not thread.daemon or thread.name == "QueueFeederThread" for thread in others):
            _send(LINGERING)  # Python waits for these before it exits.


def in_worker() -> bool:
    return _link is not None


def report_scratch(prefix: str) -> None:
    """If this task does not finish, have the parent delete the files and empty folders at `prefix`*."""
    _send(SCRATCH, prefix)


def report_progress() -> None:
    """Show that a task which yields nothing is not stuck."""
    if _link is not None and time.monotonic() - _link.last_progress > 0.1:
        _link.last_progress = time.monotonic()
        _send(PROGRESS)


def report_finishing() -> None:
    """From here the task only waits for its result to reach the disk. More workers would not help."""
    _send(FINISHING)


def _report_warning(warning: tuple[str, str | None]) -> None:
    with suppress(ConnectionError):
        _send(WARNING, warning)


def wait_until_read() -> None:
    """Give the parent time to unpickle all that was sent, which may open files by their names."""
    if _link is not None:
        _send(ASKING)
        _link.connection.poll(_READ_SECONDS)


def _send(kind: int, value: object = None) -> None:
    if _link is None:
        return
    data = memoryview(_link.codec.dumps((kind, value)))
    # The parent may end us at once, and what was printed must not be lost.
    if kind in (DONE, FAILED, LINGERING):
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
    with _link.lock:
        for end in range(_PIECE_BYTES, len(data) + _PIECE_BYTES, _PIECE_BYTES):
            _link.connection.send_bytes(
                (LAST if end >= len(data) else _MORE) + data[end - _PIECE_BYTES : end]
            )


def _after_fork() -> None:
    """A worker's own child is no worker, and must not keep the pipe open once the worker has died."""
    global _link
    if _link is not None:
        _link.connection.close()
        _link = None
        relay_warnings(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
