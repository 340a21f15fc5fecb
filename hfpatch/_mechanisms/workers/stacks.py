"""Asks workers where they are stuck."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any, Mapping

from hfpatch._mechanisms.workers import signals


def collect(pids: Mapping[str, int], pipe: Any) -> str:
    """The stack of each named worker, with those that are alike shown once.

    The workers' handler is faulthandler's, which needs no GIL. They share one pipe, so they are
    asked one at a time.
    """
    stacks: dict[str, list[str]] = {}
    for name, pid in pids.items():
        data = b""
        if signals.STACK is not None:
            with suppress(OSError):
                os.kill(pid, signals.STACK)
                while pipe.poll(0.05 if data else 1.0):
                    data += os.read(pipe.fileno(), 65536)
        threads = data.decode(errors="replace").strip().split("\n\n")
        stack = (
            "\n\n".join(thread for thread in threads if "File " in thread)
            or "  (no answer: it is stopped or inside the kernel)"
        )
        stacks.setdefault(stack, []).append(f"{name} (pid {pid})")
    return "\n".join(f"{', '.join(names)}:\n{stack}" for stack, names in stacks.items())
