"""stream-exit: a process that leaves a Parquet stream unfinished exits at once, with its own exit code.

From 3.2 stock reads Parquet with Arrow's scanner, whose threads read ahead through a Python file. One that
asks for the GIL while Python finalizes is ended on the spot. That aborts the process, or leaves the scanner
waiting for it for ever. So before Python finalizes, each scan is closed, and Arrow is given time to let go of
its file.
See https://github.com/apache/arrow/issues/45214
"""

from __future__ import annotations

import atexit
import itertools
import os
import threading
import time
import weakref
from dataclasses import dataclass, field
from typing import IO, Any, Generator, Iterator

from hfpatch import _decisions
from hfpatch._engine.call import Call

NO_PAUSE = 0  # Stock's own remedy, from 5.0, is a pause whenever a shuffled stream ends.

_PATIENCE_SECONDS = 3.0
_GRACE_SECONDS = 0.02  # for the thread that lets go of the file, to let go of its buffers too


class _File:
    """The file as Arrow holds it. Nothing else does, so it lives just as long as Arrow's use of it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def __getattr__(self, name: str) -> object:
        return getattr(self._file, name)


@dataclass(eq=False)
class _Scan:
    tables: Generator[object, None, None]
    lock: threading.Lock = field(default_factory=threading.Lock)  # held by whoever is inside `tables`
    is_closed: bool = False  # for the exit


_files: weakref.WeakSet[_File] = weakref.WeakSet()
_scans: weakref.WeakSet[_Scan] = weakref.WeakSet()
_has_failed = threading.Event()  # The traceback of a scan that has failed keeps its file alive.
_is_registered = threading.Event()
_is_exiting = threading.Event()


def noting_files(stock: Any) -> object:
    class ParquetFileFormat(stock):  # type: ignore[misc]
        def make_fragment(self, file: IO[bytes]) -> object:
            _files.add(held := _File(file))
            return super().make_fragment(held)

    return ParquetFileFormat


def scan_tables(call: Call) -> Iterator[object]:
    count = 0
    if not _is_registered.is_set():
        _register()
    while True:
        # A daemon thread is about to be ended, and must not give Arrow another file first.
        if _is_exiting.is_set() and threading.current_thread() is not threading.main_thread():
            time.sleep(2 * _PATIENCE_SECONDS)
        _scans.add(scan := _Scan(call()))
        tables = itertools.islice(scan.tables, count, None)
        while (table := _next(scan, tables)) is not None:
            count += 1
            yield table
        if not scan.is_closed:
            return


def _next(scan: _Scan, tables: Iterator[object]) -> object:
    with scan.lock:
        try:
            return next(tables, None)
        except BaseException:
            _has_failed.set()
            raise


def _end_scans() -> None:
    _is_exiting.set()
    if not _files:
        return
    _decisions.fired("stream-exit", "it ended a Parquet scan before the exit")
    deadline = time.monotonic() + (_PATIENCE_SECONDS / 10 if _has_failed.is_set() else _PATIENCE_SECONDS)
    for scan in list(_scans):
        if scan.lock.acquire(timeout=max(deadline - time.monotonic(), 0)):
            scan.is_closed = True
            scan.tables.close()
            scan.lock.release()
    while _files and time.monotonic() < deadline:
        time.sleep(0.002)
    time.sleep(_GRACE_SECONDS)


class _AfterExitHandlers:
    """Python lets go of the handlers' arguments after it has run them all, and before it finalizes.

    A handler of our own would run before any that the job had registered earlier, which may still read.
    """

    def __del__(self) -> None:
        if threading.main_thread().is_alive():  # The job has run or cleared the handlers itself, and goes on.
            _is_registered.clear()
        else:
            _end_scans()


def _register() -> None:
    _is_registered.set()
    atexit.register(id, _AfterExitHandlers())


def _forget() -> None:
    """A fork has none of Arrow's threads."""
    _files.clear()
    _scans.clear()


_register()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
