"""Puts hfpatch's pool wherever `datasets` opens one. Other pools are never touched."""

from __future__ import annotations

import inspect
import os
import signal
import sys
import tempfile
from typing import Any, Callable, Iterable, Iterator, Sequence

from hfpatch import _decisions
from hfpatch._engine import settings
from hfpatch._engine.hooks import stock
from hfpatch._engine.patch import Call, Change, Hook, Release
from hfpatch._engine.registry import is_applied
from hfpatch._faults import or_stock
from hfpatch._mechanisms.workers import child, codec
from hfpatch._mechanisms.workers.pool import Policy, Pool, Task
from hfpatch._patches.datasets import ARROW, BUILDER, POOLS, PY_UTILS
from hfpatch._patches.datasets.pools import cap

_TRUSTED = frozenset(
    [
        "datasets",
        "dill",
        "hfpatch",
        "numpy",
        "pandas",
        "pyarrow",
        "regex",
        "sentencepiece",
        "tiktoken",
        "tokenizers",
        "transformers",
    ]
)


def hooks(release: Release) -> list[Change]:
    iterable = "datasets.iterable_dataset"
    table: list[tuple[bool, Hook]] = [
        (release < (4, 8), Hook(ARROW, "Pool", _open)),
        (release >= (4, 8), Hook(ARROW, "mp.Pool", _open)),
        (release >= (4, 8), Hook(ARROW, "mp.get_context", _context)),
        ((4, 0) <= release < (4, 8), Hook(iterable, "Pool", _open)),
        (release >= (4, 8), Hook(iterable, "mp.get_context", _context)),
        (release >= (2, 7), Hook(BUILDER, "Pool", _open)),
        (True, Hook("datasets.parallel.parallel" if release >= (2, 13) else PY_UTILS, "Pool", _open)),
        (True, Hook("datasets.io.csv", "multiprocessing.Pool", _open)),
        (True, Hook("datasets.io.json", "multiprocessing.Pool", _open)),
        (release >= (2, 6), Hook("datasets.io.sql", "multiprocessing.Pool", _open)),
        (release < (2, 16), Hook("datasets.table", "Table.__getstate__", _table_state)),
    ]
    return [*(hook for needed, hook in table if needed), POOLS]


def _open(call: Call) -> object:
    context: Any = getattr(stock(call.function), "__self__", None)
    # The user may have put a pool of their own here, or be calling this one for their own purposes.
    if not hasattr(context, "get_context") or not _caller(3).startswith("datasets."):
        return call()
    arguments = inspect.signature(call.function).bind(*call.args, **call.kwargs).arguments
    size = arguments.pop("processes", None)
    return _Pool(context.get_context(), (os.cpu_count() or 1) if size is None else size, _plan, **arguments)


def _caller(depth: int) -> str:
    return str(sys._getframe(depth).f_globals.get("__name__"))


class _Pool(Pool):
    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        _decisions.workers(self.size, self.most_at_once)
        if self.most_at_once and callable(signal.getsignal(signal.SIGTERM)):
            _decisions.fired("pool-exit", "it ended workers that handle SIGTERM, on which stock can hang")

    def apply_async(self, *args: Any, **kwargs: Any) -> object:
        """Before 2.10 `map` applies all its shards and then gets each result.

        Nobody else need be so orderly.
        """
        if _caller(2) != ARROW:
            return self.stock().apply_async(*args, **kwargs)
        return self.defer(_task(args[0], kwargs["kwds"]))


class _Context:
    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> object:
        return getattr(self._context, name)

    def Pool(self, *args: object, **kwargs: object) -> object:
        return _open(Call(self._context.Pool, args, kwargs))


def _context(call: Call) -> _Context:
    return _Context(call())


def _plan(size: int, tasks: Sequence[Task]) -> Policy:
    watches, stall = is_applied("worker-watch"), settings.current().stall_seconds
    policy = Policy(size, None, stall, tied=watches, explains=watches, trusted=_TRUSTED)
    if is_applied("worker-cap"):
        with or_stock("choose the number of workers"):
            policy = cap.capped(policy, tasks)
    return policy


def _task(function: Callable[..., Any], kwargs: dict[str, Any]) -> Task:
    number = kwargs.get("rank", kwargs.get("job_id"))
    return Task(function, (), kwargs, None if number is None else f"shard {number}")


def stream(call: Call) -> object:
    """In place of stock's `iflatmap_unordered`."""
    pool, function = call.get("pool"), call.get("func")
    if not isinstance(pool, Pool):
        return call()
    pool.context.Process()  # Stock starts a Manager here, which takes the next process number.
    if "iterable" in call.positional:
        return pool.stream([Task(function, (argument,)) for argument in call.get("iterable")])
    return pool.stream([_task(function, kwargs) for kwargs in call.get("kwargs_iterable")])


def reported(rows: Iterable[object]) -> Iterator[object]:
    for row in rows:
        yield row
        child.report_progress()


def temporary_file(call: Call) -> object:
    if child.in_worker():
        call.kwargs["prefix"] = (call.get("prefix") or "tmp") + os.urandom(6).hex()
        folder = tempfile.gettempdir() if call.get("dir") is None else call.get("dir")
        child.report_scratch(os.path.join(os.path.realpath(folder), call.kwargs["prefix"]))
    return call()


def _table_state(call: Call) -> object:
    """Stock pickles a table over 4 GiB to a file that its first reader deletes. Ours has many readers."""
    return {"table": call.args[0].table} if codec.packing.get() else call()
