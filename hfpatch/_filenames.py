"""The name of every file that hfpatch puts on disk.

The lease, its waiting room and scratch files, the marker, the pieces, the entries, the notes, the
records of sources and the journal are stored formats, which other releases also read.
"""

from __future__ import annotations

import hashlib
import os

PTH = "zz_hfpatch.pth"  # .pth files run in name order, and ours must follow any that put hfpatch on the path.
VERIFY_PREFIX = "hfpatch-"  # of the temporary folders of `hfpatch verify`
# What their names end with.
LEASE, WAITING_ROOM, PIECES, RECEIPT = ".hfpatch-lease", ".hfpatch-waiters", ".hfpatch-pieces", ".receipt"
ENTRY, SOURCES = ".hfpatch-key", ".hfpatch-sources"
KEYED = "map-"  # what the name of a key starts with
SCRATCH = ".hfpatch-"  # what its name starts with, before a token
MIXED_JSON = "mixed-json--"  # before a dataset's folder in the cache. No name on the Hub has two hyphens.
READ_ONLY_DATA = "read_only_data"
JOURNAL = ".jsonl"
SITE_COPY = "hfpatch-copy"  # in the folder of `enable --site`: a link to the newest folder that starts so

_LONGEST = 140  # bytes; eCryptfs has the lowest limit of the common filesystems, 143


def lease(target: str) -> str:
    return _beside(target, ".", LEASE)


def publish_lock(target: str) -> str:
    """What is leased to publish `target` and read it back, where others may publish it too."""
    return target + ".turn"


def guard(target: str, token: str) -> str:
    """What is leased by a process that computes `target` without its lease."""
    return f"{target}.{token}"


def waiting_room(target: str) -> str:
    return _beside(target, ".", WAITING_ROOM)


def ticket(room: str, token: str, key: str) -> str:
    return os.path.join(room, f"{token}.{key}")


def receipt(room: str, target: str) -> str:
    return os.path.join(
        room, hashlib.sha256(os.fsencode(os.path.basename(target))).hexdigest()[:32] + RECEIPT
    )


def keyed(folder: str, key: str) -> str:
    """What is leased for a result that goes by its key. No file has this name."""
    return os.path.join(folder, KEYED + key)


def entry(target: str) -> str:
    return _beside(target, ".", ENTRY)


def pieces(target: str) -> str:
    return _beside(target, ".", PIECES)


def piece(folder: str, key: str, start: int, stop: int) -> str:
    return os.path.join(folder, f"v1-{key}-{start}-{stop}")


def joining(target: str) -> str:
    """What is leased to join the pieces of any file in the folder of `target`."""
    return os.path.join(os.path.dirname(target), "pieces.turn")


def sources(target: str) -> str:
    """The record of which local files the build or the extraction `target` was made from."""
    return _beside(target, ".", SOURCES)


def once_marker(target: str) -> str:
    return _beside(target, "", ".hfpatch-done")


def short_lock(path: str) -> str:
    """In place of a lock of stock's whose name is too long."""
    return _beside(path, "", ".lock")


def scratch(target: str, token: str) -> str:
    """What all the temporary files of one holder start with. They go when its lease does."""
    return os.path.join(os.path.dirname(target), SCRATCH + token)


def draft_lease(scratch: str) -> str:
    return scratch + ".lease"


def pulse(scratch: str) -> str:
    return scratch + ".pulse"


def staging(scratch: str) -> str:
    return scratch + ".incomplete"


def discarded(scratch: str) -> str:
    """What something is renamed to before it is deleted."""
    return scratch + "~"


def own_cache(cache: str, read_only: str) -> str:
    """The folder in the user's `cache` for transforms of the data in the folder `read_only`."""
    return os.path.join(cache, READ_ONLY_DATA, hashlib.sha256(os.fsencode(read_only)).hexdigest()[:16])


def all_notes(cache: str) -> str:
    return os.path.join(cache, ".hfpatch-notes")


def notes(cache: str, dataset: str) -> str:
    """The folder of what the online calls for `dataset` resolved to."""
    return os.path.join(all_notes(cache), hashlib.sha256(os.fsencode(dataset)).hexdigest()[:32])


def note(folder: str, key: str, kind: str) -> str:
    return os.path.join(folder, f"v1-{key}.{kind}.json")


def cluster_check(run: str) -> str:
    """The folder in which the ranks of one `verify --cluster` meet."""
    return f".hfpatch-verify-{hashlib.sha256(run.encode()).hexdigest()[:16]}"


def journal(folder: str, host: str, pid: int) -> str:
    return os.path.join(folder, f"{host}-{pid}-{os.urandom(4).hex()}{JOURNAL}")


def computed(journal: str, user: int | None) -> str:
    return os.path.join(journal, "computed" if user is None else f"computed-{user}")


def computed_with(fingerprint: str) -> str:
    """In a journal's `computed` folder: the code that a cache was computed with."""
    return hashlib.sha256(fingerprint.encode()).hexdigest()[:32]


def draft_pth() -> str:
    return f".{PTH}.{os.getpid()}.tmp"


def _beside(path: str, prefix: str, suffix: str) -> str:
    """A name next to `path` that fits the filesystem, and is the same in every process."""
    folder, name = os.path.split(path)
    if len(os.fsencode(prefix + name + suffix)) > _LONGEST:
        name = hashlib.sha256(os.fsencode(name)).hexdigest()
    return os.path.join(folder, prefix + name + suffix)
