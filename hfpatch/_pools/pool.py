"""Puts hfpatch's pool wherever `datasets` opens one. Other pools are never touched."""

from __future__ import annotations

import inspect
import os
import signal
import sys
import tempfile
import traceback
from typing import Any, Callable, Iterable, Iterator, Sequence

from hfpatch import _decisions
from hfpatch._engine import settings
from hfpatch._engine.call import Call
from hfpatch._engine.loading import find, is_applied
from hfpatch._engine.stubs import stock
from hfpatch._faults import or_stock
from hfpatch._pools.workers import child, codec
from hfpatch._pools.workers.pool import Policy, Pool, Task
from hfpatch._stock import ARROW

# Unpickling the classes of these packages only copies state, so a fork server may do it once for all workers.
_TRUSTED = frozenset(
    "datasets dill hfpatch numpy pandas pyarrow regex sentencepiece tiktoken tokenizers transformers".split()
)


def open_pool(call: Call) -> object:
    context: Any = getattr(stock(call.function), "__self__", None)
    # The user may have put a pool of their own here, or be calling this one for their own purposes.
    if not hasattr(context, "get_context") or not _calling_module().startswith("datasets."):
        return call()
    arguments = inspect.signature(call.function).bind(*call.args, **call.kwargs).arguments
    size = arguments.pop("processes", None)
    return _Pool(context.get_context(), (os.cpu_count() or 1) if size is None else size, _plan, **arguments)


def _calling_module() -> str:
    """The innermost module on the stack that is not ours."""
    names = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((name for name in names if not name.startswith("hfpatch.")), "")


class _Pool(Pool):
    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        _decisions.workers(self.size, self.most_at_once)
        if self.most_at_once and callable(signal.getsignal(signal.SIGTERM)):
            _decisions.fired("pool-exit", "it ended workers that handle SIGTERM, on which stock can hang")

    def apply_async(self, *args: Any, **kwargs: Any) -> object:
        """Defer a shard of `map`, which before 2.10 submits all its shards and only then gets each result.

        Any other caller may expect its task to start at once, and so gets a stock pool.
        """
        if _calling_module() != ARROW:
            return self.stock().apply_async(*args, **kwargs)
        return self.defer(_task(args[0], kwargs["kwds"]))


class _Context:
    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> object:
        return getattr(self._context, name)

    def Pool(self, *args: object, **kwargs: object) -> object:
        return open_pool(Call(self._context.Pool, args, kwargs))


def get_context(call: Call) -> _Context:
    return _Context(call())


def _plan(size: int, tasks: Sequence[Task]) -> Policy:
    watches = is_applied("worker-watch")
    stall = settings.current().stall_seconds
    policy = Policy(size, None, stall, tied=watches, explains=watches, trusted=_TRUSTED)
    if is_applied("worker-cap"):
        with or_stock("choose the number of workers"):
            policy = find("_pools.cap").capped(policy, tasks)
    return policy


def _task(function: Callable[..., Any], kwargs: dict[str, Any]) -> Task:
    number = kwargs.get("rank", kwargs.get("job_id"))
    return Task(function, (), kwargs, None if number is None else f"shard {number}")


def stream(call: Call) -> object:
    """In place of stock's `iflatmap_unordered`."""
    pool = call.get("pool")
    function = call.get("func")
    if not isinstance(pool, Pool):
        return call()
    pool.context.Process()  # Stock starts a Manager here, which takes the next process number.
    if "iterable" in call.positional:
        return pool.stream([Task(function, (argument,)) for argument in call.get("iterable")])
    return pool.stream([_task(function, kwargs) for kwargs in call.get("kwargs_iterable")])


def report_rows(bar: Call) -> object:
    """Before 2.10 a shard is a plain function, and only its progress bar shows that it moves."""
    bar.wrap_first(_reported)
    return bar()


def _reported(rows: Iterable[object]) -> Iterator[object]:
    for row in rows:
        yield row
        child.report_progress()


def temporary_file(call: Call) -> object:
    if child.in_worker():
        call.kwargs["prefix"] = (call.get("prefix") or "tmp") + os.urandom(6).hex()
        folder = tempfile.gettempdir() if call.get("dir") is None else call.get("dir")
        child.report_scratch(os.path.join(os.path.realpath(folder), call.kwargs["prefix"]))
    return call()


def table_state(call: Call) -> object:
    """Pickle a table in memory.

    Stock pickles one over 4 GiB to a file that its first reader deletes, and our pickle has many readers.
    """
    return {"table": call.args[0].table} if codec.packing.get() else call()
