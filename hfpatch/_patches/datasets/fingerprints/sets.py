"""The part of stable-fingerprint that sorts a set whose order differs between processes.

That is done only if the function cannot see the order. Otherwise two orders would share one cache.
On stock such a set also hides that the hash leaves out imported modules, since no other process ever finds
the cache. So what the function reaches in those is hashed with the sorted members.
"""

from __future__ import annotations

import dataclasses
import numbers
import sys
from typing import Any

from hfpatch._engine.patch import Release
from hfpatch._mechanisms.host import processes
from hfpatch._patches.datasets.fingerprints.hashing import Hashing

# Before 3.12 the hash of None is its address, which only a position-dependent build keeps fixed.
_NONE_IS_FIXED = sys.version_info >= (3, 12) or id(None) < 2**32


def reduce(pickler: object, value: Any, release: Release, made: Hashing) -> object:
    kind: Any = type(value)
    if len(value) < 2:
        return None
    if (
        kind.__reduce__ not in (set.__reduce__, frozenset.__reduce__)
        or kind.__reduce_ex__ is not object.__reduce_ex__
    ):
        return None
    # From 2.15 stock sorts a plain set, but `<` only means "subset" between frozensets.
    if kind is set and release >= (2, 15) and (release < (2, 16) or not _holds_frozenset(value)):
        return None
    if _same_hashes_everywhere(value, processes.hash_seed_is_fixed()):
        return None
    if not made.is_pure() or _some_order_may_matter(made):
        return None

    try:
        members = sorted(value, key=_place)
    except Exception:
        return None
    beyond = made.snapshot().beyond_stocks_hash()
    return (kind, (members, beyond) if beyond else (members,), *value.__reduce__()[2:])


def _some_order_may_matter(made: Hashing) -> bool:
    """All orders follow one hash seed, so in stock's hash one set's order can stand for another's."""
    found = made.snapshot()
    if found.builds_sets:
        return True
    seed_is_fixed = processes.hash_seed_is_fixed()
    listed = (held for held, matters in found.sets if matters and len(held) > 1)
    return bool(found.code) and not all(_same_hashes_everywhere(held, seed_is_fixed) for held in listed)


def _place(value: object) -> str:
    """A sort key that is the same in every process. It orders members, and is no part of the hash.

    Pickling each member for its key would take for ever on a graph whose nodes hold sets of nodes.
    """
    if isinstance(value, (tuple, frozenset)):
        parts = [_place(member) for member in value]
        return f"({','.join(sorted(parts) if isinstance(value, frozenset) else parts)})"
    text = f"{type(value).__qualname__} {value!r}"
    if type(value) not in (str, bytes) and " at 0x" in text:
        raise TypeError("only its address tells it from the others")
    return text


def _holds_frozenset(values: Any) -> bool:
    return any(isinstance(v, frozenset) or (isinstance(v, tuple) and _holds_frozenset(v)) for v in values)


def _same_hashes_everywhere(values: Any, seed_is_fixed: bool) -> bool:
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
