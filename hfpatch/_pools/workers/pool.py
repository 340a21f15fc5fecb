"""A ``multiprocessing.Pool`` on top of the supervisor. What it does not do itself, a stock pool does."""

from __future__ import annotations

import functools
import os
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any, Callable, Generator, Iterable, Iterator, Sequence

from hfpatch._pools.workers import launch
from hfpatch._pools.workers.protocols import Context
from hfpatch._pools.workers.supervisor import Batch, Policy, Supervisor
from hfpatch._pools.workers.task_pickle import Task
from hfpatch._pools.workers.task_queue import Admission

__all__ = ["Admission", "Policy", "Pool", "Task"]

_DEFERRED_PATIENCE = 30.0  # seconds; stock does not wait for the other tasks at all


class Pool:
    """Workers start when there is work for them, and leave when it is done.

    They share no queue and no lock, so none can block another's exit, or the parent's.
    """

    def __init__(
        self,
        context: Context,
        size: int,
        plan: Callable[[int, Sequence[Task]], Policy],
        initializer: Callable[..., Any] | None = None,
        initargs: Sequence[object] = (),
    ) -> None:
        if size < 1:
            raise ValueError("Number of processes must be at least 1")
        self.context, self.size = context, size
        self.most_at_once = 0  # workers with a task
        # Stock's workers start now, with the next process numbers and this `os.environ`.
        self._slots = [launch.worker_slot(context) for _ in range(size)]
        self._environ = os.environ
        self._plan = plan
        self._initializer = initializer
        self._initargs = initargs
        self._deferred: list[Task] = []
        self._results: dict[int, Any] = {}
        self._joins: list[Callable[[], None]] = []
        self._stock: Any = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *exception: object) -> None:
        self.terminate()

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.stock(), name)

    def stock(self) -> Any:
        if self._stock is None:
            self._stock = self.context.Pool(len(self._slots), self._initializer, self._initargs)
            self._cleanup.callback(self._stock.terminate)
            self._joins.append(self._stock.join)
        return self._stock

    def terminate(self) -> None:
        self._cleanup.close()

    def close(self) -> None:
        if self._stock is not None:
            self._stock.close()

    def join(self) -> None:
        """Wait for the threads that tasks have left running."""
        while self._joins:
            self._joins.pop()()

    def stream(self, tasks: Sequence[Task], **admission: object) -> Generator[object, None, None]:
        """Yield the items of tasks that are generators as they come. `Batch` has the options."""
        return self._run(tasks, True, **admission)

    def imap(self, func: Callable[[Any], Any], iterable: Iterable[object], chunksize: int = 1) -> object:
        if chunksize != 1:
            return self.stock().imap(func, iterable, chunksize)
        return _in_order(self._run([Task(func, (value,)) for value in iterable], patience=0.0))

    def map(
        self, func: Callable[[Any], Any], iterable: Iterable[object], chunksize: int | None = None
    ) -> object:
        if chunksize is not None:
            return self.stock().map(func, iterable, chunksize)
        return list(_in_order(self._run([Task(func, (value,)) for value in iterable])))

    def defer(self, task: Task) -> object:
        """Note a task. All the noted tasks run when the first result is asked for with ``get()``."""
        self._deferred.append(task)
        return SimpleNamespace(get=functools.partial(self._result, len(self._deferred) - 1))

    def _result(self, index: int) -> object:
        done = len(self._results)
        if index >= done:
            results = self._run(self._deferred[done:], patience=_DEFERRED_PATIENCE)
            self._results.update({done + i: result for i, result in results})
        return self._results[index]

    def _run(
        self, tasks: Sequence[Task], streams: bool = False, **options: Any
    ) -> Generator[Any, None, None]:
        policy = self._plan(len(self._slots), tasks)
        setup = (self._initializer, self._initargs, self._environ)
        cleanup = self._cleanup.enter_context(ExitStack())
        supervisor = Supervisor(
            Batch(tasks, self.context, self._slots, policy, streams, *setup, **options), cleanup
        )
        try:
            for index, value in supervisor.results():
                yield value if streams else (index, value)
        except BaseException:
            cleanup.close()
            raise
        finally:
            self.most_at_once = max(self.most_at_once, supervisor.most_at_once)
        if supervisor.workers is not None:
            self._joins.append(functools.partial(supervisor.workers.join, policy.stall_seconds))


def _in_order(results: Iterator[tuple[int, object]]) -> Iterator[object]:
    early: dict[int, Any] = {}
    position = 0
    for index, result in results:
        early[index] = result
        while position in early:
            yield early.pop(position)
            position += 1
