"""How many CPUs this process, and this rank, may use."""

from __future__ import annotations

import math
import os
import re
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Iterator, Mapping

from hfpatch._host import cgroups, processes
from hfpatch._host.textfiles import number, read
from hfpatch._paths import Path

# torchrun and accelerate, DeepSpeed, Open MPI, MPICH, srun: the innermost launcher comes first.
_RANK_COUNTS = (
    "LOCAL_WORLD_SIZE",
    "LOCAL_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "SLURM_STEP_TASKS_PER_NODE",
)


@dataclass(frozen=True)
class Cpus:
    usable: int
    limit: str  # what set `usable`, in words
    ranks: int  # on this node
    share: int  # what this rank can count on while the others are busy too
    mask: frozenset[int]
    quota: float  # in CPUs; infinite if there is none
    quota_folder: Path | None


_parked: list[None] = []


@contextmanager
def neighbours_parked() -> Iterator[None]:
    """The node's other ranks only wait, so this one counts as alone."""
    _parked.append(None)
    try:
        yield
    finally:
        _parked.pop()


def measure(root: Path = cgroups.ROOT, environ: Mapping[str, str] | None = None) -> Cpus:
    environ = os.environ if environ is None else environ
    mask = _mask(0)
    quota, folder = min(
        ((_quota(folder), folder) for folder in cgroups.folders("cpu", root)),
        key=lambda found: found[0],
        default=(math.inf, None),
    )
    if quota < len(mask):
        usable = math.ceil(quota)
        limit = f"a cgroup quota of {quota:g} CPUs in {folder}"
    else:
        usable = len(mask)
        folder = None
        limit = "the affinity mask" if usable < (os.cpu_count() or 1) else "the machine's CPU count"
    variable, ranks = ("", 1) if _parked else _ranks(environ)
    # Dividing the launcher's CPUs, not ours, means a mask made for one rank is not divided again.
    together = min(quota, _launcher_cpus(variable, root)) if ranks > 1 else usable
    return Cpus(usable, limit, ranks, max(1, min(usable, int(together // ranks))), mask, quota, folder)


def idle_seconds(cpus: Cpus, now: float, root: Path = cgroups.ROOT) -> list[float]:
    """Counters that each rise by a second for every CPU-second that one limit leaves unused."""
    rows = (line.split() for line in read(root / "proc/stat").splitlines())
    names = {f"cpu{index}" for index in cpus.mask}
    times = [list(map(int, row[1:6])) for row in rows if row and row[0] in names]
    # Under gVisor they are all zero, which says nothing.
    idle = [sum(row[3] + row[4] for row in times)] if any(map(any, times)) else []  # with iowait
    counters = [ticks / os.sysconf("SC_CLK_TCK") for ticks in idle]
    if cpus.quota_folder is not None:
        microseconds = number(cpus.quota_folder / "cpu.stat", "usage_usec")
        nanoseconds = number(cpus.quota_folder / "cpuacct.usage")
        if microseconds is not None or nanoseconds is not None:
            counters.append(cpus.quota * now - (microseconds or 0) / 1e6 - (nanoseconds or 0) / 1e9)
    return counters


def _mask(pid: int) -> frozenset[int]:
    try:
        return frozenset(os.sched_getaffinity(pid))
    except (AttributeError, OSError):
        return frozenset(range(os.cpu_count() or 1))


def _quota(folder: Path) -> float:
    v2 = read(folder / "cpu.max").split()
    v1 = [read(folder / "cpu.cfs_quota_us"), read(folder / "cpu.cfs_period_us")]
    try:
        allowed, period = map(int, v2 or v1)
    except ValueError:  # "max", or no such file
        return math.inf
    return allowed / period if allowed > 0 and period > 0 else math.inf


def _ranks(environ: Mapping[str, str]) -> tuple[str, int]:
    for variable in _RANK_COUNTS:
        # srun lists every node, as in 4(x2),3. The other launchers' plain numbers read the same way.
        runs = [
            re.fullmatch(r"(\d+)(?:\(x(\d+)\))?", run.strip()) for run in environ.get(variable, "").split(",")
        ]
        counts = [int(run[1]) for run in runs if run for _ in range(int(run[2] or 1))]
        if counts and all(runs) and all(counts):
            node = environ.get("SLURM_NODEID", "")
            return variable, counts[int(node)] if node.isdigit() and int(node) < len(counts) else max(counts)
    return "", 1


def _launcher_cpus(variable: str, root: Path) -> int:
    """The CPUs of the nearest ancestor that is not itself a rank, within the job's cpuset."""
    launcher = os.getppid()
    while launcher > 1 and variable in processes.start_environment(launcher):
        launcher = processes.parent(launcher)
    count = len(_mask(launcher) | _mask(0))
    for folder in cgroups.folders("cpuset", root):
        listed = read(folder / "cpuset.cpus.effective") or read(folder / "cpuset.cpus")
        if listed:
            spans = re.findall(r"(\d+)(?:-(\d+))?", listed)
            return min(count, sum(int(last or first) - int(first) + 1 for first, last in spans))
    return count
