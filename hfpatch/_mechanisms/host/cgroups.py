"""Finds this process's control groups, v1 and v2."""

from __future__ import annotations

import re
from pathlib import Path, PurePosixPath

from hfpatch._mechanisms.host.textfiles import read

ROOT = Path("/")


def folders(controller: str, root: Path = ROOT) -> list[Path]:
    """Our group for `controller`, then its ancestors: a limit on any of them binds."""
    groups = {}
    for line in read(root / "proc/self/cgroup").splitlines():
        if line.count(":") >= 2:
            _, controllers, path = line.split(":", 2)
            groups.update(dict.fromkeys(controllers.split(","), PurePosixPath(path)))
    v1 = controller in groups
    group = groups.get(controller if v1 else "")
    if group is None:
        return []

    fallback: list[Path] = []
    for line in read(root / "proc/self/mountinfo").splitlines():
        mount, _, source = (part.split() for part in line.partition(" - "))
        if len(mount) < 5 or not source or source[0] != ("cgroup" if v1 else "cgroup2"):
            continue
        if v1 and controller not in source[-1].split(","):
            continue
        top = root / _unescape(mount[4]).lstrip("/")
        try:
            below = group.relative_to(_unescape(mount[3]))
        except ValueError:  # A container may see its own group mounted, under the host's name for it.
            fallback = [top]
        else:
            return [top / part for part in (below, *below.parents)]
    return fallback


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)
