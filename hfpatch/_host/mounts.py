"""The mounted filesystems, and getting past what their clients have cached."""

from __future__ import annotations

import functools
import os
import re
from contextlib import suppress
from typing import Iterator, NamedTuple

from hfpatch._host import libc
from hfpatch._host.textfiles import read
from hfpatch._paths import Path

# These programs emulate a rename by copying and deleting, and cache inside their daemon.
_OBJECT_STORES = re.compile(r"s3fs|rclone|gcsfuse|blobfuse2?|goofys|geesefs|mountpoint-s3|ossfs|cosfs")
_BUCKET = re.compile(r"[a-z0-9][a-z0-9._-]+[a-z0-9]")
_AT_FDCWD = -100
_AT_STATX_FORCE_SYNC = 0x2000
_STATX_BASIC_STATS = 0x7FF


class Mount(NamedTuple):
    device: str
    root: str  # the folder of the filesystem that is mounted
    point: str
    kind: str
    source: str
    options: str  # of the filesystem
    flags: str = ""  # of this mount of it


_ROOT = Path("/")


def listed(root: Path = _ROOT) -> Iterator[Mount]:
    for line in read(root / "proc/self/mountinfo").splitlines():
        mount, _, source = (part.split() for part in line.partition(" - "))
        if len(mount) >= 5 and len(source) >= 3:
            yield Mount(
                mount[2],
                _unescape(mount[3]),
                _unescape(mount[4]),
                source[0],
                source[1],
                source[2],
                "".join(mount[5:6]),
            )


def of(path: str) -> Mount | None:
    """The mount that `path` is on, or would be made on."""
    while not os.path.exists(path) and path != os.path.dirname(path):
        path = os.path.dirname(path)
    try:
        return _with_device(os.stat(path).st_dev)
    except (OSError, AttributeError):
        return None


def object_store(path: str) -> str | None:
    """The name of the program that mounts an object store at `path`, if one does."""
    mount = of(path)
    if mount is None or not mount.kind.startswith("fuse"):
        return None
    # GKE's driver mounts a bucket with no subtype, and with the bucket's name as the source.
    if mount.kind == "fuse" and _BUCKET.fullmatch(mount.source) and "KUBERNETES_SERVICE_HOST" in os.environ:
        return "gcsfuse"
    return next(filter(_OBJECT_STORES.fullmatch, (mount.kind.partition(".")[2], mount.source)), None)


def revalidate(path: str) -> None:
    """Make an NFS or FUSE client ask its server about `path`, whatever the mount's options let it cache.

    If a folder has changed, an NFS client then also forgets its listing and the names that it did not find.
    """
    flags = (_AT_STATX_FORCE_SYNC, _STATX_BASIC_STATS)
    if libc.call("statx", _AT_FDCWD, os.fsencode(path), *flags, bytearray(256)) is None:
        with suppress(OSError):  # Opening does it too, except under `nocto`.
            os.scandir(path).close()


def look_up_again(path: str) -> None:
    """Make a FUSE client forget that it did not find `path`.

    It asks its server before it creates anything, and Linux then refuses to link a folder.
    """
    if hasattr(os, "O_PATH"):
        with suppress(OSError):
            os.link(os.path.join(os.path.dirname(path), "."), path)  # Without ".", it could be a symlink.


def refresh(path: str) -> None:
    """Make a client forget all that it has cached about `path`, and about whether it exists."""
    revalidate(os.path.dirname(path))
    look_up_again(path)
    revalidate(path)


@functools.lru_cache(maxsize=64)
def _with_device(device: int) -> Mount | None:
    return next(
        (mount for mount in listed() if mount.device == f"{os.major(device)}:{os.minor(device)}"), None
    )


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)
