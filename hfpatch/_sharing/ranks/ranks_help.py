"""ranks-help: ranks that are parked in `main_process_first` take shards of the main process's maps.

Each rank counts its maps in the block. When the main process starts one with shards to share, it gives
out that count, what it has leased, and the key of its work. A parked rank that can see that lease is
let in. It finds the earlier steps cached, and joins that map if its own work has the same key. It is held
at the map's end until the main process offers a later one or leaves.
So it never runs a line before the main process has. It is opt-in because the ranks must take
the same path through the block. It needs main-first and cache-lock.

TRL nests a local block in a global one. There every rank of the first host helps, and one rank on each other
host.
"""

from __future__ import annotations

import os
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Callable, Iterator

from hfpatch import _decisions, _filenames, _launcher
from hfpatch._engine import settings
from hfpatch._host import mounts
from hfpatch._sharing.ranks.store_barrier import StoreBarrier


def _here() -> tuple[int, int]:
    return os.getpid(), threading.get_ident()


@dataclass
class _Visit:
    """One rank's way through a block, and through the blocks inside it."""

    barrier: StoreBarrier
    leads: list[bool] = field(default_factory=list)  # whether it is the main process of each open block
    # Stock's barriers at the entry of each block, which this rank has yet to pass.
    skipped_barriers: list[Callable[[], None]] = field(default_factory=list)
    follows_own_host: bool = False
    offered: str = ""  # the key of the work that it was last let in for
    maps: int = 0
    mapping: bool = False
    where: tuple[int, int] = field(default_factory=_here)

    def arrive(self, enter: Callable[[], None]) -> None:
        self.skipped_barriers.append(enter)
        if len(self.skipped_barriers) == 1:
            self.hold()
        elif not self.follows_own_host:  # This block's main process may be another, which is not ahead.
            self.pass_barriers()

    def hold(self) -> None:
        """Wait for a map that lies ahead, or else for the main process to leave."""
        if self.skipped_barriers and not self.barrier.trail(self._can_join, settings.current().lease_seconds):
            self.pass_barriers()
        elif self.skipped_barriers:
            _decisions.fired("ranks-help", "it let a parked rank in for a map")

    def _can_join(self, offer: list[Any]) -> bool:
        number, path, host, self.offered = offer
        self.follows_own_host = host == _launcher.host()
        mounts.revalidate(os.path.dirname(path))
        return number > self.maps and any(
            map(os.path.exists, (_filenames.lease(path), _filenames.entry(path), path))
        )

    def pass_barriers(self) -> None:
        while self.skipped_barriers:
            self.skipped_barriers.pop(0)()


_visits: list[_Visit] = []  # one at most


def _current() -> _Visit | None:
    return next((visit for visit in _visits if visit.where == _here()), None)


@contextmanager
def escort(barrier: StoreBarrier, enter: Callable[[], None] | None) -> Iterator[None]:
    """Runs around the body of a block."""
    visit = _current() or _Visit(barrier)
    _visits[:] = [visit]
    visit.leads.append(enter is None)
    try:
        if enter is not None:
            visit.arrive(enter)
        try:
            yield
        except (Exception, SystemExit):
            visit.pass_barriers()
            raise
        visit.pass_barriers()
    finally:
        visit.leads.pop()
        if not visit.leads:
            _visits.clear()


@contextmanager
def in_step_with_main() -> Iterator[None]:
    """Runs around a `map`."""
    visit = _current()
    if visit is None or visit.mapping:
        yield
        return
    visit.maps += 1
    visit.mapping = True
    try:
        yield
    finally:
        visit.mapping = False
        visit.hold()


def offer(path: str, key: str) -> None:
    visit = _current()
    if visit is not None and visit.leads[-1] and not visit.skipped_barriers:
        visit.barrier.offer([visit.maps, os.path.abspath(path), _launcher.host(), key])


def is_in_block() -> bool:
    return _current() is not None


def is_early() -> bool:
    """Whether this rank is inside a block that the main process has not left yet."""
    visit = _current()
    return visit is not None and bool(visit.skipped_barriers)


def wait_unless_offered(key: str | None) -> bool:
    """If this rank was let in early for other work than `key`, wait as on stock.

    Return whether it has waited.
    """
    visit = _current()
    if visit is None or not visit.skipped_barriers or visit.offered == key:
        return False
    visit.pass_barriers()
    return True
