"""The files that the processes of this host have open or mapped, as far as this user can see."""

from __future__ import annotations

import glob
import os
from contextlib import suppress


def named(prefix: str) -> set[str]:
    """The names of those open files that start with `prefix`.

    Folders are left out, since a container sees other ones.
    """
    names: set[str] = set()
    for process in glob.glob("/proc/[0-9]*"):
        with suppress(OSError), open(f"{process}/maps", errors="replace") as maps:
            names.update(os.path.basename(line.rstrip("\n")) for line in maps)
        for descriptor in glob.glob(f"{process}/fd/*"):
            with suppress(OSError):
                names.add(os.path.basename(os.readlink(descriptor)))
    return {name for name in names if name.startswith(prefix)}
