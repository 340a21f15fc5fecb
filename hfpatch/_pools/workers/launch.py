"""Starts workers: from the job's own process, or from a fork server.

Under spawn, a worker whose shard was quicker than its own start-up takes another shard, as on stock, so the
globals of its modules carry over. A worker that is spawned late gets the environment and the working
directory that the job has by then.
"""

from __future__ import annotations

import copy
import functools
import gc
import os
import signal
import sys
import threading
import time
import weakref
from contextlib import contextmanager, suppress
from typing import Any, Callable, Iterator, Sequence

from hfpatch._host import libc, processes
from hfpatch._pools.workers import child, signals, task_pickle
from hfpatch._pools.workers.protocols import Context, Process

_ANSWER_SECONDS = 60
_DESCRIPTORS_PER_WORKER = 3

_forking = threading.RLock()  # Newer `filelock` fails a fork that begins while another thread is in one.


def worker_slot(context: Context) -> object:
    """An unstarted process with the name and number of a stock pool's next worker.

    Jobs pick devices by these.
    """
    process = context.Process(daemon=True)
    process.name = process.name.replace("Process", "PoolWorker")
    return process


@contextmanager
def pipe(context: Context) -> Iterator[tuple[Any, Any]]:
    """Our end, and the end for a new process. Only ours stays open, and only if the block succeeds."""
    ours, theirs = context.Pipe()
    with theirs:
        try:
            yield ours, theirs
        except BaseException:
            ours.close()
            raise


def start(context: Context, slot: Any, target: Callable[..., None], *args: object) -> Any:
    """Run ``target(*args)`` in a new process."""
    process = copy.copy(slot)  # A new one would use up a number.
    process._target = target
    process._args = args
    process._parent_pid = os.getpid()
    if context.get_start_method() != "fork":
        process.start()
    else:
        mask = signals.blocked()
        signals.block_only(mask | {signal.SIGINT, signals.UNWIND})  # until the fork has its handlers
        try:
            with _forking:
                process.start()
        finally:
            signals.block_only(mask)
    return process


def spare_a_descriptor(context: Context, process: Any, workers: int) -> None:
    """With its connection, a worker costs one descriptor more than on stock. Where so many `workers` would
    run short, give up its sentinel, which only the job's own code could want.
    """
    if context.get_start_method() == "forkserver" or os.name != "posix":
        return
    if 2 * _DESCRIPTORS_PER_WORKER * workers < os.sysconf("SC_OPEN_MAX"):
        return
    popen = process._popen
    finalizer = popen.finalizer
    finalizer._args = tuple(descriptor for descriptor in finalizer._args if descriptor != popen.sentinel)
    os.close(popen.sentinel)
    popen.sentinel = -1
    popen.wait = functools.partial(_wait, weakref.proxy(popen))  # A cycle would keep its other pipe open.


def _wait(popen: Any, timeout: float | None = None) -> object:
    began = time.monotonic()
    while popen.poll() is None and (timeout is None or time.monotonic() - began < timeout):
        time.sleep(0.01)
    return popen.returncode


def has_ended(process: Process) -> bool:
    # There is no exit code to collect if the job ignores SIGCHLD, or reaps all its children itself.
    return process.exitcode is not None or not processes.exists(process.pid)


class ForkServer:
    """A copy of the job as it was when stock would have forked all its workers. It forks the late ones.

    Where that is safe it first unpickles what the tasks have in common. Every task still gets an untouched
    copy of the function, for the price of a fork.
    """

    def __init__(
        self, context: Context, slots: Sequence[object], config: child.WorkerConfig, parent: int | None
    ) -> None:
        self._context = context
        with pipe(context) as (self.connection, theirs):
            self.process = start(context, slots[0], _serve, theirs, context, slots, config, parent)
        self.usable: bool | None = None  # None until it is ready

    def check(self) -> None:
        if self.usable is None and self.connection.poll():
            try:
                self.usable = self.connection.recv()
            except (EOFError, OSError):
                self.usable = False
            if not self.usable:
                self.close()

    def fork(self, slot: int) -> tuple[_Fork, object] | None:
        """Return a new worker and its connection, or None if the fork server can no longer fork."""
        from multiprocessing.reduction import send_handle

        with pipe(self._context) as (ours, theirs):
            pid = self.ask(("fork", slot), lambda: send_handle(self.connection, theirs.fileno(), 0))
        if pid is None:
            ours.close()
            return None
        return _Fork(pid, self), ours

    def ask(self, question: object, then: Callable[[], None] = lambda: None) -> Any:
        if not self.usable:
            return None
        self.usable = False  # Stays so if this is interrupted, which would leave an answer unread.
        with suppress(EOFError, OSError):
            self.connection.send(question)
            then()
            if self._has_answered():
                answer = self.connection.recv()
                self.usable = True
                return answer
        return None

    def _has_answered(self) -> bool:
        """Wait for the fork server's answer.

        Time for which it or this process was suspended does not count.
        """
        seconds = 0
        while seconds < _ANSWER_SECONDS:
            if self.connection.poll(1):
                return True
            if not processes.is_suspended(self.process.pid):
                seconds += 1
        return False

    def close(self) -> None:
        self.usable = False
        self.process.kill()
        deadline = time.monotonic() + _ANSWER_SECONDS
        while not has_ended(self.process) and time.monotonic() < deadline:
            time.sleep(0.001)
        self.connection.close()


class _Fork:
    """A worker of the fork server, with as much of `Process` as the supervisor uses."""

    def __init__(self, pid: int, fork_server: ForkServer) -> None:
        self.pid = pid
        self._fork_server = fork_server
        self._exit_code: int | None = None

    @property
    def exitcode(self) -> int | None:
        if self._exit_code is None:
            self._exit_code = self._fork_server.ask(("exitcode", self.pid))
        if self._exit_code is None and not self._fork_server.usable:
            self._fork_server.close()  # Its workers die with it.
            self._exit_code = -signal.SIGKILL
        return self._exit_code

    def terminate(self) -> None:
        self._signal(signal.SIGTERM)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        if self._exit_code is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


def _serve(
    connection: Any, context: Context, slots: Sequence[object], config: child.WorkerConfig, parent: int | None
) -> None:
    from multiprocessing.reduction import recv_handle

    signals.block_only(config.blocked | signals.handled())  # A stock job runs its handlers in workers alone.
    signals.end_with(parent)
    assert config.packed is not None
    gc.freeze()  # Or a collection would copy every page that holds one of the job's objects.
    common = config.packed[0][0]
    unpickled = None
    if common.repeatable:
        with suppress(Exception):  # Each worker then meets the same error, and reports it.
            unpickled = task_pickle.Unpickled(common, config.codec)
    libc.call("malloc_trim", 0)  # Or each worker would tidy the heap for itself, copying its pages.
    connection.send(True)
    gc.freeze()
    sys.modules[type(context).__module__.partition(".")[0]].current_process().daemon = False
    workers: dict[int, Any] = {}
    with suppress(EOFError, OSError):
        while True:
            question, number = connection.recv()
            if question == "exitcode":
                exit_code = workers[number].exitcode
                if exit_code is not None:
                    workers.pop(number).close()
                connection.send(exit_code)
                continue
            pid = None  # If it stays so, the job forks this worker itself.
            with type(connection)(recv_handle(connection)) as theirs, suppress(OSError):
                # After a signal, only a fork of the job has what its handler did.
                if not signal.sigpending() - {signal.SIGCHLD}:
                    process = start(
                        context, slots[number], child.serve, theirs, config, os.getpid(), unpickled
                    )
                    spare_a_descriptor(context, process, len(slots))
                    pid = process.pid
                    workers[pid] = process
            connection.send(pid)


def _after_fork() -> None:
    global _forking
    _forking = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
