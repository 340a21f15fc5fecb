"""The part of stable-fingerprint that follows a step's fingerprint into the later steps.

On stock, a set's order passes from one fingerprint into all that are made from it. So it also keeps the
later steps from an old cache, and a step from the cache of an input that was computed anew.
"""

from __future__ import annotations

_DIGITS = 16


class Lineage:
    """Some fingerprints of this process. Whoever adds one also adds those that are made from it."""

    def __init__(self) -> None:
        self._fingerprints: set[str] = set()

    def add(self, fingerprint: str) -> None:
        self._fingerprints.add(fingerprint)

    def leads_to(self, source: object) -> bool:
        """`source` is what a new fingerprint is made from. A concatenation joins those of its parts."""
        text = source if isinstance(source, str) and self._fingerprints else ""
        parts = (text[start : start + _DIGITS] for start in range(len(text)))
        return not self._fingerprints.isdisjoint(parts)


steadied = Lineage()  # by a sorted set, or by repeating a step with a tokenizer that has been used since
recomputed = Lineage()  # with load_from_cache_file=False
