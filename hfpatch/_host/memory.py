"""How much memory is left, and whether the kernel has killed for it."""

from __future__ import annotations

import math

from hfpatch._host import cgroups
from hfpatch._host.textfiles import number
from hfpatch._paths import Path

# The limit, the usage, and the statistics of the file cache that the kernel can drop: v2, then v1.
_FILES = (
    ("memory.max", "memory.current", ("inactive_file", "active_file")),
    ("memory.high", "memory.current", ("inactive_file", "active_file")),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_inactive_file", "total_active_file")),
)


def available(root: Path = cgroups.ROOT) -> float:
    """Bytes that can still be allocated before the machine or any enclosing cgroup runs out."""
    kibibytes = number(root / "proc/meminfo", "MemAvailable")
    left = math.inf if kibibytes is None else kibibytes * 1024
    for folder in cgroups.folders("memory", root):
        for limit_file, usage_file, cache_keys in _FILES:
            limit = number(folder / limit_file)
            if limit is not None:
                cache = sum(number(folder / "memory.stat", key) or 0 for key in cache_keys)
                left = min(left, limit - (number(folder / usage_file) or 0) + cache)
    return max(0, left)


def peak_bytes(pid: int) -> int:
    """The memory that `pid` shares with no other process, and what it has given back since its peak."""
    status = Path(f"/proc/{pid}/status")
    private = number(Path(f"/proc/{pid}/smaps_rollup"), "Private_Dirty") or number(status, "RssAnon") or 0
    return 1024 * (private + max(0, (number(status, "VmHWM") or 0) - (number(status, "VmRSS") or 0)))


def oom_kills(root: Path = cgroups.ROOT) -> int:
    """The out-of-memory kills so far in our cgroup or, if it keeps no count, on the machine."""
    files = [
        folder / name
        for folder in cgroups.folders("memory", root)
        for name in ("memory.events", "memory.oom_control")
    ]
    counts = (number(file, "oom_kill") for file in [*files, root / "proc/vmstat"])
    return next((count for count in counts if count is not None), 0)
