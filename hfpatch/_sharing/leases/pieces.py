"""One Arrow stream, made in pieces by any number of processes and then joined.

The pieces lie in a hidden folder beside the file, each under a lease of its own.
docs/formats.md describes the format, which other hfpatch releases also read.
"""

from __future__ import annotations

import functools
import os
import shutil
import stat
from typing import IO, Tuple

from hfpatch import _filenames
from hfpatch._faults import suppress
from hfpatch._host import mounts
from hfpatch._sharing.leases import arrow_stream, files, rights
from hfpatch._sharing.leases.cache_file import is_whole
from hfpatch._sharing.leases.claim import WHILE_USEFUL, Claim
from hfpatch._sharing.leases.holder import Timing
from hfpatch._sharing.leases.lease import Lease

Span = Tuple[int, int]  # of rows

_PIECES = 32


def cut(rows: int, batch: int) -> list[Span]:
    """The first piece is one batch, as the others may have to wait for it."""
    step = batch * max(1, rows // batch // _PIECES)
    starts = [0, *range(batch, rows, step)]
    return list(zip(starts, [*starts[1:], rows]))


def discard(target: str) -> None:
    """Delete the pieces of `target`. Their folder is renamed first, so that nobody finds half of them."""
    aside = _filenames.discarded(_filenames.scratch(target, os.urandom(8).hex()))
    with suppress(OSError):
        os.rename(_filenames.pieces(target), aside)
        files.remove(aside)


class Pieces:
    def __init__(self, target: str, key: str, spans: list[Span], timing: Timing) -> None:
        """`key` names the work, since `target` may be a name that the user gives to several things."""
        self.target = files.locate(target)
        self.spans = spans
        self._shared = self._folder = _filenames.pieces(self.target)
        self._key, self._timing = key, timing
        self._claims: dict[Span, Claim] = {}
        self._whole: set[Span] = set()

    def path(self, span: Span) -> str:
        return _filenames.piece(self._folder, self._key, *span)

    def open(self) -> None:
        os.makedirs(self._folder, exist_ok=True)
        is_open_to_all = os.stat(self._folder).st_mode & stat.S_IWOTH
        rights.admit_writers(self._folder)
        if is_open_to_all:  # Earlier releases made it so in a folder that only a group may write to.
            self._remove_those_of_strangers()

    def _remove_those_of_strangers(self) -> None:
        with files.unless_gone():
            for name in os.listdir(self._folder):
                with files.unless_gone():
                    path = os.path.join(self._folder, name)
                    if not rights.could_write_in(os.path.dirname(self.target), os.lstat(path)):
                        files.remove(path)

    def is_open(self) -> bool:
        return os.path.isdir(self._folder)

    def has(self, span: Span) -> bool:
        if span not in self._whole and is_whole(self.path(span)):
            self._whole.add(span)
        return span in self._whole

    def missing(self) -> list[Span]:
        """Raises FileNotFoundError once the pieces have been removed."""
        mounts.revalidate(self._folder)
        names = set(os.listdir(self._folder))
        listed = {span for span in self.spans if os.path.basename(self.path(span)) in names}
        self._whole &= listed
        return [span for span in self.spans if span not in listed or not self.has(span)]

    def claim(self, span: Span) -> Claim:
        """A piece also counts as done once its folder has gone, which is after the join."""
        if span not in self._claims:
            done = functools.partial(self._is_done, span)
            lease = Lease(self.path(span), self._timing)
            lease.key = self._key
            lease.is_optional = True
            self._claims[span] = Claim(lease, done, WHILE_USEFUL)
        return self._claims[span]

    def _is_done(self, span: Span) -> bool:
        return self.has(span) or not self.is_open()

    def go_alone(self, span: Span, file: str) -> None:
        """Keep `file` as the piece `span`, in a folder of our own. The earlier pieces come along."""
        if self._folder == self._shared:
            earlier = {each: self.path(each) for each in self.spans if each < span and self.has(each)}
            self._folder = _filenames.scratch(self.target, os.urandom(8).hex())
            self._claims = {}
            self._whole = set()
            self.open()
            for each, path in earlier.items():
                shutil.copyfile(path, self.path(each))
        os.rename(file, self.path(span))

    def join(self, file: IO[bytes]) -> None:
        """Write the schema of the first piece, and every piece's batches."""
        arrow_stream.join(self.path(self.spans[0]), [self.path(span) for span in self.spans], file)

    def lock_to_join(self) -> Claim:
        """One file of a folder is joined at a time, so only its rows are on disk twice."""
        return Claim(Lease(_filenames.joining(self.target), self._timing), None, WHILE_USEFUL)

    def remove(self) -> None:
        if self._folder == self._shared:  # Otherwise another process may be at work in the shared one.
            discard(self.target)

    def leave(self) -> None:
        """Shared pieces stay for the next job."""
        if self._folder != self._shared:
            files.remove(self._folder)
        with suppress(OSError):
            os.rmdir(self._shared)
