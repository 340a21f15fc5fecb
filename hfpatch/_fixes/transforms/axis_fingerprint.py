"""Datasets that are joined along both axes get two fingerprints, and so not each other's caches.

Before 5.2 the fingerprint leaves out `axis`. Both axes are possible only for datasets of one length that
share no column. The axis that a process uses first for them keeps stock's fingerprint, and so its caches.
"""

from __future__ import annotations

from datasets import arrow_dataset, fingerprint

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._stock import Dataset

_CHANGE = "stock gives both axes one fingerprint, and so each other's caches"

_first_axes: dict[str, object] = {}  # by stock's fingerprint


def _fit_side_by_side(parts: object) -> bool:
    if not isinstance(parts, (list, tuple)) or not all(
        isinstance(part, arrow_dataset.Dataset) for part in parts
    ):
        return False
    parts = [part for part in parts if len(part)]
    if len(parts) < 2 or any(len(part) != len(parts[0]) or part._indices is not None for part in parts):
        return False  # Stock copies a selection for `axis=1`, which gives that its own fingerprint.
    names = [name for part in parts for name in part.column_names]
    return len(names) == len(set(names))


def _is_second_axis(call: Call, joined: Dataset) -> bool:
    axis = call.get("axis", 0)
    return _fit_side_by_side(call.get("dsets")) and _first_axes.setdefault(joined._fingerprint, axis) != axis


def concatenate(call: Call) -> object:
    joined = call()
    if _is_second_axis(call, joined):
        what = "it put the axis of a concatenation into its fingerprint"
        cause = _decisions.corrected("right-rows", what, "concatenate_datasets", _CHANGE, _decisions.NEW_NAME)
        joined._fingerprint = fingerprint.update_fingerprint(
            joined._fingerprint, "right-rows", {"axis": call.get("axis", 0)}
        )
        _decisions.mark(joined._fingerprint, cause)
    return joined


def look(call: Call) -> None:
    if _is_second_axis(call, call.result):
        cause = _decisions.foresee("right-rows", "concatenate_datasets", _CHANGE)
        _decisions.mark(call.result._fingerprint, cause)
