"""Resumes a shuffle buffer without storing its rows.

Which place of the buffer is yielded depends on the random generator alone. So the state names a *mark*: the
source's state and the generator's, from before the oldest row in the buffer was read. A resume starts there
with empty places, and passes over what has been yielded since. That fills the buffer as it was.

For a buffer of B rows, a resume reads about B (ln B + 1) + 2,000 rows again. Each shuffle adds under 1 kB to
the state.
"""

from __future__ import annotations

import collections
import copy
from typing import Any, Callable, Iterable, Iterator

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._engine.loading import is_applied
from hfpatch._fixes.streams import states
from hfpatch._stock import Node

EMPTY = None  # in the place of a row that was read before the mark


class Marks:
    """The marks of one pass. They are numbered from 0, which is where the pass began."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._slot = states.slot(node)
        self.generator = copy.deepcopy(node.generator)
        noted = node._state_dict.pop(self._slot, None)
        self.is_filled = bool(noted and noted["mark"]["is_filled"])  # whether the buffer had rows at mark 0
        self._to_pass = noted["yielded"] if noted else 0
        if noted:
            _decisions.fired("stream-shuffle", "it filled a shuffle buffer again")
            node.ex_iterable.load_state_dict(noted["mark"]["source"])
            self.generator.bit_generator.state = noted["mark"]["generator"]
        self._kept: collections.deque[tuple[dict[str, object], int]] = collections.deque()
        self.newest = -1
        self._own: dict[str, Any] = {"yielded": 0}
        self._oldest_at = 0  # how much had been yielded at the oldest mark
        self.add(self.is_filled)
        self._own["mark"] = self._kept[0][0]
        node._state_dict[self._slot] = noted or self._own

    def add(self, is_filled: bool = True) -> None:
        source = states.below(self._node, self._slot)
        mark = {"source": source, "generator": self.generator.bit_generator.state, "is_filled": is_filled}
        self._kept.append((mark, self._oldest_at + self._own["yielded"]))
        self.newest += 1

    def keep_from(self, number: int) -> None:
        """Drop the marks before mark `number`, since no row in the buffer was read before it."""
        while len(self._kept) > self.newest - number + 1:
            self._kept.popleft()
        self._own["mark"], at = self._kept[0]
        self._own["yielded"] -= at - self._oldest_at
        self._oldest_at = at

    def counted(self, items: Iterator[object]) -> Iterator[object]:
        own = self._own
        for _ in zip(range(self._to_pass), items):
            own["yielded"] += 1
        self._node._state_dict[self._slot] = own
        for item in items:
            own["yielded"] += 1
            if item is not EMPTY:  # One is left only if the source has given fewer rows than before.
                yield item


Shuffle = Callable[[Marks, Iterator[Any], int], Iterator[object]]


def of_rows(call: Call, shuffle: Shuffle) -> object:
    node = call.args[0]
    return _replayed(node, shuffle, node.ex_iterable.__iter__) if _keeps_marks(node) else call()


def of_tables(call: Call, shuffle: Shuffle) -> object:
    node = call.args[0]
    return _replayed(node, shuffle, lambda: node.ex_iterable.iter_arrow()) if _keeps_marks(node) else call()


def _keeps_marks(node: Node) -> bool:
    """Only stream-resume can load a state that has marks in it."""
    return bool(node._state_dict and node.buffer_size > 0) and is_applied("stream-resume")


def _replayed(node: Node, shuffle: Shuffle, read: Callable[[], Iterable[Any]]) -> Iterator[object]:
    marks = Marks(node)  # This moves the source to the mark, so it comes before the source is read.
    yield from marks.counted(shuffle(marks, iter(read()), node.buffer_size))


def load(call: Call) -> object:
    """Stock warns that the buffer is lost, which now holds only for a state that has no mark."""
    node, state = call.args
    if states.slot(node) not in state:
        return call()
    return super(type(node), node).load_state_dict(state)
