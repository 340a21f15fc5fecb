"""One transform's dealings with its cache files: find them, or lease, write and publish them."""

from __future__ import annotations

import functools
import os
from contextlib import suppress
from typing import Any, Callable

from hfpatch._log import log
from hfpatch._mechanisms.host import processes
from hfpatch._mechanisms.host.backoff import Backoff
from hfpatch._mechanisms.leases import arrow_stream, files
from hfpatch._mechanisms.leases.claim import Claim, Outcome
from hfpatch._mechanisms.leases.lease import Lease, Timing


def is_whole(path: str) -> bool:
    return os.path.exists(path) and not arrow_stream.is_cut(path)


def is_reusable(path: str) -> bool:
    """Like `is_whole`, and says so if the file has to be made again."""
    if not arrow_stream.is_cut(path):
        return os.path.exists(path)
    with suppress(OSError):
        _report_cut(path, os.stat(path).st_mtime_ns, os.path.getsize(path))
    return False


@functools.lru_cache(maxsize=None)  # Stock may ask about one file several times.
def _report_cut(path: str, *version: int) -> None:
    log.warning("the cache file %s was cut short. Computing it again.", path)


class Transform:
    """Takes one lease at most, named for the first file that it touches, and keeps it until closed.

    So a transform with two files cannot deadlock, and each process reads back its own result.
    """

    def __init__(
        self,
        timing: Timing,
        outer: Transform | None = None,
        token: str | None = None,
        trace: Callable[[str], None] = lambda path: None,
    ) -> None:
        """We never wait for the file of the `outer` transform, inside which this one runs.

        With `token`, our parent has claimed the file for us. `trace` is told what a sudden end would leave.
        """
        self.temporary: list[str] = []
        self._timing, self._outer, self._token, self._trace = timing, outer, token, trace
        self._backoff = Backoff()
        self._lease: Lease | None = None
        self._claimed = False  # it is known that we are the one to compute
        self._nested = False

    def __enter__(self) -> Transform:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """After this it can serve another file."""
        lease, written, self._lease, self.temporary = self._lease, self.temporary, None, []
        for path in written:
            files.remove(path)
        if lease is not None:
            lease.release()
            if written:
                files.raise_if_full(error, lease.target)

    def claim(self, path: str, lease: Lease | None = None) -> Claim:
        return Claim(lease or Lease(path, self._timing), lambda: is_whole(path), True, self._backoff)

    def about(self, path: str) -> Lease:
        """Name the first file."""
        if self._lease is None:
            lease = Lease(path, self._timing, self._token)
            self._nested, self._lease, self._claimed = self._writes(lease.target), lease, bool(self._token)
            if self._token is None:
                self._trace(lease.record)
                self._trace(lease.path)
        return self._lease

    def _writes(self, target: str) -> bool:
        ours = self._lease is not None and self._lease.target == target
        return ours or (self._outer is not None and self._outer._writes(target))

    def find(self, path: str) -> bool:
        """True once `path` is there, and False if it is for us to compute."""
        lease = self.about(path)
        if not self._claimed and not self._nested:
            self._claimed = self.claim(path, lease).wait() is not Outcome.DONE
            return not self._claimed
        return False

    def advance(self) -> None:
        """Some rows are done."""
        if self._lease is not None:
            self._lease.progress += 1
            if not self.temporary:  # The function returns nothing, so there is nothing to wait for.
                self._lease.release()

    def create(self, make: Callable[..., Any], folder: str) -> Any:
        """Call ``make(prefix)`` for a temporary file that a successor will clear away if we die."""
        try:
            file = make(os.path.basename(self._lease.scratch) if self._lease else "tmp")
        except OSError as error:
            raise files.unwritable(error, f"a cache file in {folder}") from error
        self.temporary.append(file.name)
        return file

    def publish(self, source: str, path: str) -> None:
        lease = self.about(path)
        if not self._claimed and not self._nested and not lease.held():
            Claim(lease, None, impatient=True).wait()
        with suppress(OSError):  # Now, since others may open it the moment that it appears.
            os.chmod(source, 0o666 & ~processes.umask())
        # Whoever lost the lease, or gave up on its holder, yields to a result that is there.
        yields = self._claimed and not lease.held() and not arrow_stream.is_cut(path)
        files.publish_file(source, path, overwrite=not yields)
