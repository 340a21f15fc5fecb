"""map-resume: a shard is computed in pieces, which outlive a kill and which idle processes take.

The holder of the shard's lease runs stock's shard function on each piece that nobody else has, and joins
them under stock's name. Whoever waits for that shard, or has finished its own, takes pieces too. The first
piece decides the types, as the first batch does on stock. It is opt-in because state in the
function no longer runs through a whole shard. It needs cache-lock.

Some calls differ from stock. If the first batch draws no random number and a later one does, ranks may have
shared out pieces already, and so get other draws. A shard that starts again in one piece shows the function
its early rows twice. If several shards raise, the error may be another shard's. The waits for a dead host's
first pieces can add up, at one lease time each.

See https://github.com/huggingface/datasets/issues/5089
"""

from __future__ import annotations

import inspect
import os
import sys
import tempfile
from contextlib import suppress
from typing import Any, Callable, Generator, Iterator

from hfpatch import _decisions
from hfpatch._caches.cached_shard import load_shard
from hfpatch._caches.sharing import Sharing
from hfpatch._caches.transform_call import inside
from hfpatch._host import processes
from hfpatch._host.backoff import Backoff
from hfpatch._log import log
from hfpatch._pools.workers import child
from hfpatch._sharing.leases import files, pieces
from hfpatch._sharing.leases.cache_file import CacheFile, is_whole
from hfpatch._sharing.leases.claim import Outcome
from hfpatch._stock import Step


class _Uneven(Exception):
    """The function returns None or {} for some rows. What stock then does depends on where a shard ends."""


class InPieces:
    """One shard. `run` is stock's shard function, and `options` are its arguments."""

    def __init__(
        self, run: Callable[..., Any], options: dict[str, Any], sharing: Sharing, spans: list[pieces.Span]
    ) -> None:
        self._run, self._options, self._sharing = run, options, sharing
        target = sharing.target(options["cache_file_name"], options)
        self._pieces = pieces.Pieces(target, sharing.key, spans, sharing.settings)
        self._file: CacheFile | None = None  # set if this process holds the shard's lease
        self._has_checked = False
        self._features = options.get("features")
        self._in_pieces = True
        # The function is uneven, or later pieces could not be given the first one's types. A column may have
        # none yet, which null-columns mends only in a whole shard, or one that no feature describes.
        self._needs_whole = False

    def compute(self, file: CacheFile) -> Iterator[Step]:
        """Yield what stock's shard function does, as the holder of the shard's lease."""
        self._file = file
        rank = self._options.get("rank")
        counted = 0
        joined = False
        try:
            while not joined:
                self._pieces.open()
                self._note_kept_pieces()
                try:
                    for _, done, rows in self._finish(file):
                        counted += 0 if done else rows
                        yield rank, done, rows
                        if done:
                            return
                    joined = True
                except FileNotFoundError:  # A successor, or `hfpatch clean`, has cleared the pieces away.
                    joined = (
                        self._sharing.is_filed(self._options["cache_file_name"], self._options)
                        if self._sharing.reuse
                        else is_whole(file.path)
                    )
                    if not joined and (self._pieces.is_open() or not self._in_pieces):
                        raise
        finally:
            self._pieces.leave()
        (_, _, total), loaded = load_shard(self._options)
        yield from ((rank, False, total - counted), loaded)

    def _note_kept_pieces(self) -> None:
        with suppress(FileNotFoundError):
            if kept := len(self._pieces.spans) - len(self._pieces.missing()):
                shard = self._options.get("rank") or 0
                _decisions.resumed(f"{kept} of {len(self._pieces.spans)} pieces of shard {shard} were kept")
                _decisions.fired("map-resume", "it went on from the pieces of an earlier run")

    def _finish(self, file: CacheFile) -> Iterator[Step]:
        backoff = Backoff()
        while spans := self._ready():
            span = self._claim(spans)
            if span is None:
                file.lease.progress += 1  # The piece's own lease shows whether its holder moves.
                backoff.sleep()
                continue
            with suppress(_Uneven):
                if not (yield from self._take(span)):  # The function returns nothing, so there is no file.
                    self._give_up_pieces()
                    yield from self._compute((span[1], len(self._options["shard"])), None)
                    yield None, True, self._options["shard"]
        if self._needs_whole:
            _decline("its types or its rows are uneven")
            self._give_up_pieces()
            yield from self._run(**self._options)
        lock = self._pieces.lock_to_join()
        try:
            lock.wait()
            folder = os.path.dirname(self._pieces.target)
            with file.create(lambda prefix: _new_file(prefix, folder), folder) as joined:
                self._pieces.join(joined)
            with suppress(OSError):  # Some mounts have no modes.
                os.chmod(joined.name, 0o666 & ~processes.umask())
            self._sharing.publish(file, joined.name, os.fspath(self._options["cache_file_name"]))
            self._pieces.remove()
            pieces.discard(file.path)  # Other work under this name may have left some.
        finally:
            lock.lease.release()

    def _give_up_pieces(self) -> None:
        self._in_pieces = False
        self._pieces.remove()

    def help(self) -> bool:
        """Compute one piece for the shard's holder. Return whether there was one."""
        with suppress(FileNotFoundError, _Uneven):  # It has been joined, or is to be computed whole.
            # The holder's first piece shows whether the function changes its process.
            proven = self._pieces.has(self._pieces.spans[0]) and self._sharing.shared is not None
            span = self._claim(self._ready()) if proven else None
            if span is not None:
                _decisions.fired("map-resume", "it took a piece of another process's shard")
                for _ in self._take(span):
                    child.report_progress()
                return self._pieces.has(span)
        return False

    def will_need_help(self) -> bool:
        """Whether a live process is computing the first piece, after which the others can be taken."""
        with suppress(FileNotFoundError):
            if (spans := self._ready()) and spans[0] == self._pieces.spans[0]:
                holder = self._pieces.claim(spans[0]).lease.holder
                return holder.look(replace_dead=True) and not holder.stalled
        return False

    def _ready(self) -> list[pieces.Span]:
        """The missing pieces that can be computed now."""
        if self._needs_whole:
            return []
        missing = self._pieces.missing()
        if self._features is None:
            if (first := self._pieces.spans[0]) in missing:
                return [first]
            with open(self._pieces.path(first), "rb") as file:
                stream = sys.modules["pyarrow"].ipc.open_stream(file)
                self._features = sys.modules["datasets"].Features.from_arrow_schema(stream.schema)
                self._needs_whole = (
                    next(iter(stream), None) is None
                    or ": null" in stream.schema.to_string(show_schema_metadata=False)
                    or not stream.schema.equals(self._features.arrow_schema)
                )
        return [] if self._needs_whole else missing

    def _claim(self, spans: list[pieces.Span]) -> pieces.Span | None:
        return next(
            (s for s in spans if self._pieces.claim(s).poll() in (Outcome.HELD, Outcome.UNLEASED)), None
        )

    def _take(self, span: pieces.Span) -> Generator[Any, None, bool]:
        """Return whether the function gave anything to write."""
        lease = self._pieces.claim(span).lease
        try:
            for step in self._compute(span, lease.scratch):
                lease.progress += 1
                yield step
            if not os.path.exists(lease.scratch):
                return False
            thoroughly = not self._has_checked
            self._has_checked = True
            if self._sharing.check(self._file, thoroughly):
                files.publish_file(lease.scratch, self._pieces.path(span))
            elif self._file is not None:
                # The function has changed this process, so no other process's piece equals ours.
                self._pieces.go_alone(span, lease.scratch)
            return True
        except Exception as error:
            files.raise_if_full(error, self._pieces.target)
            raise
        finally:
            files.remove(lease.scratch)
            lease.release()

    def _compute(self, span: pieces.Span, path: str | None) -> Iterator[Any]:
        options = self._options
        # Whether the function gives rows. A piece with a file follows only pieces that have one.
        gives = [path is not None] if span[0] else []

        def function(*args: object, **kwargs: object) -> object:
            result = options["function"](*args, **kwargs)
            if not gives:
                gives.append(result is not None)
            if gives[0] != (result is not None) or (type(result) is dict and not result and span[0]):
                self._needs_whole = True
                raise _Uneven
            return result

        piece = {
            "function": function,
            "offset": options.get("offset", 0) + span[0],
            "cache_file_name": path,
            "features": self._features,
        }
        with inside(None):  # The piece's own lease covers stock's file operations.
            steps = self._run(**{**options, **piece, "shard": options["shard"].select(range(*span))})
            yield from (step for step in steps if not step[1])


def _new_file(prefix: str, folder: str) -> Any:
    return tempfile.NamedTemporaryFile("wb", prefix=prefix, dir=folder, delete=False)


def in_pieces(run: Callable[..., Any], options: dict[str, Any], sharing: Sharing) -> InPieces | None:
    """None if the shard cannot be cut."""
    batched = options.get("batched")
    rows = len(options["shard"])
    batch = options.get("batch_size" if batched else "writer_batch_size") or 0
    if batch > 0 and batched and options.get("drop_last_batch"):
        rows -= rows % batch
    if sharing.shared is None:
        return None
    if not 0 < batch < rows:
        _decline("a shard is no more than one batch")
    elif options["shard"].list_indexes():
        _decline("the dataset has a search index")
    elif inspect.iscoroutinefunction(options.get("function")):
        _decline("the function is async, and each piece would get another event loop")
    else:
        return InPieces(run, options, sharing, pieces.cut(rows, batch))
    return None


def _decline(why: str) -> None:
    log.info("map-resume keeps no pieces: %s.", why)
    _decisions.declined("map-resume", why)
