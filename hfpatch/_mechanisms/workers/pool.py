"""As much of ``multiprocessing.Pool`` as the patched libraries use, on top of the supervisor."""

from __future__ import annotations

import functools
import os
from contextlib import ExitStack, closing
from types import SimpleNamespace
from typing import Any, Callable, Iterable, Iterator, Sequence

from hfpatch._mechanisms.workers import supervisor
from hfpatch._mechanisms.workers.supervisor import Admission, Batch, Policy
from hfpatch._mechanisms.workers.task_pickle import Task

__all__ = ["Admission", "Policy", "Pool", "Task"]


class Pool:
    """Workers start when there is work for them and have ended by the time that its results have.

    They share no queue and no lock, so none can block another's exit, or the parent's.
    """

    def __init__(
        self,
        context: Any,
        size: int,
        plan: Callable[[int, Sequence[Task]], Policy],
        initializer: Callable[..., Any] | None = None,
        initargs: Sequence[Any] = (),
    ) -> None:
        if size < 1:
            raise ValueError("Number of processes must be at least 1")
        self._environ = os.environ  # Stock's workers fork now, and the caller may put another in its place.
        self._context = context
        self._size = size
        self._plan = plan
        self._initializer = initializer
        self._initargs = initargs
        self._applied: list[Task] = []
        self._results: dict[int, Any] = {}
        self._running = ExitStack()

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *exception: object) -> None:
        self.terminate()

    def terminate(self) -> None:
        self._running.close()

    def close(self) -> None:
        """Nothing to do: each call dismisses its own workers."""

    def join(self) -> None:
        """Nothing to do: each call joins its own workers."""

    def stream(self, tasks: Sequence[Task], admit: Callable[[int], Admission] | None = None) -> Iterator[Any]:
        """Yield the items of tasks that are generators as they come. `admit` is asked before each starts."""
        with closing(self._run(tasks, True, admit)) as results:
            for _, item in results:
                yield item

    def imap(self, function: Callable[[Any], Any], values: Iterable[Any]) -> Iterator[Any]:
        early: dict[int, Any] = {}
        position = 0
        for index, result in self._run([Task(function, (value,)) for value in values]):
            early[index] = result
            while position in early:
                yield early.pop(position)
                position += 1

    def map(self, function: Callable[[Any], Any], values: Iterable[Any]) -> list[Any]:
        return list(self.imap(function, values))

    def apply_async(self, function: Callable[..., Any], args: Sequence[Any] = (), kwds: Any = None) -> Any:
        """Note a task. All the noted tasks run when the first result is asked for."""
        self._applied.append(Task(function, tuple(args), kwds or {}))
        return SimpleNamespace(get=functools.partial(self._result, len(self._applied) - 1))

    def _result(self, index: int) -> Any:
        done = len(self._results)
        if index >= done:
            self._results.update({done + i: result for i, result in self._run(self._applied[done:])})
        return self._results[index]

    def _run(self, tasks: Sequence[Task], streams: bool = False, admit: Any = None) -> Any:
        batch = Batch(
            tasks=tasks,
            context=self._context,
            policy=self._plan(self._size, tasks),
            streams=streams,
            fresh=len(tasks) <= self._size,
            initializer=self._initializer,
            initargs=self._initargs,
            environ=self._environ,
            admit=admit or (lambda index: Admission.RUN),
        )
        return self._running.enter_context(closing(supervisor.run(batch)))
