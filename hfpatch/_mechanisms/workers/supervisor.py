"""Runs one list of tasks: hands them to workers, relays the results, and fails fast."""

from __future__ import annotations

import collections
import enum
import importlib
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, Callable, Generator, Iterator, Sequence

from hfpatch._log import log
from hfpatch._mechanisms.host import cpus, memory
from hfpatch._mechanisms.host.backoff import Backoff
from hfpatch._mechanisms.workers import autoscaler, child, failures, stacks, task_pickle
from hfpatch._mechanisms.workers.codec import Codec
from hfpatch._mechanisms.workers.worker_set import Worker, WorkerSet


class Admission(enum.Enum):
    """The caller's answer for a task that a worker is free to run."""

    RUN = enum.auto()
    LATER = enum.auto()
    SKIP = enum.auto()


@dataclass(frozen=True)
class Policy:
    workers: int  # the most that may run at once
    machine: cpus.Cpus | None = None  # if given, start at this process's share and grow from there
    stall_seconds: float | None = None  # report stacks after this long without progress
    tied: bool = True  # workers end when this process does
    explains: bool = True  # a worker's death is reported with its cause


@dataclass(frozen=True)
class Batch:
    tasks: Sequence[task_pickle.Task]
    context: Any  # of `multiprocessing` or `multiprocess`
    policy: Policy
    streams: bool  # tasks are generators
    fresh: bool  # a stock pool would have a process for each task, so process state starts anew too
    initializer: Callable[..., Any] | None = None
    initargs: Sequence[Any] = ()
    environ: Any = None
    admit: Callable[[int], Admission] = lambda index: Admission.RUN

    def name(self, index: int) -> str:
        return self.tasks[index].name or f"shard {index}"


def run(batch: Batch) -> Generator[tuple[int, Any], None, None]:
    """Yield ``(task index, value)`` for each result, or each item of a stream, as it arrives."""
    with ExitStack() as cleanup:
        yield from _Supervisor(batch, cleanup).results()


class _Supervisor:
    def __init__(self, batch: Batch, cleanup: ExitStack) -> None:
        self._batch = batch
        self._cleanup = cleanup
        self._forks = batch.context.get_start_method() == "fork"
        self._queue = collections.deque(range(len(batch.tasks)))
        self._deferred: collections.deque[int] = collections.deque()
        self._backoff = Backoff()
        self._next_ask = 0.0
        self._ceiling = min(batch.policy.workers, len(batch.tasks))
        machine = batch.policy.machine
        self._autoscaler = autoscaler.Autoscaler(machine, self._ceiling) if machine else None
        self._pool: WorkerSet | None = None  # Made for the first task that this process has to run.
        self._last_progress = time.monotonic()
        self._stall_seconds = batch.policy.stall_seconds

    def results(self) -> Iterator[tuple[int, Any]]:
        self._dispatch()
        while self._queue or self._deferred or self._busy():
            results = self._listen()
            self._dispatch()  # First, so that the workers go on while the caller uses the results.
            yield from results

    def _busy(self) -> list[Worker]:
        return [worker for worker in self._pool.workers if worker.task is not None] if self._pool else []

    def _limit(self) -> int:
        return min(self._ceiling, self._autoscaler.limit) if self._autoscaler else self._ceiling

    def _dispatch(self) -> None:
        while self._has_place() and (index := self._next_task()) is not None:
            pool = self._pool or self._prepare()
            try:
                pool.start().task = index
            except OSError as error:  # Out of processes, descriptors or memory.
                if not pool.workers:
                    raise
                self._ceiling = len(pool.workers)
                self._queue.appendleft(index)
                log.warning("cannot start another worker (%s). Going on with %d.", error, self._ceiling)
            self._last_progress = time.monotonic()

    def _has_place(self) -> bool:
        if self._pool is None or not self._pool.workers:
            return True
        warming = self._pool.template is not None and self._pool.template.usable is None
        return len(self._pool.workers) + warming < self._limit()

    def _next_task(self) -> int | None:
        while self._queue or (self._deferred and time.monotonic() >= self._next_ask):
            again = not self._queue
            index = (self._deferred if again else self._queue).popleft()
            turn = self._batch.admit(index)
            if turn is Admission.RUN:
                self._backoff = Backoff()
                return index
            if turn is Admission.LATER:
                self._deferred.append(index)
                if again:  # One question per pause, however many tasks others are holding.
                    self._next_ask = time.monotonic() + self._backoff.delay()
        return None

    def _prepare(self) -> WorkerSet:
        batch = self._batch
        package = type(batch.context).__module__.partition(".")[0]
        codec = Codec(importlib.import_module(f"{package}.reduction").ForkingPickler, self._forks)
        self._cleanup.callback(codec.close)
        # In this thread, not a helper: pickling imports modules, and this one may hold their locks.
        self._packed = task_pickle.pack(batch.tasks, codec, fork_each=self._forks and batch.fresh)
        self._oom_kills = memory.oom_kills()
        self._stacks, writer = map(self._cleanup.enter_context, batch.context.Pipe(duplex=False))
        inherited = self._packed if self._forks else None
        environ = batch.environ if self._forks else None
        config = child.WorkerConfig(
            codec, inherited, batch.streams, batch.initializer, batch.initargs or (), writer, environ
        )
        self._pool = WorkerSet(batch.context, config, batch.policy.tied)
        self._cleanup.callback(self._pool.shutdown)
        queued = len(batch.tasks) > self._limit()
        if self._forks and batch.fresh and queued and self._packed[0][0] is self._packed[-1][0]:
            self._pool.start_template()
        return self._pool

    def _listen(self) -> list[tuple[int, Any]]:
        began = time.monotonic()
        waiting = self._queue or self._deferred
        timeout = autoscaler.SAMPLE_SECONDS if waiting else 0.25
        if self._pool is None:
            time.sleep(max(0.0, self._next_ask - began))
            return []
        talking = self._pool.listen(timeout)
        waited = time.monotonic() - began
        results = []
        for worker in talking:
            message = self._pool.receive(worker)
            if message is not None:
                self._last_progress = time.monotonic()
                results += self._handle(self._pool, worker, *message)
        for worker in self._pool.reap():
            if worker.task is not None and not self._batch.policy.explains:
                raise RuntimeError(failures.ABRUPT)
            if worker.task is not None:
                raise failures.death(
                    self._batch.name(worker.task),
                    worker.process.pid,
                    worker.process.exitcode,
                    out_of_memory=memory.oom_kills() > self._oom_kills,
                    workers=len(self._pool.workers) + 1,
                )
        if self._autoscaler is not None and waiting:
            finishing = {worker.process.pid for worker in self._pool.workers if worker.finishing}
            self._autoscaler.observe([worker.process.pid for worker in self._pool.workers], finishing, waited)
        self._report_stall()
        return results

    def _handle(self, pool: WorkerSet, worker: Worker, kind: int, value: Any) -> list[tuple[int, Any]]:
        index = worker.task
        if index is None:
            return []
        elapsed = time.monotonic() - worker.since
        if kind == child.READY:
            worker.startup = elapsed
            self._send(worker, index)
        elif kind == child.FAILED:
            raise value.rebuild(self._batch.name(index), pool.config.codec)
        elif kind == child.DONE:
            # Spawning is slow, so a worker whose task was quicker than its start-up takes another,
            # as it would have on stock while the other workers were still starting.
            reuse = not self._batch.fresh or (not self._forks and elapsed < (worker.startup or 0))
            worker.task = self._next_task() if reuse and len(self._busy()) <= self._limit() else None
            if worker.task is None:
                pool.stop(worker)
            else:
                self._send(worker, worker.task)
        return [(index, value)] if kind == (child.ITEM if self._batch.streams else child.DONE) else []

    def _send(self, worker: Worker, index: int) -> None:
        worker.since = time.monotonic()
        with suppress(OSError):  # It has died, which `reap` will report.
            worker.connection.send(index if self._forks else self._packed[index])

    def _report_stall(self) -> None:
        quiet = time.monotonic() - self._last_progress
        if self._stall_seconds is None or quiet < self._stall_seconds or not self._busy():
            return
        self._stall_seconds = None
        ready = {
            self._batch.name(worker.task): worker.process.pid
            for worker in self._busy()
            if worker.task is not None and worker.startup is not None
        }
        where = stacks.collect(ready, self._stacks) or "They have not finished starting."
        log.warning(
            "no worker has reported progress for %.0f s. Still waiting. They are here:\n%s", quiet, where
        )
