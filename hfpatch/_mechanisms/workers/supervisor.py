"""Runs one list of tasks: hands them to workers, relays the results, and fails fast."""

from __future__ import annotations

import collections
import enum
import importlib
import logging
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, Callable, Generator, Iterator, Sequence

from hfpatch._mechanisms.backoff import Backoff
from hfpatch._mechanisms.host import cpus, memory
from hfpatch._mechanisms.workers import child, failures, growth, parcel, stacks
from hfpatch._mechanisms.workers.codec import Codec
from hfpatch._mechanisms.workers.crew import Crew, Worker

log = logging.getLogger("hfpatch")


class Turn(enum.Enum):
    """A gate's answer for a task that a worker is free to run."""

    RUN = enum.auto()
    LATER = enum.auto()
    SKIP = enum.auto()


@dataclass(frozen=True)
class Policy:
    workers: int  # the most that may run at once
    machine: cpus.Cpus | None = None  # if given, start at this rank's share and grow from there
    stall_seconds: float | None = None  # report stacks after this long without progress
    tied: bool = True  # workers end when this process does


@dataclass(frozen=True)
class Job:
    tasks: Sequence[parcel.Task]
    context: Any  # of `multiprocessing` or `multiprocess`
    policy: Policy
    streams: bool  # tasks are generators
    fresh: bool  # a stock pool would have a process for each task, so process state starts anew too
    initializer: Callable[..., Any] | None = None
    initargs: Sequence[Any] = ()
    gate: Callable[[int], Turn] = lambda index: Turn.RUN
    name: Callable[[int], str] = "task {}".format


def run(job: Job) -> Generator[tuple[int, Any], None, None]:
    """Yield ``(task index, value)`` for each result, or each item of a stream, as it arrives."""
    with ExitStack() as cleanup:
        yield from _Supervisor(job, cleanup).results()


class _Supervisor:
    def __init__(self, job: Job, cleanup: ExitStack) -> None:
        self._job = job
        self._cleanup = cleanup
        self._forks = job.context.get_start_method() == "fork"
        self._queue = collections.deque(range(len(job.tasks)))
        self._deferred: collections.deque[int] = collections.deque()
        self._backoff = Backoff()
        self._next_ask = 0.0
        self._ceiling = min(job.policy.workers, len(job.tasks))
        machine = job.policy.machine
        self._growth = growth.Growth(machine, self._ceiling) if machine else None
        self._crew: Crew | None = None  # Made for the first task that this process has to run.
        self._last_progress = time.monotonic()
        self._stall_seconds = job.policy.stall_seconds

    def results(self) -> Iterator[tuple[int, Any]]:
        self._dispatch()
        while self._queue or self._deferred or self._busy():
            results = self._listen()
            self._dispatch()  # First, so that the workers go on while the caller uses the results.
            yield from results

    def _busy(self) -> list[Worker]:
        return [worker for worker in self._crew.workers if worker.task is not None] if self._crew else []

    def _limit(self) -> int:
        return min(self._ceiling, self._growth.limit) if self._growth else self._ceiling

    def _dispatch(self) -> None:
        while self._has_place() and (index := self._next_task()) is not None:
            crew = self._crew or self._assemble()
            try:
                crew.hire().task = index
            except OSError as error:  # Out of processes, descriptors or memory.
                if not crew.workers:
                    raise
                self._ceiling = len(crew.workers)
                self._queue.appendleft(index)
                log.warning("cannot start another worker (%s). Going on with %d.", error, self._ceiling)
            self._last_progress = time.monotonic()

    def _has_place(self) -> bool:
        if self._crew is None or not self._crew.workers:
            return True
        warming = self._crew.template is not None and self._crew.template.usable is None
        return len(self._crew.workers) + warming < self._limit()

    def _next_task(self) -> int | None:
        while self._queue or (self._deferred and time.monotonic() >= self._next_ask):
            again = not self._queue
            index = (self._deferred if again else self._queue).popleft()
            turn = self._job.gate(index)
            if turn is Turn.RUN:
                self._backoff = Backoff()
                return index
            if turn is Turn.LATER:
                self._deferred.append(index)
                if again:  # One question per pause, however many tasks others are holding.
                    self._next_ask = time.monotonic() + self._backoff.delay()
        return None

    def _assemble(self) -> Crew:
        job = self._job
        package = type(job.context).__module__.partition(".")[0]
        codec = Codec(importlib.import_module(f"{package}.reduction").ForkingPickler, self._forks)
        self._cleanup.callback(codec.close)
        # In this thread, not a helper: pickling imports modules, and this one may hold their locks.
        self._packed = parcel.pack(job.tasks, codec, fork_each=self._forks and job.fresh)
        self._oom_kills = memory.oom_kills()
        self._stacks, writer = map(self._cleanup.enter_context, job.context.Pipe(duplex=False))
        inherited = self._packed if self._forks else None
        brief = child.Brief(codec, inherited, job.streams, job.initializer, job.initargs or (), writer)
        self._crew = Crew(job.context, brief, job.policy.tied)
        self._cleanup.callback(self._crew.disband)
        queued = len(job.tasks) > self._limit()
        if self._forks and job.fresh and queued and self._packed[0][0] is self._packed[-1][0]:
            self._crew.start_template()
        return self._crew

    def _listen(self) -> list[tuple[int, Any]]:
        began = time.monotonic()
        waiting = self._queue or self._deferred
        timeout = growth.SAMPLE_SECONDS if waiting else 0.25
        if self._crew is None:
            time.sleep(max(0.0, self._next_ask - began))
            return []
        talking = self._crew.listen(timeout)
        waited = time.monotonic() - began
        results = []
        for worker in talking:
            message = self._crew.receive(worker)
            if message is not None:
                self._last_progress = time.monotonic()
                results += self._handle(self._crew, worker, *message)
        for worker in self._crew.reap():
            if worker.task is not None:
                raise failures.death(
                    self._job.name(worker.task),
                    worker.process.pid,
                    worker.process.exitcode,
                    out_of_memory=memory.oom_kills() > self._oom_kills,
                    workers=len(self._crew.workers) + 1,
                )
        if self._growth is not None and waiting:
            self._growth.observe([worker.process.pid for worker in self._crew.workers], waited)
        self._report_stall()
        return results

    def _handle(self, crew: Crew, worker: Worker, kind: int, value: Any) -> list[tuple[int, Any]]:
        index = worker.task
        if index is None:
            return []
        elapsed = time.monotonic() - worker.since
        if kind == child.READY:
            worker.startup = elapsed
            self._send(worker, index)
        elif kind == child.FAILED:
            raise value.rebuild(self._job.name(index), crew.brief.codec)
        elif kind == child.DONE:
            # Spawning is slow, so a worker whose task was quicker than its start-up takes another,
            # as it would have on stock while the other workers were still starting.
            reuse = not self._job.fresh or (not self._forks and elapsed < (worker.startup or 0))
            worker.task = self._next_task() if reuse and len(self._busy()) <= self._limit() else None
            if worker.task is None:
                crew.dismiss(worker)
            else:
                self._send(worker, worker.task)
        return [(index, value)] if kind == (child.ITEM if self._job.streams else child.DONE) else []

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
            self._job.name(worker.task): worker.process.pid
            for worker in self._busy()
            if worker.task is not None and worker.startup is not None
        }
        where = stacks.collect(ready, self._stacks) or "They have not finished starting."
        log.warning(
            "no worker has reported progress for %.0f s. Still waiting. They are here:\n%s", quiet, where
        )
