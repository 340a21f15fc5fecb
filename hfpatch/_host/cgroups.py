"""Finds this process's control groups, v1 and v2."""

from __future__ import annotations

from hfpatch._host import mounts
from hfpatch._host.textfiles import read
from hfpatch._paths import Path, PurePosixPath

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
    for mount in mounts.listed(root):
        if mount.kind != ("cgroup" if v1 else "cgroup2") or (
            v1 and controller not in mount.options.split(",")
        ):
            continue
        top = root / mount.point.lstrip("/")
        try:
            below = group.relative_to(mount.root)
        except ValueError:  # A container may see its own group mounted, under the host's name for it.
            fallback = [top]
        else:
            return [top / part for part in (below, *below.parents)]
    return fallback
