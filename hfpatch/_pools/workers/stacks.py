"""Asks workers where they are stuck."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any, Mapping

from hfpatch._pools.workers import signals


def collect(pids: Mapping[str, int], pipe: Any) -> str:
    """The stack of each named worker, with those that are alike shown once.

    They share one pipe, so they are asked one at a time. Reading the frames of a thread that is running
    Python can crash it. So only a worker that cannot get the GIL to answer is read without it.
    """
    stacks: dict[str, list[str]] = {}
    for name, pid in pids.items():
        data = b""
        for number in signals.STACKS:
            with suppress(OSError):
                os.kill(pid, number)
                while pipe.poll(0.05 if data else 1.0):
                    data += os.read(pipe.fileno(), 65536)
            if data:
                break
        threads = data.decode(errors="replace").strip().split("\n\n")
        stack = (
            "\n\n".join(thread for thread in threads if _is_the_jobs(thread))
            or "  (no answer: it is stopped or inside the kernel)"
        )
        stacks.setdefault(stack, []).append(f"{name} (pid {pid})")
    return "\n".join(f"{', '.join(names)}:\n{stack}" for stack, names in stacks.items())


def _is_the_jobs(thread: str) -> bool:
    return "File " in thread and signals.answer_with_stacks.__name__ not in thread
