"""Decides how many workers may run at once: a share of the CPUs, and more while CPUs go unused."""

from __future__ import annotations

import math
import random
import time
from typing import Mapping, Sequence

from hfpatch._host import cpus, memory, processes

SAMPLE_SECONDS = 0.025
_WINDOW_SAMPLES = 8
_SAMPLED_WORKERS = 8
_MAX_STEP = 8  # the most that one decision multiplies the workers by
_MOSTLY_WAITING = 0.25  # of a CPU, per worker
_MEMORY_FRACTION = 0.75
_YOUNG_BYTES = 2**30  # what a worker is taken to need, until one has shown by its progress what it does need
_BLOCKED_SECONDS = 5.0  # of waiting with no progress, after which the workers may be waiting for queued tasks
_MEASURED_ENDS = 4


def next_limit(limit: int, demand: float, idle: float, share: int, usable: int) -> int:
    """The limit after a window in which `limit` workers each wanted `demand` CPUs and `idle` went unused.

    A worker that queues for a CPU counts as wanting one.
    """
    wanted = limit * demand
    room = min(idle, usable - wanted)
    if demand < _MOSTLY_WAITING:  # They wait on something else, so a busy node is no reason to hold back.
        room = max(room, share - wanted)
    if room >= 0.5:
        return min(limit * _MAX_STEP, limit + max(1, round(room / max(demand, 0.01))))
    if wanted > usable + 1:
        return min(limit, max(share, math.ceil(usable / demand)))
    return limit


class Autoscaler:
    def __init__(self, machine: cpus.Cpus, ceiling: int, stall_seconds: float) -> None:
        self.limit = min(machine.share, ceiling)
        self._machine = machine
        self._ceiling = ceiling
        self._choice = random.Random(0)  # Not the global generator, whose draws are the user's.
        self._memory = memory.available()
        self._stall_seconds = stall_seconds
        self._worker_bytes = 1
        self._measured = 0  # workers whose memory was read after they had made progress
        self._sampled = 0.0
        self._restart(time.monotonic())

    def note_progress(self, pid: int, finished: bool) -> None:
        if self._measured < (_MEASURED_ENDS if finished else 1):
            self._measured += 1
            self._worker_bytes = max(self._worker_bytes, memory.peak_bytes(pid))

    def observe(self, pids: Mapping[int, bool], waited: float, quiet: float) -> None:
        """Sample the workers. One that `pids` marks as finishing counts as busy.

        The supervisor has just had nothing to do for `waited` seconds, and seen no progress for `quiet`.
        """
        now = time.monotonic()
        self._waited += waited
        if now - self._sampled < SAMPLE_SECONDS:
            return
        self._sampled = now
        some = self._choice.sample(list(pids), min(len(pids), _SAMPLED_WORKERS))
        wants = (1 if pids[pid] else processes.runnable_threads(pid) for pid in some)
        counts = [count for count in wants if count is not None]
        if counts:
            self._demands.append(sum(counts) / len(counts))
        if len(self._demands) >= _WINDOW_SAMPLES:
            # Workers that wait for a busy supervisor look idle too, and more of them would not help.
            if len(pids) >= self.limit and self._waited > (now - self._began) / 2:
                self._decide(now, some, quiet)
            self._restart(now)

    def _decide(self, now: float, pids: Sequence[int], quiet: float) -> None:
        counters = zip(cpus.idle_seconds(self._machine, now), self._idle)
        idle = min((after - before for after, before in counters), default=math.inf) / (now - self._began)
        demand = sum(self._demands) / len(self._demands)
        limit = next_limit(self.limit, demand, idle, self._machine.share, self._machine.usable)
        stalled = quiet > self._stall_seconds  # They may be spinning until a task that is queued has run.
        if limit > self.limit or stalled:
            self._worker_bytes = max(self._worker_bytes, *map(memory.peak_bytes, pids))
            if stalled or (quiet > _BLOCKED_SECONDS and demand < _MOSTLY_WAITING):
                room = min(memory.available() / self._worker_bytes, 2 * self._ceiling)
                limit = self.limit + max(int(room / 2), room > 1 or stalled)
            else:
                each = self._worker_bytes if self._measured else max(self._worker_bytes, _YOUNG_BYTES)
                # By the memory at the start, as young workers have yet to claim theirs; and by what is left.
                fits = min(self._memory, self.limit * each + memory.available() / 2)
                limit = max(self.limit, int(min(limit, _MEMORY_FRACTION * fits / each)))
        self.limit = min(limit, self._ceiling)

    def _restart(self, now: float) -> None:
        self._began: float = now
        self._waited: float = 0.0
        self._demands: list[float] = []
        self._idle = cpus.idle_seconds(self._machine, now)
