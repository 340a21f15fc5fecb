"""Whether the order of a set differs between processes, and whether a function can see such an order."""

from __future__ import annotations

import dataclasses
import numbers
import sys
from typing import Any

from hfpatch._mechanisms.host import processes
from hfpatch._mechanisms.snapshots.walk import Snapshot

# Before 3.12 the hash of None is its address, which only a position-dependent build keeps fixed.
_NONE_IS_FIXED = sys.version_info >= (3, 12) or id(None) < 2**32


def may_matter(found: Snapshot) -> bool:
    """All orders follow one hash seed, so in stock's hash one set's order can stand for another's."""
    if found.builds_sets:
        return True
    seed_is_fixed = processes.hash_seed_is_fixed()
    listed = (held for held, matters in found.sets if matters and len(held) > 1)
    return bool(found.code) and not all(same_hashes_everywhere(held, seed_is_fixed) for held in listed)


def same_hashes_everywhere(values: Any, seed_is_fixed: bool) -> bool:
    def same(value: object) -> bool:
        if value is None:
            return _NONE_IS_FIXED
        if type(value).__hash__ is object.__hash__:
            return False
        if isinstance(value, (tuple, frozenset)):
            return all(map(same, value))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return all(
                same(getattr(value, field.name)) for field in dataclasses.fields(value) if field.compare
            )
        return seed_is_fixed or isinstance(value, (numbers.Number, range))

    return all(map(same, values))
