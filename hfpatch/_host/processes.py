"""Who a process is, and whether it is alive or wants a CPU."""

from __future__ import annotations

import functools
import os
import re
import socket
import sys
from contextlib import suppress
from typing import Any, Mapping

from hfpatch import _launcher
from hfpatch._host.textfiles import read
from hfpatch._paths import Path

# Fields of /proc/PID/stat, counted from after the command name.
_STATE, _PARENT, _TIMES, _STARTED = (0, 1, 11, 19)


def identity() -> dict[str, Any]:
    """This process, described so that another can name it and test whether it lives."""
    space, started = _birth(os.getpid())
    return {
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "rank": _launcher.rank(),
        "pid_space": space,
        "started": started,
    }


@functools.lru_cache(maxsize=1)
def _birth(pid: int) -> tuple[str | None, str | None]:
    stat = _stat(pid)
    return _pid_space(), stat[_STARTED] if stat else None


def owner() -> dict[str, Any]:
    """Whom to ask about this process."""
    return {"user": _launcher.user(), "job": _launcher.job()}


def describe(other: Mapping[str, object]) -> str:
    if "pid" not in other:
        return "an unknown process"
    rank = f" (rank {other['rank']})" if other.get("rank") is not None else ""
    return f"pid {other['pid']} on {other.get('host')}{rank}"


def is_alive(other: Mapping[str, object]) -> bool | None:
    """Whether the process with that `identity` lives, or None where this process cannot see it."""
    pid = other.get("pid")
    space = other.get("pid_space")
    if not isinstance(pid, int) or not 0 < pid < 2**31 or not other.get("started"):
        return None
    if not space or space != _pid_space() or other.get("host") != socket.gethostname():
        return None
    stat = _stat(pid)
    if stat:  # The start time tells the process from a later one that was given its pid.
        return stat[_STARTED] == other["started"] and stat[_STATE] not in "ZX"
    return None if exists(pid) else False  # /proc may hide other users' processes.


def is_starting_worker() -> bool:
    """Whether this is a spawned process that is still running the top level of its parent's script."""
    packages = (sys.modules[name] for name in ("multiprocess", "multiprocessing") if name in sys.modules)
    return any(getattr(package.current_process(), "_inheriting", False) for package in packages)


def is_suspended(pid: int) -> bool:
    """Whether a signal, or its cgroup's freezer, has stopped the process."""
    is_frozen = read(Path(f"/proc/{pid}/wchan")) in ("do_freezer_trap", "__refrigerator")
    return is_frozen or _stat(pid)[:1] == ["T"]


def exists(pid: int) -> bool:
    try:
        if os.name == "posix":  # On Windows this signal is not a mere test.
            os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except OSError:
        pass
    return True


def runnable_threads(pid: int) -> int | None:
    """How many threads of `pid` are on a CPU or queueing for one."""
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return None
    return sum(_stat(f"{pid}/task/{thread}")[:1] == ["R"] for thread in threads)


def parent(pid: int) -> int:
    stat = _stat(pid)
    return int(stat[_PARENT]) if stat else 0


def descendants(pid: int) -> set[int]:
    listed = os.listdir("/proc") if os.path.isdir("/proc") else []
    parents = {int(name): parent(int(name)) for name in listed if name.isdigit()}
    family = {pid}
    while children := {child for child, above in parents.items() if above in family} - family:
        family |= children
    return family - {pid}


def cpu_seconds(pid: int, thread: str) -> float:
    """The time that a thread has run. The first thread's includes the children that have ended."""
    ticks = _stat(f"{pid}/task/{thread}")[_TIMES : _TIMES + (4 if thread == str(pid) else 2)]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def start_environment(pid: int) -> dict[str, str]:
    """The environment that `pid` started with; empty if it is hidden."""
    entries = (entry.partition("=") for entry in read(Path(f"/proc/{pid}/environ")).split("\0"))
    return {name: value for name, equals, value in entries if equals}


@functools.lru_cache(maxsize=None)
def hash_seed_is_fixed() -> bool:
    """Whether PYTHONHASHSEED was set when Python started. Scripts also set it later, to no effect."""
    if not sys.flags.hash_randomization:
        return True
    environ = start_environment(os.getpid()) or os.environ
    return not sys.flags.ignore_environment and environ.get("PYTHONHASHSEED", "").strip().isdigit()


def umask() -> int:
    """Read from /proc where possible, since the other way changes it for every thread for a moment."""
    match = re.search(r"^Umask:\s*([0-7]+)", read(Path("/proc/self/status")), re.MULTILINE)
    if match:
        return int(match[1], 8)
    mask = os.umask(0o022)
    os.umask(mask)
    return mask


def _stat(pid: int | str) -> list[str]:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            return file.read(4096).rpartition(b")")[2].decode().split()
    except OSError:
        return []


def _pid_space() -> str | None:
    """Equal for two processes only if a pid and a start time mean the same to both."""
    boot = read(Path("/proc/sys/kernel/random/boot_id"))
    try:
        if not boot or os.readlink("/proc/self") != str(os.getpid()):  # /proc of another namespace
            return None
        space = f"{boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return None
    with suppress(OSError):  # Linux 5.6 and newer
        space += f" {os.readlink('/proc/self/ns/time')}"
    return space


if hasattr(os, "register_at_fork"):  # In another pid namespace, a child can have its parent's number.
    os.register_at_fork(after_in_child=_birth.cache_clear)
