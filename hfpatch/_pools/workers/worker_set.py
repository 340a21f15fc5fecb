"""The worker processes of one batch: starting them, hearing from them, and making sure they end."""

from __future__ import annotations

import glob
import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Sequence

from hfpatch._host.backoff import Backoff
from hfpatch._log import log, warn_once
from hfpatch._pools.workers import child, launch, signals
from hfpatch._pools.workers.protocols import Context, Process

_JOIN_SECONDS = 10.0  # for a worker to leave by itself, running its finalizers
_UNWIND_SECONDS = 5.0  # for a busy one to run its `finally` blocks
_SIGNAL_SECONDS = 1.0  # for it to act on SIGTERM, and four times that on SIGKILL
_LINGER_SECONDS = 0.25  # for idle threads that a task has left, such as an executor's, to end
_CHECK_SECONDS = 0.5


@dataclass(eq=False)
class Worker:
    process: Process
    connection: Any
    slot: int
    task: int | None = None
    since: float = field(default_factory=lambda: time.monotonic())  # its start, or its last task's
    startup: float | None = None  # how long it took to be ready
    scratch: list[str] = field(default_factory=list)
    pieces: list[bytes] = field(default_factory=list)  # of a message that is still coming
    finishing: bool = False
    lingering: bool = False  # it has been told to leave, but threads or finalizers keep it alive
    hung_up: bool = False
    deadline: float | None = None  # set once it has been told to leave
    interrupted: bool = False
    signals_sent: int = 0

    def linger(self) -> None:
        self.lingering = True
        self.deadline = None
        self.since = time.monotonic()


class WorkerSet:
    def __init__(
        self, context: Context, slots: Sequence[object], config: child.WorkerConfig, tied: bool
    ) -> None:
        """With `tied`, the workers end when this process does, however it ends."""
        self.all: list[Worker] = []
        self.fork_server: launch.ForkServer | None = None
        self.config = config
        self._context = context
        self._slots = slots
        self._parent = os.getpid() if tied else None
        self._checked = time.monotonic()
        self._is_closing = False

    def active(self) -> list[Worker]:
        return [worker for worker in self.all if not worker.lingering]

    def start_fork_server(self) -> None:
        if self.fork_server is None:
            with suppress(OSError):
                self.fork_server = launch.ForkServer(self._context, self._slots, self.config, self._parent)

    def start(self, slot: int) -> Worker:
        started = (
            self.fork_server.fork(slot) if self.fork_server is not None and self.fork_server.usable else None
        )
        if started is None:
            with launch.pipe(self._context) as (ours, theirs):
                arguments = (theirs, self.config, self._parent)
                started = launch.start(self._context, self._slots[slot], child.serve, *arguments), ours
            launch.spare_a_descriptor(self._context, started[0], len(self._slots))
        self.all.append(Worker(*started, slot))
        return self.all[-1]

    def stop(self, worker: Worker) -> None:
        """Tell a worker that has no more to do to leave."""
        worker.task = None
        worker.deadline = time.monotonic() + _JOIN_SECONDS
        with suppress(OSError):
            worker.connection.send(None)

    def listen(self, timeout: float) -> list[Worker]:
        """Wait for workers that have something to say."""
        from multiprocessing.connection import wait

        if any(worker.hung_up for worker in self.all):
            timeout = min(timeout, 0.001)  # Its exit code is about to appear.
        talking = {worker.connection: worker for worker in self.all if not worker.hung_up}
        warming = (
            [self.fork_server.connection] if self.fork_server and self.fork_server.usable is None else []
        )
        ready = wait([*talking, *warming], timeout)
        if self.fork_server is not None:
            self.fork_server.check()
        return [talking[connection] for connection in ready if connection in talking]

    def receive(self, worker: Worker) -> tuple[int, object] | None:
        try:
            data = worker.connection.recv_bytes()
        except (EOFError, OSError):
            worker.hung_up = True
            worker.deadline = worker.deadline or time.monotonic() + _SIGNAL_SECONDS
            return None
        worker.pieces.append(data[1:])
        if data[:1] != child.LAST:
            return None
        data = b"".join(worker.pieces)
        worker.pieces = []
        kind, value = self.config.codec.loads(data)
        if kind == child.SCRATCH:
            worker.scratch.append(value)
        elif kind == child.FINISHING:
            worker.finishing = True
        elif kind == child.LINGERING:
            worker.linger()
        elif kind == child.DONE:
            worker.scratch.clear()
        return kind, value

    def reap(self) -> list[Worker]:
        """Return the workers that have ended, and hurry along those that should have."""
        now = time.monotonic()
        # A closed pipe is the usual sign, but a worker's own children can hold it open.
        check_all = now - self._checked > _CHECK_SECONDS
        if check_all:
            self._checked = now
        ended = []
        for worker in self.all:
            if (check_all or worker.hung_up) and launch.has_ended(worker.process):
                if worker.hung_up or not worker.connection.poll():  # Hear its last words first.
                    ended.append(worker)
            elif worker.deadline is not None and now > worker.deadline:
                if not self._is_closing and not worker.hung_up:
                    worker.linger()  # A finalizer is slow, and `join` waits for it.
                elif not self._escalate(worker):
                    ended.append(worker)
        for worker in ended:
            self.all.remove(worker)
            worker.connection.close()
            for path in (path for prefix in worker.scratch for path in glob.glob(glob.escape(prefix) + "*")):
                with suppress(OSError):
                    if os.path.isdir(path):
                        os.rmdir(path)
                    else:
                        os.remove(path)
        return ended

    def join(self, seconds: float) -> None:
        """Wait for the workers to leave by themselves, as a stock pool's `join` does, but not for ever."""
        backoff = Backoff()
        while self.all and backoff.waited() < seconds:
            self._drain()
            if backoff.report_due():
                log.warning(
                    "waiting for the function's threads and finalizers (%.0f s so far)", backoff.waited()
                )

    def shutdown(self) -> None:
        """Interrupt those that are busy. Whoever stays too long is terminated, and then killed."""
        self._is_closing = True
        try:
            for worker in self.all:
                if worker.task is not None:
                    self.stop(worker)
                    worker.deadline = time.monotonic() + _UNWIND_SECONDS
                    worker.interrupted = True
                    _signal(worker.process, signals.UNWIND)
            asked = time.monotonic()
            while self.all:
                # Python misses a signal that another thread takes, or that comes just before a call blocks.
                if again := time.monotonic() - asked > _CHECK_SECONDS:
                    asked = time.monotonic()
                for worker in self.all:
                    worker.deadline = worker.deadline or worker.since + _LINGER_SECONDS
                    if again and worker.interrupted:
                        _signal(worker.process, signals.UNWIND)
                self._drain()
        finally:
            for worker in self.all:  # a second Ctrl-C
                worker.process.kill()
            if self.fork_server is not None:
                self.fork_server.close()

    def _drain(self) -> None:
        for worker in self.listen(0.05):
            with suppress(Exception):  # Only the names of scratch files matter now.
                self.receive(worker)
        self.reap()

    def _escalate(self, worker: Worker) -> bool:
        """Send the next signal, or return False if there is none left to send."""
        if worker.signals_sent == 2:
            log.warning(
                "worker %d has outlasted SIGKILL, so it is stuck in the kernel. Leaving it.",
                worker.process.pid,
            )
            return False
        if worker.task is None and not worker.interrupted:
            warn_once("a worker finished its work but did not exit. Ending it.")
        if worker.signals_sent:
            worker.process.kill()
        else:
            worker.process.terminate()
        worker.signals_sent += 1
        worker.deadline = time.monotonic() + _SIGNAL_SECONDS * worker.signals_sent**2
        return True


def _signal(process: Process, number: int) -> None:
    if process.exitcode is None:
        with suppress(OSError):
            os.kill(process.pid, number)
