"""Runs one batch of tasks: hands them to workers, relays the results, and notices every failure."""

from __future__ import annotations

import importlib
import math
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, Callable, Iterator, Sequence

from hfpatch import _decisions, _journal
from hfpatch._host import cpus, memory, processes
from hfpatch._log import log, warn_once
from hfpatch._pools.workers import autoscaler, child, failures, signals, stacks, task_pickle, watchdog
from hfpatch._pools.workers.codec import Codec
from hfpatch._pools.workers.protocols import Context, Process
from hfpatch._pools.workers.task_queue import Admission, TaskQueue
from hfpatch._pools.workers.worker_set import Worker, WorkerSet


@dataclass(frozen=True)
class Policy:
    workers: int  # the most that may run at once
    machine: cpus.Cpus | None = None  # if given, start at this process's share and grow from there
    stall_seconds: float = math.inf  # after this long without progress, tasks may be waiting for queued ones
    tied: bool = True  # workers end when this process does
    explains: bool = True  # errors, stalls and the causes of deaths are reported
    trusted: frozenset[str] = frozenset()  # packages whose objects unpickle alike in every process
    fork_server: bool = True  # workers may be forked from a process other than this one
    limit: int | None = None  # like `workers`, but passed if those that run wait for queued tasks


@dataclass(frozen=True)
class Batch:
    tasks: Sequence[task_pickle.Task]
    context: Context
    slots: Sequence[Any]  # an unstarted process for each worker of a stock pool, with its name and number
    policy: Policy
    streams: bool  # tasks are generators
    initializer: Callable[..., Any] | None
    initargs: Sequence[Any]
    environ: Any
    admit: Callable[[int], Admission] = lambda index: Admission.RUN
    # How long it may be before a task that `admit` has put off is asked about again.
    longest_pause: Callable[[], float] = lambda: 2.0
    # Told at once of a task that has failed. Its error is raised only when the others have ended.
    on_failure: Callable[[int], None] = lambda index: None
    patience: float = math.inf  # after an error, how long later tasks may be silent and still be waited for

    @property
    def fresh(self) -> bool:
        """A stock pool would have a process for each task, so process state starts anew too."""
        return len(self.tasks) <= len(self.slots)

    def name(self, index: int) -> str:
        return self.tasks[index].name or f"shard {index}"


class Supervisor:
    def __init__(self, batch: Batch, cleanup: ExitStack) -> None:
        """The workers have all ended once `cleanup` is closed."""
        self.workers: WorkerSet | None = None  # Made for the first task that this process has to run.
        self.most_at_once = self._started = 0
        self._batch = batch
        self._cleanup = cleanup
        self._forks = batch.context.get_start_method() == "fork"
        order = sorted(range(len(batch.tasks)), key=lambda index: not batch.tasks[index].heavy)
        self._queue = TaskQueue(order, batch.admit, batch.longest_pause)
        self._ceiling = min(batch.policy.workers, len(batch.tasks))
        machine = batch.policy.machine
        stall = batch.policy.stall_seconds
        self._autoscaler = autoscaler.Autoscaler(machine, self._ceiling, stall) if machine else None
        self._site_limit = batch.policy.limit or self._ceiling
        self._is_late = False  # stock's workers would all have been forked by now
        self._errors: dict[int, BaseException] = {}
        self._last_progress = time.monotonic()
        self._stall_reported = not batch.policy.explains

    def results(self) -> Iterator[tuple[int, object]]:
        """Yield ``(task index, value)`` for each result, or each item of a stream, as it arrives.

        After an error, the tasks that are running finish. Then the first task's error is raised, as on stock.
        """
        is_capped = self._batch.fresh and self._limit() < len(self._batch.tasks)
        self._dispatch()
        if self._queue and self._can_have_fork_server():
            # Another thread may change the job before the remaining tasks start. They must not see that.
            self.workers = self.workers or self._prepare()
            self.workers.start_fork_server()
        self._is_late = True
        while self._queue or self._worth_waiting():
            with watchdog.watched_elsewhere():
                results = self._listen()
            self._dispatch()  # First, so that the workers go on while the caller uses the results.
            yield from results
        if is_capped and self._started > self.most_at_once:
            _decisions.fired("worker-cap", "it made shards wait for a free worker")
        if self._errors:
            raise self._errors[min(self._errors)]

    def _busy(self) -> dict[int, Worker]:
        return {w.task: w for w in self.workers.all if w.task is not None} if self.workers else {}

    def _quiet(self) -> float:
        return time.monotonic() - self._last_progress

    def _worth_waiting(self) -> bool:
        if self._errors and self._quiet() >= self._batch.patience:
            return any(index < min(self._errors) for index in self._busy())
        return bool(self._busy())

    def _limit(self) -> int:
        return min(
            self._ceiling, self._site_limit, self._autoscaler.limit if self._autoscaler else self._ceiling
        )

    def _dispatch(self) -> None:
        while self._has_place() and (index := self._queue.take()) is not None:
            if self.workers is None:
                self.workers = self._prepare()
                is_capped = len(self._batch.tasks) > self._limit()
                if is_capped and self._can_have_fork_server() and self._packed[0][0].repeatable:
                    self.workers.start_fork_server()
            workers = self.workers
            free = set(range(len(self._batch.slots))) - {worker.slot for worker in self._busy().values()}
            slot = index if self._batch.fresh else min(free)
            try:
                workers.start(slot).task = index
                self._started += 1
                self.most_at_once = max(self.most_at_once, len(self._busy()))
            except OSError as error:  # Out of processes, descriptors or memory.
                if not workers.active():
                    raise
                self._ceiling = len(workers.active())
                self._queue.put_back(index)
                log.warning("cannot start another worker (%s). Going on with %d.", error, self._ceiling)
            self._last_progress = time.monotonic()

    def _has_place(self) -> bool:
        if self.workers is None:
            return True
        active = len(self.workers.active())
        server = self.workers.fork_server
        if server is not None and server.usable is None:  # It is unpickling, which takes a CPU.
            return not self._is_late and (not active or active + 1 < self._limit())
        return not active or active < self._limit()

    def _prepare(self) -> WorkerSet:
        batch = self._batch
        policy = self._batch.policy
        package = type(batch.context).__module__.partition(".")[0]
        codec = Codec(importlib.import_module(f"{package}.reduction").ForkingPickler, self._forks)
        self._cleanup.callback(codec.close)
        # In this thread, not a helper: pickling imports modules, and this one may hold their locks.
        self._packed = task_pickle.pack(batch.tasks, codec, self._forks and batch.fresh, policy.trusted)
        self._oom_kills = memory.oom_kills()
        self._stacks, writer = map(self._cleanup.enter_context, batch.context.Pipe(duplex=False))
        config = child.WorkerConfig(
            codec,
            self._packed if self._forks else None,
            batch.streams,
            batch.initializer,
            batch.initargs or (),
            writer if policy.explains else None,
            batch.environ if self._forks else None,
            signals.blocked(),
        )
        workers = WorkerSet(batch.context, batch.slots, config, policy.tied)
        self._cleanup.callback(workers.shutdown)
        return workers

    def _can_have_fork_server(self) -> bool:
        return self._forks and self._batch.fresh and self._batch.policy.fork_server

    def _listen(self) -> list[tuple[int, object]]:
        began = time.monotonic()
        workers = self.workers
        if workers is None:
            time.sleep(max(0.0, self._queue.next_ask - began))
            return []
        talking = workers.listen(autoscaler.SAMPLE_SECONDS if self._queue else 0.25)
        waited = time.monotonic() - began
        results = []
        for worker in talking:
            message = workers.receive(worker)
            if message is not None and worker.task is not None:
                if self._stall_reported and self._quiet() > self._batch.policy.stall_seconds:
                    _journal.record("moving")
                self._last_progress = time.monotonic()
                results += self._handle(workers, worker, worker.task, *message)
        for worker in workers.reap():
            if worker.task is not None:
                raise self._death(worker.task, worker.process)
        if self._autoscaler is not None and self._queue:
            finishing = {worker.process.pid: worker.finishing for worker in workers.active()}
            self._autoscaler.observe(finishing, waited, self._quiet())
        if self._quiet() > self._batch.policy.stall_seconds and self._busy():
            self._queue.restore()
            self._report_stall()
            self._pass_limit_if_blocked()
        return results

    def _pass_limit_if_blocked(self) -> None:
        """Lift the site's limit if all workers are idle.

        On stock all shards run at once, so they may wait for each other.
        """
        pids = [worker.process.pid for worker in self._busy().values()]
        if self._queue and len(pids) >= self._site_limit and not any(map(processes.runnable_threads, pids)):
            log.warning(
                "the workers may be waiting for shards that HFPATCH_WORKER_LIMIT holds back. Passing it."
            )
            self._site_limit = self._ceiling

    def _handle(self, workers: WorkerSet, worker: Worker, index: int, kind: int, value: Any) -> list[Any]:
        elapsed = time.monotonic() - worker.since
        if self._autoscaler is not None and kind in (child.ITEM, child.PROGRESS, child.DONE):
            self._autoscaler.note_progress(worker.process.pid, finished=kind == child.DONE)
        if kind == child.READY:
            worker.startup = elapsed
            self._send(worker, index)
        elif kind == child.ASKING:
            with suppress(OSError):
                worker.connection.send(child.READ)
        elif kind == child.WARNING:
            warn_once(*value)
        elif kind == child.FAILED:
            self._errors[index] = value.rebuild(self._batch.name(index), workers.config.codec)
            self._queue.withhold_after(index)
            self._batch.on_failure(index)
            workers.stop(worker)
            if (
                self._batch.policy.explains
                and self._batch.patience
                and len(self._errors) == 1
                and self._busy()
            ):
                log.error(
                    "%s raised %s: %s. No more shards will start. It is raised once those running "
                    "have finished.",
                    self._batch.name(index),
                    value.kind,
                    value.message,
                )
        elif kind == child.DONE:
            # Spawning is slow, so a worker whose task was quicker than its start-up takes another,
            # as it would have on stock while the other workers were still starting.
            reuse = not self._batch.fresh or (not self._forks and elapsed < (worker.startup or 0))
            worker.task = self._queue.take() if reuse and len(self._busy()) <= self._limit() else None
            if worker.task is None:
                workers.stop(worker)
            else:
                self._send(worker, worker.task)
        return [(index, value)] if kind == (child.ITEM if self._batch.streams else child.DONE) else []

    def _send(self, worker: Worker, index: int) -> None:
        worker.since = time.monotonic()
        worker.finishing = False
        with suppress(OSError):  # It has died, which `reap` will report.
            worker.connection.send(index if self._forks else self._packed[index])

    def _death(self, index: int, process: Process) -> RuntimeError:
        if not self._batch.policy.explains:
            return RuntimeError(failures.ABRUPT)
        _decisions.fired("worker-watch", "it said how a worker died")
        out_of_memory = memory.oom_kills() > self._oom_kills
        name = self._batch.name(index)
        workers = len(self._busy()) + 1
        return failures.death(name, process.pid, process.exitcode, out_of_memory, workers)

    def _report_stall(self) -> None:
        if not self._stall_reported:
            self._stall_reported = True
            quiet = self._quiet()
            ready = {
                self._batch.name(i): w.process.pid for i, w in self._busy().items() if w.startup is not None
            }
            _journal.record("stuck", seconds=quiet)
            where = stacks.collect(ready, self._stacks) or "They have not finished starting."
            log.warning(
                "no worker has reported progress for %.0f s. Still waiting. They are here:\n%s", quiet, where
            )
