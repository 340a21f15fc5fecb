"""Starts workers: from the job's own process, or from a template that has unpickled the function."""

from __future__ import annotations

import gc
import os
import signal
import sys
import threading
from contextlib import suppress
from typing import Any, Callable

from hfpatch._mechanisms.host import libc
from hfpatch._mechanisms.workers import child, task_pickle

_ANSWER_SECONDS = 60.0

_forking = threading.RLock()  # Newer `filelock` fails a fork that begins while another thread is in one.


def start(context: Any, target: Callable[..., None], *args: Any) -> tuple[Any, Any]:
    """Run ``target(connection, *args)`` in a new process. Return it and the connection's other end."""
    ours, theirs = context.Pipe()
    with theirs:
        try:
            return _start(_process(context, target, theirs, *args), context), ours
        except BaseException:
            ours.close()
            raise


def _process(context: Any, target: Callable[..., None], *args: Any) -> Any:
    process = context.Process(target=target, args=args, daemon=True)
    process.name = process.name.replace("Process", "PoolWorker")  # as a stock pool names them
    return process


def _start(process: Any, context: Any) -> Any:
    if context.get_start_method() != "fork":
        process.start()
        return process
    # A fork has the job's handlers until `child.detach`, so it must not get these signals before then.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGINT])
    try:
        with _forking:
            process.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return process


class Template:
    """A process that unpickles what the tasks have in common, then forks a worker for each.

    Every task still gets an untouched copy of the function, for the price of a fork.
    """

    def __init__(self, context: Any, config: child.WorkerConfig, parent: int | None) -> None:
        self._context = context
        self.process, self.connection = start(context, _serve, context, config, parent)
        self.usable: bool | None = None  # None until it has unpickled

    def check(self) -> None:
        if self.usable is None and self.connection.poll():
            try:
                self.usable = self.connection.recv()
            except (EOFError, OSError):
                self.usable = False
            if not self.usable:
                self.close()

    def fork(self) -> tuple[_Fork, Any] | None:
        """Return a new worker and its connection, or None if the template can no longer fork."""
        from multiprocessing.reduction import send_handle

        ours, theirs = self._context.Pipe()
        with theirs:
            # A number from the job's own sequence, since functions pick devices by it.
            model = _process(self._context, child.serve)
            pid = self.ask(
                (model.name, model._identity), lambda: send_handle(self.connection, theirs.fileno(), 0)
            )
        if pid is None:
            ours.close()
            return None
        return _Fork(pid, self), ours

    def ask(self, question: Any, then: Callable[[], None] = lambda: None) -> Any:
        if not self.usable:
            return None
        self.usable = False  # Stays so if this is interrupted, which would leave an answer unread.
        with suppress(EOFError, OSError):
            self.connection.send(question)
            then()
            if self.connection.poll(_ANSWER_SECONDS):
                answer = self.connection.recv()
                self.usable = True
                return answer
        return None

    def close(self) -> None:
        self.usable = False
        self.process.kill()
        self.process.join(_ANSWER_SECONDS)
        self.connection.close()


class _Fork:
    """A worker of the template, with as much of `Process` as the supervisor uses."""

    def __init__(self, pid: int, template: Template) -> None:
        self.pid = pid
        self._template = template
        self._exit_code: int | None = None

    @property
    def exitcode(self) -> int | None:
        if self._exit_code is None:
            self._exit_code = self._template.ask(self.pid)
        if self._exit_code is None and not self._template.usable:
            self._template.close()  # Its workers die with it.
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


def _serve(connection: Any, context: Any, config: child.WorkerConfig, parent: int | None) -> None:
    from multiprocessing.reduction import recv_handle

    child.detach(parent)
    assert config.packed is not None
    gc.freeze()  # Or a collection would copy every page that holds one of the job's objects.
    try:
        unpickled = task_pickle.open_for_forks(config.packed[0][0], config.codec)
    except Exception:  # An ordinary worker meets the same error and reports it.
        unpickled = None
    libc.call("malloc_trim", 0)  # Or each worker would tidy the heap for itself, copying its pages.
    connection.send(unpickled is not None)
    gc.freeze()
    sys.modules[type(context).__module__.partition(".")[0]].current_process().daemon = False
    workers: dict[int, Any] = {}
    with suppress(EOFError, OSError):
        while True:
            question = connection.recv()
            if isinstance(question, int):
                exit_code = workers[question].exitcode
                if exit_code is not None:
                    workers.pop(question).close()
                connection.send(exit_code)
                continue
            with type(connection)(recv_handle(connection)) as theirs:
                process = _process(context, child.serve, theirs, config, os.getpid(), unpickled)
                process.name, process._identity = question
                try:
                    _start(process, context)
                    workers[process.pid] = process
                except OSError:  # The pid stays None, and the job forks this worker itself.
                    pass
            connection.send(process.pid)


def _after_fork() -> None:
    global _forking
    _forking = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
