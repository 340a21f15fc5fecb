"""Sends the file operations of stock's cached transforms through a `CacheFile`.

Each such method runs inside a `TransformCall`. Stock's own look for the file, its temporary file and its
move, which lie in between, then find, create and publish the file.

A signal handler never waits for the lease of the call that it has interrupted. If the handler was set before
that call, the call gives its lease up after about 2 s. A handler that repeats a `map` with workers can lose
10 s.
"""

from __future__ import annotations

import os
import sys
from contextlib import contextmanager
from typing import IO, Iterable, Iterator

from hfpatch import _decisions, _filenames
from hfpatch._caches import work
from hfpatch._caches.sharing import Sharing
from hfpatch._caches.stock_hashes import StockHashes
from hfpatch._caches.transform_call import TransformCall, current, inside
from hfpatch._engine import gates, settings
from hfpatch._engine.call import Call
from hfpatch._engine.loading import find, is_applied
from hfpatch._faults import or_stock
from hfpatch._log import log, warn_once
from hfpatch._pools.workers import child
from hfpatch._sharing.leases import entries, files, pieces
from hfpatch._sharing.leases.cache_file import is_reusable
from hfpatch._stock import ARROW, Dataset

_REORDERINGS = ("sort", "shuffle", "train_test_split")
_TRUST = "If it acts alike in every process and run, set HFPATCH_SHARE=trust."
_FEW_ROWS = 1000  # To reorder so few costs less than a lease.


# The call


def begin(call: TransformCall, outer: TransformCall | None = None) -> None:
    with or_stock("read the arguments of the call"):
        if outer is not None and outer.method == "filter" and outer.sharing is not None:
            # `filter` has hashed the function, and gives `map` the fingerprint.
            hashes = outer.sharing.hashes
        else:
            hashes = StockHashes(call.arguments.get("function"), call.arguments.get("fn_kwargs"))
        call.sharing = Sharing(call.arguments, settings.current(), hashes, is_map=call.method == "map")


def end(call: TransformCall, result: Dataset | None) -> None:
    if (sharing := call.sharing) is not None:
        # Before 2.10 stock writes the `cache_file_name` of a dataset in memory without looking for it.
        if result is not None and call.arguments.get("cache_file_name") and not call.looks:
            sharing.refuse("this release reads no cache of a dataset in memory")
            sharing.missed += [
                file["filename"]
                for file in result.cache_files
                if file not in call.arguments["self"].cache_files
            ]
        if result is not None and call.method == "map" and gates.loaded("datasets") < (2, 10):
            with sharing.or_stock("note what the workers have copied"):
                sharing.note_copies([file["filename"] for file in result.cache_files])
        with sharing.or_stock("leave the other processes"):
            sharing.end(succeeded=result is not None)
        if (
            sharing.takes_leases
            and sharing.reason is not None
            and (sharing.missed or call.spans or (call.method == "map" and not call.looks))
        ):
            name = work.function_name(call.arguments.get("function"))
            what = f"the map of {name}" if call.method == "map" else call.method
            log.info("%s is not shared between ranks: %s.", what, sharing.reason)
            if call.method != "map":
                return
            for patch in filter(is_applied, ("map-resume", "ranks-help")):
                log.info("%s does nothing for %s, since that is not shared.", patch, what)
                _decisions.declined(patch, f"the map is not shared: {sharing.reason}")
                is_wanted = patch == "map-resume" or find("_sharing.ranks.ranks_help").is_in_block()
                if is_wanted and sharing.lacks_proof and sharing.settings.share != "trust":
                    warn_once(
                        f"{patch} does nothing for {what}: {sharing.reason}. {_TRUST}", f"{patch} {what}"
                    )


@contextmanager
def computing(call: TransformCall) -> Iterator[None]:
    """Runs around stock's work on one cache file, and releases the file afterwards."""
    failure = None
    try:
        yield
    except BaseException as error:
        failure = error
        raise
    finally:
        file = call.file
        call.file = None
        call.target = None
        if file is not None:
            with or_stock("release the cache file", passes=(OSError,)):
                file.close(failure)


def _run_stock(stock: Call, call: TransformCall) -> Dataset:
    with inside(call), computing(call):
        result: Dataset = stock()
        if call.sharing is not None and call.file is not None:
            call.sharing.hand_over(call.file, call.shard)
        return result


def _transform(method: str, stock: Call) -> object:
    call = TransformCall(method, stock.arguments())
    result: Dataset | None = None
    begin(call)
    try:
        result = _run_stock(stock, call)
        return result
    finally:
        end(call, result)


def sort(stock: Call) -> object:
    return _transform("sort", stock)


def shuffle(stock: Call) -> object:
    return _transform("shuffle", stock)


def split(stock: Call) -> object:
    return _transform("train_test_split", stock)


def select(stock: Call) -> object:
    """`sort`, `shuffle` and the split write their files through `select`.

    A job's own call of `select` never reads its file, so it shares none.
    """
    call = current.get()
    if stock.get("indices_cache_file_name") is None or (call is not None and call.method in _REORDERINGS):
        return stock()
    return _transform("select", stock)


def clean_up(stock: Call) -> object:
    """Stock deletes the cache files beside a dataset's first file. Delete their pieces and entries too."""
    removed = stock()
    with or_stock("delete the pieces and the entries of maps"):
        for file in stock.args[0].cache_files[:1]:
            folder = os.path.dirname(file["filename"])
            for name in os.listdir(folder):
                target, ending = os.path.splitext(name[1:])
                is_stocks = target.startswith("cache-") and target.endswith(".arrow")
                if ending == _filenames.PIECES and (is_stocks or target.startswith(_filenames.KEYED)):
                    pieces.discard(os.path.join(folder, target))
            entries.remove_stale(folder)
    return removed


def old_shard(stock: Call) -> object:
    """Before 2.10 a shard looks in the cache itself: first in the rank, and again in its worker."""
    call = current.get()
    if call is None or call.method != "map" or call.shard is not None:
        call = TransformCall("map", stock.arguments())
        begin(call)
        if call.sharing is not None:
            call.sharing.refuse("a spawned worker knows nothing of its rank's key")
    call.shard = stock.arguments()
    try:
        return _run_stock(stock, call)
    except sys.modules[ARROW].NonExistentDatasetError:  # The rank has asked, and a worker is to compute it.
        # Stock looks for no file of a shard in memory, so the last look may be another shard's.
        if call.sharing is not None and call.looks and call.shard["self"].cache_files:
            with call.sharing.or_stock("prepare the shards"):
                if (path := next(reversed(call.looks))) in call.sharing.missed:
                    call.sharing.refuse("its suffix_template gives several shards one file")
                call.sharing.missed.append(path)
                call.sharing.decide(path)
                call.sharing.enter_room_for_workers(path, call.shard)
        raise
    finally:
        call.shard = None


def count_rows(bar: Call) -> object:
    """Before 2.10 a shard is a plain function, and only its progress bar shows that it moves."""
    bar.wrap_first(_counted)
    return bar()


def _counted(rows: Iterable[object]) -> Iterator[object]:
    for row in rows:
        yield row
        if (call := current.get()) is not None and call.sharing is not None and call.file is not None:
            call.sharing.note_progress(call.file, bool(call.file.temporary))


# What stock does inside it


def note_hash(stock: Call) -> object:
    call = current.get()
    if call is None or call.sharing is None:
        return stock()
    return call.sharing.hashes.note(stock.get("value"), stock)


def exists(stock: Call) -> object:
    call = current.get()
    path = stock.args[0]
    if call is None or call.sharing is None or (call.file is not None and path in call.file.temporary):
        return stock()
    found = None
    with call.sharing.or_stock("look in the cache"):
        found = _look(call, call.sharing, os.fspath(path))
    if found is None:
        found = stock()
    if found and path not in call.looks and os.path.basename(os.fsdecode(path)).startswith("cache-"):
        files.note_use(path)  # for `hfpatch prune`
    call.looks.setdefault(path, found)
    return found


def _look(call: TransformCall, sharing: Sharing, path: str) -> bool:
    if call.target is not None:  # Only the first file of a transform is waited for.
        return is_reusable(path)
    if call.method not in _REORDERINGS and call.shard is None:  # From 2.10, `shards.py` deals with a miss.
        return sharing.is_cached(path)
    call.target = path
    shard = call.shard or {}
    if shard.get("cache_only"):  # Only the worker looks under the key, since it gives the shard its name.
        return sharing.is_cached(path)
    # On stock a worker looks at once. Ours may start after a process with other work has published there.
    in_worker = shard.get("rank") is not None
    # A worker may hash the unpickled function to another name than its rank did. So it does take a file
    # that was there before the call.
    if (not in_worker or sharing.was_there_at_first(path)) and sharing.is_cached(path):
        return True
    if call.method in _REORDERINGS and len(call.arguments["self"]) <= _FEW_ROWS:
        sharing.is_trivial = True
        return False
    sharing.missed.append(path)
    sharing.decide(path)
    if call.shard is not None and sharing.is_filed(path, call.shard):
        return True
    call.file = sharing.file(path, call.shard)
    return sharing.find(call.file, in_worker)


def temporary_file(stock: Call) -> object:
    call = current.get()
    if call is None or call.sharing is None:
        return stock()

    def make(prefix: str) -> IO[bytes]:
        stock.kwargs.setdefault("prefix", prefix)
        file: IO[bytes] = stock()
        return file

    with call.sharing.or_stock("make the temporary file", OSError):
        if (target := call.target or call.arguments.get("indices_cache_file_name")) is not None:
            call.file = call.file or call.sharing.file(os.fspath(target), call.shard)
            file = call.file.create(make, stock.get("dir"))
            call.sharing.guard(call.file)
            return file
    return stock()


def move(stock: Call) -> object:
    call = current.get()
    source, path = stock.args[:2]
    if call is None or call.sharing is None or call.file is None or source not in call.file.temporary:
        return stock()
    child.report_finishing()
    with call.sharing.or_stock("publish the cache file", OSError):
        call.sharing.publish(call.file, source, os.fspath(path))
    return stock() if os.path.exists(source) else None


def chmod(stock: Call) -> None:
    try:
        stock()
    except PermissionError:
        # The file that was kept may be another user's, and ours had its mode before it was published.
        if current.get() is None:
            raise


def note_bar(stock: Call) -> object:
    """Note the bar of the `map` itself. Stock's formatters make one over each row, and that holds the row."""
    bar = stock()
    if "total" in stock.kwargs and (call := current.get()) is not None and call.bar is None:
        call.bar = stock.args[0] if bar is None else bar  # From 2.16 this is its `__init__`.
    return bar
