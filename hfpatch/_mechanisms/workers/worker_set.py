"""The worker processes of one job: starting them, hearing from them, and making sure they end."""

from __future__ import annotations

import glob
import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from hfpatch._log import log
from hfpatch._mechanisms.host import processes
from hfpatch._mechanisms.workers import child, launch

_JOIN_SECONDS = 10.0  # for a worker to leave by itself, running its finalizers
_SIGNAL_SECONDS = 1.0  # for it to act on SIGTERM, and then on SIGKILL
_CHECK_SECONDS = 0.5


@dataclass(eq=False)
class Worker:
    process: Any
    connection: Any
    task: int | None = None
    since: float = field(default_factory=time.monotonic)  # when it was started, then when sent a task
    startup: float | None = None  # how long it took to be ready
    scratch: list[str] = field(default_factory=list)
    finishing: bool = False
    hung_up: bool = False
    deadline: float | None = None  # set once it has been told to leave
    signals_sent: int = 0


def _has_ended(process: Any) -> bool:
    # There is no exit code to collect if the job ignores SIGCHLD, or reaps all its children itself.
    return process.exitcode is not None or not processes.exists(process.pid)


class WorkerSet:
    def __init__(self, context: Any, config: child.WorkerConfig, tied: bool) -> None:
        """With `tied`, the workers end when this process does, however it ends."""
        self.workers: list[Worker] = []
        self.template: launch.Template | None = None
        self.config = config
        self._context = context
        self._parent = os.getpid() if tied else None
        self._checked = time.monotonic()

    def start_template(self) -> None:
        self.template = launch.Template(self._context, self.config, self._parent)

    def start(self) -> Worker:
        started = self.template.fork() if self.template is not None and self.template.usable else None
        worker = Worker(*(started or launch.start(self._context, child.serve, self.config, self._parent)))
        self.workers.append(worker)
        return worker

    def stop(self, worker: Worker) -> None:
        if worker.deadline is None:
            worker.deadline = time.monotonic() + _JOIN_SECONDS
            with suppress(OSError):
                worker.connection.send(None)

    def listen(self, timeout: float) -> list[Worker]:
        """Wait for workers that have something to say."""
        from multiprocessing.connection import wait

        if any(worker.hung_up for worker in self.workers):
            timeout = min(timeout, 0.001)  # Its exit code is about to appear.
        talking = {worker.connection: worker for worker in self.workers if not worker.hung_up}
        warming = [self.template.connection] if self.template and self.template.usable is None else []
        ready = wait([*talking, *warming], timeout)
        if self.template is not None:
            self.template.check()
        return [talking[connection] for connection in ready if connection in talking]

    def receive(self, worker: Worker) -> tuple[int, Any] | None:
        try:
            data = worker.connection.recv_bytes()
        except (EOFError, OSError):
            worker.hung_up = True
            worker.deadline = worker.deadline or time.monotonic() + _SIGNAL_SECONDS
            return None
        kind, value = self.config.codec.loads(data)
        if kind == child.SCRATCH:
            worker.scratch.append(value)
        elif kind == child.FINISHING:
            worker.finishing = True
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
        for worker in self.workers:
            if (check_all or worker.hung_up) and _has_ended(worker.process):
                if worker.hung_up or not worker.connection.poll():  # Hear its last words first.
                    ended.append(worker)
            elif worker.deadline is not None and now > worker.deadline and not self._escalate(worker):
                ended.append(worker)
        for worker in ended:
            self.workers.remove(worker)
            worker.connection.close()
            for path in (path for prefix in worker.scratch for path in glob.glob(glob.escape(prefix) + "*")):
                with suppress(OSError):
                    (os.rmdir if os.path.isdir(path) else os.remove)(path)
        return ended

    def shutdown(self) -> None:
        """Close, join, terminate, then kill. Work in progress is not waited for."""
        try:
            for worker in self.workers:
                self.stop(worker)
                if worker.task is not None:
                    self._escalate(worker)
            while self.workers:
                for worker in self.listen(0.05):
                    with suppress(Exception):  # Only the names of scratch files matter now.
                        self.receive(worker)
                self.reap()
        finally:
            for worker in self.workers:  # a second Ctrl-C
                worker.process.kill()
            if self.template is not None:
                self.template.close()

    def _escalate(self, worker: Worker) -> bool:
        """Send the next signal, or return False if there is none left to send."""
        pid = worker.process.pid
        if worker.signals_sent == 2:
            log.warning("worker %d has outlasted SIGKILL, so it is stuck in the kernel. Leaving it.", pid)
            return False
        if worker.signals_sent == 0 and worker.task is None:
            log.warning("worker %d finished its work but did not exit. Ending it.", pid)
        (worker.process.kill if worker.signals_sent else worker.process.terminate)()
        worker.signals_sent += 1
        worker.deadline = time.monotonic() + _SIGNAL_SECONDS * worker.signals_sent**2
        return True
