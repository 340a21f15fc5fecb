"""As much of ``multiprocessing.Pool`` as the patched libraries use, on top of the supervisor."""

from __future__ import annotations

import functools
from contextlib import ExitStack, closing
from types import SimpleNamespace
from typing import Any, Callable, Iterable, Iterator, Sequence

from hfpatch._mechanisms.workers import supervisor
from hfpatch._mechanisms.workers.parcel import Task
from hfpatch._mechanisms.workers.supervisor import Job, Policy, Turn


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
        self.gate: Callable[[int], Turn] = lambda index: Turn.RUN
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

    def stream(self, tasks: Sequence[Task]) -> Iterator[Any]:
        """Run tasks that are generators, and yield their items as they come."""
        with closing(self._run(tasks, streams=True)) as results:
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

    def _run(self, tasks: Sequence[Task], streams: bool = False) -> Any:
        def name(index: int) -> str:
            kwargs = tasks[index].kwargs
            number = next((kwargs[key] for key in ("rank", "job_id") if kwargs.get(key) is not None), index)
            return f"shard {number}"

        job = Job(
            tasks=tasks,
            context=self._context,
            policy=self._plan(self._size, tasks),
            streams=streams,
            fresh=len(tasks) <= self._size,
            initializer=self._initializer,
            initargs=self._initargs,
            gate=self.gate,
            name=name,
        )
        return self._running.enter_context(closing(supervisor.run(job)))
