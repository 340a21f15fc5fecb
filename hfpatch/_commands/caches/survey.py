"""Walks a cache folder without following links, and says what each thing in it is."""

from __future__ import annotations

import enum
import os
import re
import stat
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Iterator

from hfpatch import _filenames
from hfpatch._host import processes
from hfpatch._sharing.leases import arrow_stream, entries, files, holder

OLD_SECONDS = 7 * 86400.0  # A job may be suspended, or wait in the queue with its pieces, for days.

_SCRATCH = re.compile(re.escape(_filenames.SCRATCH) + "([0-9a-f]{16})")
_TEMPORARY = re.compile(r"tmp([0-9a-f]{12})?[a-z0-9_]{8}")


class Kind(enum.Enum):
    FILE = "file"
    LEASE = "lease"
    SCRATCH = "scratch"
    PIECES = "pieces"
    TICKETS = "tickets"
    TEMPORARY = "temporary file"
    ENTRY = "entry of a deleted result"
    INCOMPLETE = "incomplete build"


@dataclass
class Item:
    path: str
    kind: Kind
    size: int  # in bytes, with all that is in it
    changed: float  # the latest time of change, likewise
    token: str | None = None  # of the lease that a scratch file goes with


@dataclass
class Hold:
    """One record of a lease."""

    path: str
    record: dict[str, Any]
    state: str  # alive, silent or dead
    changed: float


def default_folder() -> str:
    home = os.environ.get("HF_HOME") or os.path.join(
        os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface"
    )
    return os.path.expandvars(os.environ.get("HF_DATASETS_CACHE") or os.path.join(home, "datasets"))


def root(typed: str) -> str:
    folder = os.path.realpath(os.path.expanduser(typed))
    os.scandir(folder).close()  # for its error
    return folder


def walk(folder: str, problems: list[str]) -> Iterator[Item]:
    """A folder that is litter is one item. Those that cannot be read are added to `problems`."""
    shown = time.monotonic()
    for count, item in enumerate(_items(folder, problems), 1):
        if time.monotonic() - shown > (0.5 if sys.stderr.isatty() else 10):
            shown = time.monotonic()
            print(f"{count:,} files so far", end="\r" if sys.stderr.isatty() else "\n", file=sys.stderr)
        yield item


def _items(folder: str, problems: list[str]) -> Iterator[Item]:
    pending, linked = [folder], set()
    while pending:
        for entry, status in _entries(pending.pop(), problems):
            kind, is_folder = _kind(entry, status), stat.S_ISDIR(status.st_mode)
            if kind is Kind.FILE and is_folder:
                pending.append(entry.path)
                continue
            item = Item(entry.path, kind, 0 if is_folder else status.st_size, status.st_mtime)
            if not is_folder and status.st_nlink > 1:  # It takes room once, whichever name is found first.
                item.size *= (status.st_dev, status.st_ino) not in linked
                linked.add((status.st_dev, status.st_ino))
            item.token = found[1] if kind is Kind.SCRATCH and (found := _SCRATCH.match(entry.name)) else None
            if is_folder:
                _add_contents(item, item.path, problems)
            yield item


def _add_contents(item: Item, folder: str, problems: list[str]) -> None:
    for entry, status in _entries(folder, problems):
        item.changed = max(item.changed, status.st_mtime)
        if stat.S_ISDIR(status.st_mode):
            _add_contents(item, entry.path, problems)
        elif stat.S_ISREG(status.st_mode):
            item.size += status.st_size


def _entries(folder: str, problems: list[str]) -> Iterator[tuple[os.DirEntry[str], os.stat_result]]:
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    yield entry, entry.stat(follow_symlinks=False)
    except OSError as error:
        if error.errno not in files.MISSING:
            problems.append(f"cannot read {folder}: {error.strerror}")


def _kind(entry: os.DirEntry[str], status: os.stat_result) -> Kind:
    name = entry.name
    if _SCRATCH.match(name):
        return Kind.SCRATCH
    if stat.S_ISDIR(status.st_mode):
        ours = {
            _filenames.LEASE: Kind.LEASE,
            _filenames.PIECES: Kind.PIECES,
            _filenames.WAITING_ROOM: Kind.TICKETS,
        }
        if name.startswith(".") and (ending := os.path.splitext(name)[1]) in ours:
            return ours[ending]
        # Stock names a build by its version or hash. A saved dataset is finished, whatever its name.
        is_build = re.fullmatch(r"([0-9a-f]{16,64}|\d+\.\d+\.\d+)\.incomplete", name)
        if is_build and not os.path.lexists(os.path.join(entry.path, "state.json")):
            return Kind.INCOMPLETE
    elif name.startswith(f".{_filenames.KEYED}") and name.endswith(_filenames.ENTRY):
        return Kind.ENTRY if stat.S_ISREG(status.st_mode) and entries.is_stale(entry.path) else Kind.FILE
    elif status.st_mode == stat.S_IFREG | 0o600 and _TEMPORARY.fullmatch(name):
        with suppress(OSError), open(entry.path, "rb") as file:
            # The user's own file may have such a name, so it must also be an Arrow stream with no end.
            if file.read(4) == b"\xff" * 4 and arrow_stream.is_cut(entry.path):
                return Kind.TEMPORARY
    return Kind.FILE


def holds(item: Item, now: float) -> Iterator[Hold]:
    """Of a lease, or of the leases among pieces."""
    if item.kind not in (Kind.LEASE, Kind.PIECES):
        return
    for entry, status in _entries(item.path, []):
        if item.kind is Kind.PIECES and _kind(entry, status) is Kind.LEASE:
            yield from holds(Item(entry.path, Kind.LEASE, 0, 0), now)
        elif item.kind is Kind.LEASE and stat.S_ISREG(status.st_mode):
            record = {}
            with suppress(OSError):
                record = holder.parse(files.read(entry.path))
            alive = processes.is_alive(record) if record.get("version") == holder.FORMAT else None
            seconds = record.get("lease_seconds")
            heard = now - status.st_mtime < (seconds if isinstance(seconds, (int, float)) else 60)
            pulse = _filenames.pulse(_filenames.scratch(item.path, entry.name))
            state = "dead" if alive is False else "alive" if heard else "silent"
            with suppress(OSError):  # It may be keeping the GIL.
                state = "alive" if state == "silent" and now - os.lstat(pulse).st_mtime < 60 else state
            yield Hold(entry.path, record, state, status.st_mtime)


def target(path: str) -> str:
    """The file that the hidden folder at `path` is for."""
    folder, name = os.path.split(path)
    return os.path.join(folder, os.path.splitext(name)[0][1:])


def clock(root: str) -> float:
    """The time by the file server, which stamps the files. Ours may be ahead of it."""
    with suppress(OSError), tempfile.TemporaryFile(dir=root, prefix=_filenames.SCRATCH + "0" * 16) as file:
        return os.fstat(file.fileno()).st_mtime
    return time.time()
