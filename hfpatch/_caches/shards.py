"""Runs the missing shards of a `map`: who computes each, and who only loads it.

    stock's map --- no workers -------------------------------------------> `run_here`: wait and load,
         |                                                                       ^      or compute
         '--> `run_in_workers` --> claim a shard --> ours --> a worker ----------'
                                         '--> another rank's --> load it once it is there

With map-resume a shard is computed in pieces. A process that would only wait for it, or that has finished
its own, takes some of them.

This is for 2.10 and later, where a shard is a generator. Stock calls a shard's number its `rank`.
"""

from __future__ import annotations

import os
import sys
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any, Callable, Dict, Iterator

from hfpatch import _decisions, _filenames
from hfpatch._caches import transforms
from hfpatch._caches.cached_shard import load_shard
from hfpatch._caches.sharing import Sharing
from hfpatch._caches.transform_call import TransformCall, current, inside
from hfpatch._engine.call import Call
from hfpatch._engine.loading import find, is_applied
from hfpatch._engine.stubs import stock as without_steps
from hfpatch._pools.workers import child
from hfpatch._pools.workers.pool import Admission, Pool, Task
from hfpatch._sharing.leases import lease
from hfpatch._sharing.leases.cache_file import CacheFile, is_whole
from hfpatch._sharing.leases.claim import Outcome
from hfpatch._sharing.leases.claims import Claims
from hfpatch._stock import ARROW, Step

# These files are loaded only with their patches.
_MAP_RESUME, _RANKS_HELP = "_caches.map_resume", "_sharing.ranks.ranks_help"

Shard = Dict[str, Any]  # the arguments of stock's `_map_single`

_DIFFERING = ("shard", "cache_file_name", "rank", "offset", "new_fingerprint")  # between a map's shards


def run_here(stock: Call) -> Iterator[Step]:
    """One shard, in the rank's own process or in a worker."""
    call = current.get()
    shard = stock.arguments()
    if call is None or call.sharing is None or call.method not in ("map", "shard") or call.target is not None:
        yield from stock()  # The job has called stock's private method itself.
        return
    sharing = call.sharing
    path = _path(shard)
    in_worker = call.method == "shard"
    with transforms.computing(call):
        call.target = path
        pieces = None
        if path is not None:
            if not in_worker and (_prepare(sharing, [path]) or sharing.is_filed(path, shard)):
                yield from load_shard(shard)
                return
            with sharing.or_stock("prepare the cache file"):
                call.file = call.file or sharing.file(path, shard)
                if is_applied("map-resume"):
                    pieces = find(_MAP_RESUME).in_pieces(stock.function, shard, sharing)
            if pieces is not None and not in_worker:
                _offer(sharing, sharing.target(path, shard))
            if call.file is not None and sharing.find(call.file, in_worker, pieces.help if pieces else None):
                yield from load_shard(shard)
                return
            if not in_worker and _has_waited_for_main(sharing, call.file, path, shard):
                yield from load_shard(shard)
                return
        file = call.file
        began = time.monotonic()
        steps = _watched(pieces.compute(file)) if pieces and file and sharing.shared else stock()
        for number, done, content in steps:
            if done:
                call.spans.append((number or 0, began, time.monotonic()))
                if file is not None:  # Now, since a worker's rank releases the lease on this step.
                    sharing.hand_over(file, shard)
            elif content and file is not None:
                sharing.note_progress(file, has_written=bool(file.temporary or pieces))
            yield number, done, content
            if done and in_worker and file is not None and file.is_contested():
                child.wait_until_read()  # The rank opens the file by its name.


def _watched(steps: Iterator[Step]) -> Iterator[Step]:
    """Apply worker-watch here, since pieces call stock's function directly and so skip its step."""
    return find("_pools.worker_watch").watched(steps) if is_applied("worker-watch") else steps


def _path(shard: Shard) -> str | None:
    named = shard.get("cache_file_name")
    return None if named is None or shard.get("keep_in_memory") else os.fspath(named)


def _prepare(sharing: Sharing, paths: list[str]) -> bool:
    """Decide on sharing. Return whether the files have turned out to be cached after all."""
    sharing.decide(paths[0])
    # A rank that was let into `main_process_first` early computes only what the main process is computing.
    has_waited = is_applied("ranks-help") and find(_RANKS_HELP).wait_unless_offered(sharing.key)
    if has_waited and sharing.reads_cache and all(map(is_whole, paths)):
        return True
    sharing.note_missing(paths)
    return False


def _has_waited_for_main(sharing: Sharing, file: CacheFile | None, path: str, shard: Shard) -> bool:
    """A rank that was let in early never computes a whole map. On stock it would load the main process's."""
    if not is_applied("ranks-help") or not find(_RANKS_HELP).is_early():
        return False
    if file is not None:
        file.lease.release()
    sharing.end(succeeded=False)
    find(_RANKS_HELP).wait_unless_offered(None)
    sharing.refuse("the main process has computed it for itself")
    return sharing.reads_cache and (is_whole(path) or sharing.is_filed(path, shard))


def _offer(sharing: Sharing, target: str) -> None:
    if is_applied("ranks-help") and sharing.shared is not None:
        with sharing.or_stock("offer the map to the other ranks"):
            find(_RANKS_HELP).offer(target, sharing.key)


def run_in_workers(stock: Call) -> object:
    """Stock streams the shards of builds and saves through the same function as those of a `map`."""
    call = current.get()
    is_of_map = stock.get("func") is sys.modules[ARROW].Dataset._map_single
    if call is not None and call.sharing is not None and is_of_map:
        stock.set("kwargs_iterable", shards := list(stock.get("kwargs_iterable")))
        with call.sharing.or_stock("read the shards"):
            return _Workers(stock, call, call.sharing, shards).steps()
    return stock()


class _Workers:
    """With our pool, the rank claims each shard, so that it can pass over those that other ranks hold.

    In a stock pool each worker waits for its own.
    """

    def __init__(self, stock: Call, call: TransformCall, sharing: Sharing, shards: list[Shard]) -> None:
        self._stock, self._call, self._sharing = stock, call, sharing
        self._choose(shards)
        self._claims = Claims({})
        self._put_off: set[str] = set()
        self._began = [time.monotonic()] * len(shards)
        self._loaded: list[Step] = []

    def _choose(self, shards: list[Shard]) -> None:
        self._shards = shards
        self._paths = [_path(shard) or "" for shard in shards]  # empty if the result is kept in memory
        self._indices = {shard.get("rank"): index for index, shard in enumerate(shards)}

    def steps(self) -> Iterator[Step]:
        sharing = self._sharing
        pool = self._stock.get("pool")
        if isinstance(pool, Pool):
            pool.context.Process()  # Stock starts a Manager here, which takes the next process number.
        if all(self._paths) and len(set(self._paths)) < len(self._paths):
            sharing.refuse("its suffix_template gives several shards one file")
        is_cached = all(self._paths) and _prepare(sharing, self._paths)
        missing = []
        for path, shard in zip(self._paths, self._shards):
            if is_cached or (sharing.reason is None and sharing.is_filed(path, shard)):
                yield from load_shard(shard)
            else:
                missing.append(shard)
        if not missing:
            return
        self._choose(missing)
        with ExitStack() as cleanup:
            for number, done, content in cleanup.enter_context(closing(self._start(pool, cleanup))):
                with sharing.or_stock("note the progress of a shard"):
                    self._note(self._indices[number], done)
                yield number, done, content
        yield from self._loaded
        bar = self._call.bar  # Stock does not count the shards that were cached when the call began.
        if bar is not None and getattr(bar, "total", None) and not bar.disable:
            bar.update(max(0, (bar.total or 0) - bar.n))

    def _start(self, pool: object, cleanup: ExitStack) -> Any:
        sharing = self._sharing
        others = {}
        with sharing.or_stock("claim the shards"):
            shards = dict(zip(self._paths, self._shards))
            for path, shard in shards.items():
                sharing.enter_room_for_workers(path, shard)
            if (work := sharing.shared) is not None and sharing.takes_leases and isinstance(pool, Pool):
                # With one backoff for all the shards, their waits are reported as one.
                backoff = lease.backoff(sharing.settings)
                self._claims = Claims(
                    {path: sharing.file(path, shards[path]).claim(work, backoff) for path in shards}
                )
            if sharing.shared is not None and is_applied("map-resume"):
                others = {
                    sharing.target(path, shard): _pickle_own_part(shard) for path, shard in shards.items()
                }
        for claim in self._claims.values():
            cleanup.callback(claim.lease.release)
        if len(self._paths) > 1 or others:
            _offer(sharing, sharing.target(self._paths[0], self._shards[0]))
        ours = {"_map_single": self._stock.get("func"), "_sharing": sharing, "_others": others}
        tokens = {path: claim.lease.token for path, claim in self._claims.items()}
        tasks = [{**shard, **ours, "_token": tokens.get(_path(shard) or "")} for shard in self._shards]
        if isinstance(pool, Pool):
            return pool.stream(
                _weighed(tasks),
                admit=self._admit,
                longest_pause=self._claims.longest_pause,
                on_failure=self._release,
            )
        self._stock.set("func", _in_worker)
        self._stock.set("kwargs_iterable", tasks)
        return self._stock()

    def _admit(self, index: int) -> Admission:
        """A worker is free. Say whether it is to compute this shard."""
        path = self._paths[index]
        self._began[index] = time.monotonic()
        if path not in self._claims or self._sharing.shared is None:
            return Admission.RUN
        if self._claims[path].lease.is_taken():  # It was admitted before, and no worker could be started.
            return Admission.RUN
        with self._sharing.or_stock("wait for another rank's shard"):
            outcome = self._claims.poll(path)
            self._sharing.note_look(self._claims[path], outcome)
            if outcome is Outcome.DONE:
                try:  # At once: another rank may clean the cache up before this map has ended.
                    self._loaded += list(load_shard(self._shards[index]))
                except FileNotFoundError:
                    return Admission.LATER
                _decisions.fired("cache-lock", "it loaded a file that another process was computing")
                return Admission.SKIP
            if outcome is None:
                # Once every shard that was free has been started, a worker may as well take pieces.
                helps = path in self._put_off and is_applied("map-resume")
                if not (helps and os.path.isdir(_filenames.pieces(self._claims[path].lease.target))):
                    self._put_off.add(path)
                    return Admission.LATER
        return Admission.RUN

    def _note(self, index: int, done: bool) -> None:
        path = self._paths[index]
        if done:
            self._call.spans.append(
                (self._shards[index].get("rank") or 0, self._began[index], time.monotonic())
            )
        self._sharing.show_life()
        if path in self._claims:
            self._claims[path].lease.progress += 1
        if done:
            self._release(index)

    def _release(self, index: int) -> None:
        """Release a shard's lease, however the shard has ended.

        Ranks that kept leases while they waited could deadlock.
        """
        if (claim := self._claims.get(self._paths[index])) is not None:
            claim.lease.release()


def _weighed(shards: list[Shard]) -> list[Task]:
    """A shard with far more input than most starts first, or the others would end long before it."""
    tasks = [Task(_in_worker, (), shard, f"shard {shard.get('rank') or 0}") for shard in shards]
    inputs = [shard["shard"] for shard in shards]
    # Measuring reads a page of every batch, and says nothing of rows that are picked by indices.
    if sum(len(each.data._batches) for each in inputs) > 1000 or inputs[0]._indices is not None:
        return tasks
    sizes = [each.data.nbytes for each in inputs]
    limit = 1.5 * sorted(sizes)[(len(sizes) - 1) // 2]
    return [replace(task, heavy=size > limit) for task, size in zip(tasks, sizes)]


def _pickle_own_part(shard: Shard) -> bytes:
    """Pickle the arguments in which a shard differs.

    A worker unpickles them only if it helps with that shard.
    """
    return bytes(sys.modules["dill"].dumps({name: shard[name] for name in _DIFFERING if name in shard}))


def _in_worker(
    _map_single: Callable[..., Iterator[Step]],
    _sharing: Sharing,
    _token: str | None,
    _others: dict[str, bytes],
    **shard: Any,
) -> Iterator[Step]:
    """`_token` names the lease that the rank may have taken for this shard."""
    call = TransformCall("shard", shard, _sharing)
    with _sharing.or_stock("take over the rank's lease"):
        if _token is not None:
            file = _sharing.file(os.fspath(shard["cache_file_name"]), shard, _token)
            if file.lease.held():
                call.file = file
            elif not is_applied("map-resume"):  # With it, a worker may be started only to take pieces.
                _sharing.refuse("its rank has stopped waiting for other ranks")
    with inside(call):
        yield from _map_single(**shard)
    # One limit for all the shards, or each that a dead or stopped rank has begun would be waited out in turn.
    until = time.monotonic() + min(_sharing.settings.lease_seconds, _sharing.settings.stall_seconds)
    for target, pickled in _others.items():
        if os.path.isdir(_filenames.pieces(target)):
            other = {**shard, **sys.modules["dill"].loads(pickled)}
            pieces = find(_MAP_RESUME).in_pieces(without_steps(_map_single), other, _sharing)
            while pieces is not None and (
                pieces.help() or (time.monotonic() < until and pieces.will_need_help())
            ):
                time.sleep(0.005)
