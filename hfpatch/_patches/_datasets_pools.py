"""Puts hfpatch's pool wherever `datasets` opens one. pool-exit, worker-cap and worker-watch share this."""

from __future__ import annotations

import functools
import inspect
import os
import tempfile
from typing import Any, Iterator, Sequence

from hfpatch._engine import registry, settings
from hfpatch._engine.hooks import stock
from hfpatch._engine.log import warn_once
from hfpatch._engine.patch import Call, Hook, Release
from hfpatch._mechanisms.host import cpus, processes
from hfpatch._mechanisms.workers import child, codec
from hfpatch._mechanisms.workers.parcel import Task
from hfpatch._mechanisms.workers.pool import Pool
from hfpatch._mechanisms.workers.supervisor import Policy
from hfpatch._patches import _datasets_environ
from hfpatch._patches._datasets import ARROW, BUILDER, PY_UTILS


def hooks(release: Release) -> list[Hook]:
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
        (
            release >= (2, 8),
            Hook(PY_UTILS, "iflatmap_unordered", _stream, ("pool", "func", "kwargs_iterable")),
        ),
        (release[:2] == (2, 7), Hook(PY_UTILS, "iflatmap_unordered", _stream, ("pool", "func", "iterable"))),
        (True, Hook(ARROW, "tempfile.NamedTemporaryFile", _temporary_file)),
        (release < (2, 10), Hook(ARROW, "logging.tqdm", _report_rows)),
        (release < (2, 16), Hook("datasets.table", "Table.__getstate__", _table_state)),
    ]
    return [*(hook for needed, hook in table if needed), *_datasets_environ.HOOKS]


def _open(call: Call) -> Any:
    context = getattr(stock(call.function), "__self__", None)
    if not hasattr(context, "get_context"):  # The user has put a pool of their own here.
        return call()
    arguments = inspect.signature(call.function).bind(*call.args, **call.kwargs).arguments
    size = arguments.pop("processes", None)
    return Pool(context.get_context(), (os.cpu_count() or 1) if size is None else size, _plan, **arguments)  # type: ignore[union-attr]


class _Context:
    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def Pool(self, *args: Any, **kwargs: Any) -> Any:
        return _open(Call(self._context.Pool, args, kwargs, ()))


def _context(call: Call) -> _Context:
    return _Context(call())


def _stream(call: Call) -> Any:
    pool, function = call.get("pool"), call.get("func")
    if not isinstance(pool, Pool):
        return call()
    if "iterable" in call.positional:
        return pool.stream([Task(function, (argument,)) for argument in call.get("iterable")])
    return pool.stream([Task(function, (), kwargs) for kwargs in call.get("kwargs_iterable")])


def _plan(size: int, tasks: Sequence[Task]) -> Policy:
    config = settings.current()
    watch = registry.is_applied("worker-watch", "datasets")
    policy = functools.partial(Policy, stall_seconds=config.stall_seconds if watch else None, tied=watch)
    wanted = min(size, len(tasks))
    if not registry.is_applied("worker-cap", "datasets"):
        return policy(size)
    if config.max_workers is not None:
        if wanted > config.max_workers:
            warn_once(
                f"running {wanted} shards {config.max_workers} at a time, as HFPATCH_MAX_WORKERS says. "
                "The result is the same."
            )
        return policy(min(size, config.max_workers))
    machine = cpus.measure()
    # Without /proc a waiting worker cannot be told from a busy one, so a cap could be slower than stock.
    if wanted <= machine.share or _uses_rank(tasks[0].kwargs) or not processes.runnable_threads(os.getpid()):
        return policy(size)
    ranks = f" for {machine.ranks} ranks" if machine.ranks > 1 else ""
    warn_once(
        f"running {wanted} shards {machine.share} at a time ({machine.usable} usable CPUs{ranks}), more if "
        "CPUs sit idle. The result is the same. Set HFPATCH_MAX_WORKERS to choose the number."
    )
    return policy(size, machine)


def _uses_rank(kwargs: dict[str, Any]) -> bool:
    """Whether the user asked for `with_rank`, which usually means one device per shard."""
    function = kwargs.get("function")
    if isinstance(function, functools.partial) and getattr(function.func, "__module__", None) == ARROW:
        # `filter` always passes with_rank to `map`, and keeps the user's choice in this partial.
        return bool(dict(zip(inspect.signature(function.func).parameters, function.args)).get("with_rank"))
    return bool(kwargs.get("with_rank"))


def _temporary_file(call: Call) -> Any:
    if child.in_worker():
        call.kwargs["prefix"] = (call.get("prefix") or "tmp") + os.urandom(6).hex()
        folder = tempfile.gettempdir() if call.get("dir") is None else call.get("dir")
        child.report_scratch(os.path.join(os.path.abspath(folder), call.kwargs["prefix"]))
    return call()


def _report_rows(call: Call) -> Any:
    """Before 2.10 a shard yields no progress; it only drives a progress bar of its own."""
    if call.args and child.in_worker():
        call.args = (_reporting(call.args[0]), *call.args[1:])
    return call()


def _reporting(rows: Any) -> Iterator[Any]:
    for row in rows:
        yield row
        child.report_progress()


def _table_state(call: Call) -> Any:
    """Stock pickles a table over 4 GiB to a file that its first reader deletes. Ours has many readers."""
    return {"table": call.args[0].table} if codec.packing.get() else call()
