"""Counts, with strace, the system calls that hfpatch makes on a shared folder.

    python benchmarks/operations.py [waiters] [shards]

docs/benchmarks.md has the method and figures.
"""

import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import hfpatch
from hfpatch._commands.scenarios import harness

WAITERS, WAIT_SECONDS = 256, 160
WINDOWS = ((0, 20), (20, 60), (100, 160))
RANKS, SHARDS = 2, (16, 160)


def wait_job(folder):
    """One process holds a `once` block while the others wait for it, as if each were on a host of its own."""

    def rank(number):
        socket.gethostname = lambda: f"node{number}"
        while number and not (folder.parent / "held").exists():
            time.sleep(0.2)
        with hfpatch.once(folder / "result") as todo:
            if todo:
                (folder.parent / "held").write_text(f"{os.getpid()} {time.time()}")
                time.sleep(WAIT_SECONDS)
        return todo

    with hfpatch.once(folder.parent / "warm-up"):  # so that the forks have nothing to import
        pass
    assert harness.ranks(WAITERS + 1, rank) == [True] + [False] * WAITERS


def map_job(folder, shards):
    data = harness.numbers(folder, 1600)

    def rank(number):
        socket.gethostname = lambda: f"node{number}"
        return len(data.map(dict, batched=True, num_proc=int(shards)))

    assert harness.ranks(RANKS, rank) == [1600] * RANKS


def trace(home, job, *arguments):
    """Each call on a file in the shared folder: its pid, its time, and whether it names a path."""
    folder, log = home / "shared", home / "trace"
    folder.mkdir(parents=True)
    strace = ["strace", "-f", "-y", "-ttt", "--seccomp-bpf", "-e", "trace=%file,%desc", "-o", log]
    command = [*strace, sys.executable, __file__, "--job", job.__name__, folder, *map(str, arguments)]
    subprocess.run(command, check=True, stderr=subprocess.DEVNULL, timeout=900)
    calls = (
        re.match(r"(\d+) +([\d.]+) (\w+)\((.*)", line)
        for line in log.read_text(errors="replace").splitlines()
    )
    return [
        (int(call[1]), float(call[2]), f'"{folder}' in call[4])
        for call in calls
        if call and str(folder) in call[4] and call[3] not in ("execve", "write")
    ]


def waiters(home):
    calls = trace(home, wait_job)
    holder, began = map(float, (home / "held").read_text().split())
    for start, end in WINDOWS:
        inside = [named for pid, moment, named in calls if start <= moment - began < end and pid != holder]
        each = WAITERS * (end - start)
        print(
            f"waiters, {start} to {end} s: {sum(inside) / each:.2f} operations on a path, "
            f"{len(inside) / each:.2f} system calls, a waiter a second"
        )


def shards(home):
    counts = [len(trace(home / str(count), map_job, count)) for count in SHARDS]
    print(
        f"shards, {SHARDS[0]} and {SHARDS[1]}: {counts[0]} and {counts[1]} system calls, "
        f"{counts[1] / counts[0]:.1f}x"
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--job"]:
        globals()[sys.argv[2]](Path(sys.argv[3]), *sys.argv[4:])
    else:
        for case in (waiters, shards):
            if case.__name__ in sys.argv[1:] or not sys.argv[1:]:
                with tempfile.TemporaryDirectory() as scratch:
                    case(Path(scratch).resolve())
