"""A digest of what local files hold, and the record of which digests a build or an extraction matches.

docs/formats.md describes the digest and the record, which other hfpatch releases also read.
"""

from __future__ import annotations

import json
import os
from typing import Mapping, Sequence

import xxhash

from hfpatch import _filenames
from hfpatch._faults import suppress
from hfpatch._paths import Path
from hfpatch._sharing.leases import files

FORMAT = 1
BUDGET = 2**22  # bytes; that is all that a digest reads

_FILES = 64
_BLOCK = 2**14


def digest(splits: Mapping[str, Sequence[str]]) -> str:
    """A digest of every file's name and size, and of its bytes as far as the budget goes.

    Copies of the files have the same digest.
    """
    paths = [os.path.abspath(path) for each in splits.values() for path in each]
    top = os.path.commonpath([os.path.dirname(path) for path in paths])
    sizes = list(map(os.path.getsize, paths))
    listing = (
        [[str(name), len(each)] for name, each in splits.items()],
        [path[len(top) :] for path in paths],
        sizes,
    )
    found = xxhash.xxh64(json.dumps(listing).encode())
    picks = _spread(len(paths) - 1, min(len(paths), _FILES))
    left = BUDGET
    # The smallest come first, and leave the rest of their share to the others.
    for done, index in enumerate(sorted(picks, key=sizes.__getitem__)):
        size = sizes[index]
        share = left // (len(picks) - done)
        left -= min(size, share)
        with open(paths[index], "rb") as file:
            for start in _spread(size - _BLOCK, share // _BLOCK) if size > share else [0]:
                file.seek(start)
                found.update(file.read(_BLOCK if size > share else size))
    return str(found.hexdigest())


def _spread(last: int, count: int) -> list[int]:
    """`count` numbers from 0 to `last`, with both ends."""
    return [last * step // max(count - 1, 1) for step in range(count)]


def matches(target: str) -> dict[str, bool]:
    """By digest, whether `target` was made from those files. Empty if nothing is known."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        record = json.loads(Path(_filenames.sources(target)).read_bytes())
        return dict(record["matches"]) if record["version"] == FORMAT else {}
    return {}


def note(target: str, known: Mapping[str, bool]) -> None:
    """A cache that cannot be written to keeps no record."""
    with suppress(OSError):
        files.write_whole(_filenames.sources(target), json.dumps({"version": FORMAT, "matches": known}))
