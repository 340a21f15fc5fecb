"""What the fixes of several parts ask of an Arrow type."""

from __future__ import annotations

import pyarrow

_LISTS = (pyarrow.ListType, pyarrow.LargeListType, pyarrow.FixedSizeListType)


def is_list(kind: object) -> bool:
    """A list of any length or of a fixed one. To pyarrow a map is a list too, but not here."""
    return isinstance(kind, _LISTS) and not isinstance(kind, pyarrow.MapType)
