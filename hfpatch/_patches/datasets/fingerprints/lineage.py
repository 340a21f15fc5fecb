"""The part of stable-fingerprint that follows a step's fingerprint into the later steps.

On stock, a set's order passes from one fingerprint into all that are made from it. So it also keeps the
later steps from an old cache, and a step from the cache of an input that was computed anew.
"""

from __future__ import annotations

import re
from typing import Iterable

_DIGITS = 16

# Each has fingerprints of this process, and those that are made from them.
left_out: dict[str, str] = {}  # with a text that varies as the part that stock would have hashed does
recomputed: set[str] = set()  # No cache ties their rows to them, so another run may have other rows.


def order_of_sets() -> str:
    """It differs between two processes whenever the order of a set of strings does."""
    return str(hash("of any string"))


def is_chosen(source: object) -> bool:
    """Whether the job has named it, as with `new_fingerprint`. Such a name says nothing of the rows."""
    return isinstance(source, str) and not re.fullmatch(f"([0-9a-f]{{{_DIGITS}}})+", source)


def is_mixed(sources: Iterable[object]) -> bool:
    """Whether some of these datasets carry what was left out, and some do not.

    Only those that do are tied to their files. Other rows can have the fingerprint of any other.
    """
    texts = [source for source in sources if isinstance(source, str)]
    starts = ((text, start) for text in texts for start in range(0, len(text), _DIGITS))
    return len({left_out.get(text[start : start + _DIGITS]) for text, start in starts}) > 1


def parts(sources: Iterable[object]) -> set[str]:
    """The fingerprints in what a new one is made from. A concatenation joins those of its datasets."""
    texts = [source for source in sources if isinstance(source, str)]
    return {text[start : start + _DIGITS] for text in texts for start in range(len(text))}
