"""The part of stable-fingerprint that sorts a set whose order differs between processes.

That is done only if the function cannot see the order. Otherwise two orders would share one cache.
On stock such a set also hides that the hash leaves out imported modules, since no other process ever finds
the cache. So what the function reaches in those is hashed with the sorted members.
"""

from __future__ import annotations

import sys
from typing import Any

from hfpatch._engine.patch import Release
from hfpatch._mechanisms.host import processes
from hfpatch._patches.datasets.fingerprints import orders
from hfpatch._patches.datasets.fingerprints.hashing import Hashing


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
    if orders.same_hashes_everywhere(value, processes.hash_seed_is_fixed()):
        return None
    if not made.may_sort_sets() or (release < (2, 10) and not _workers_are_forked()):
        return None

    try:
        members = sorted(value, key=_place)
    except Exception:
        return None
    made.has_sorted_a_set = True
    beyond = made.beyond_stocks_hash()
    return (kind, (members, beyond) if beyond else (members,), *value.__reduce__()[2:])


def _workers_are_forked() -> bool:
    """Before 2.10 a worker makes its own fingerprint, and only a fork knows of the earlier steps."""
    starts = sys.modules["multiprocess"]
    return bool((starts.get_start_method(allow_none=True) or starts.get_all_start_methods()[0]) == "fork")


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
