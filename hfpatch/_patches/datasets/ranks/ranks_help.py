"""ranks-help: ranks that are parked in `main_process_first` take shards of the main process's maps.

Each rank counts its maps in the block. When the main process starts one with shards to share, it gives
out that count and a cache file's name. A parked rank that can see the file's lease is let in. It finds
the earlier steps cached, joins that map, and is held at its end until the main process offers a later one
or leaves. So it never runs a line before the main process has. It is opt-in because the ranks must take
the same path through the block. It needs main-first and cache-lock.
"""

from __future__ import annotations

import os
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Callable, Iterator

from hfpatch import _filenames
from hfpatch._engine import settings
from hfpatch._engine.patch import Call, Hook, Plug
from hfpatch._mechanisms.host import mounts
from hfpatch._mechanisms.ranks.store_barrier import StoreBarrier
from hfpatch._patches.accelerate import main_first
from hfpatch._patches.datasets import ARROW, shards


def _here() -> tuple[int, int]:
    return os.getpid(), threading.get_ident()


@dataclass
class _Block:
    barrier: StoreBarrier
    leads: bool
    enter: Callable[[], None] | None  # in a rank that trails: passes the barrier that stock has on entry
    maps: int = 0
    mapping: bool = False
    where: tuple[int, int] = field(default_factory=_here)

    def hold(self) -> None:
        """Wait for a map that lies ahead, or else for the main process to leave."""
        if not self.barrier.trail(self._can_join, settings.current().lease_seconds):
            self.settle()

    def _can_join(self, offer: list[Any]) -> bool:
        number, path = offer
        mounts.revalidate(os.path.dirname(path))
        return number > self.maps and any(map(os.path.exists, (_filenames.lease(path), path)))

    def settle(self) -> None:
        enter, self.enter = self.enter, None
        if enter is not None:
            enter()


_blocks: list[_Block] = []


def _current() -> _Block | None:
    return _blocks[0] if len(_blocks) == 1 and _blocks[0].where == _here() else None


@contextmanager
def _escort(barrier: StoreBarrier, enter: Callable[[], None] | None) -> Iterator[None]:
    """Runs around the body of a block. In a nested one the ranks only wait."""
    for outer in _blocks:
        outer.settle()
    _blocks.append(block := _Block(barrier, enter is None, enter))
    try:
        if enter is not None:
            block.hold() if _current() else block.settle()
        try:
            yield
        except Exception:
            block.settle()
            raise
        block.settle()
    finally:
        _blocks.pop()


def _map(call: Call) -> Any:
    block = _current()
    if block is None or block.mapping:
        return call()
    block.maps, block.mapping = block.maps + 1, True
    try:
        return call()
    finally:
        block.mapping = False
        if block.enter is not None:
            block.hold()


def _offer(path: str) -> None:
    block = _current()
    if block is not None and block.leads:
        block.barrier.offer([block.maps, os.path.abspath(path)])


CHANGES = {
    "datasets": lambda release: [
        Hook(ARROW, "Dataset.map", _map, layer=-3),
        Plug(shards.LISTENERS, _offer),
        Plug(main_first.ESCORTS, _escort),
    ]
}
