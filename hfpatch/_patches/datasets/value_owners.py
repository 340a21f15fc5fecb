"""The one hook on each attribute that exact-values shares with another patch, laid out as in `owners.py`."""

from __future__ import annotations

import functools
from typing import Any

from hfpatch._engine import gates
from hfpatch._engine.patch import Call, Hook, Release
from hfpatch._engine.registry import is_applied

_FEATURES = "datasets.features.features"


def writer_cast_hooks(release: Release) -> list[Hook]:
    """A patch that also hooks this function in `datasets.table` must ask for this hook first."""
    return [Hook("datasets.arrow_writer", "cast_array_to_feature", _cast_for_writer)]


def array_row_hooks(release: Release) -> list[Hook]:
    return [Hook(_FEATURES, "ArrayExtensionArray.to_pylist", _array_rows)]


def label_hooks(release: Release) -> list[Hook]:
    return [Hook(_FEATURES, "ClassLabel.cast_storage", _cast_labels, ("storage",))]


@functools.lru_cache(maxsize=None)
def _nested_casts() -> Any:
    """An import statement costs as much as the quick look at a small batch."""
    from hfpatch._patches.datasets.exact_values import nested_casts

    return nested_casts


def _cast_for_writer(call: Call) -> object:
    """It runs for each column of each batch, so it takes only the steps that can matter."""
    release = gates.loaded("datasets")
    if release < (2, 17) and isinstance(call.args[1], list) and is_applied("newer-data"):
        from hfpatch._patches.datasets.drift import newer_data

        call = call.through(newer_data.cast_array)
    if not is_applied("exact-values"):
        return call()
    nested_casts = _nested_casts()
    made = nested_casts.cast_for_writer(call)
    if release < (2, 19) and nested_casts.is_guess(call):
        from hfpatch._patches.datasets.exact_values import values_as_text

        values_as_text.warn(call)
    return made


def _array_rows(call: Call) -> object:
    if call.kwargs and is_applied("newer-pyarrow"):  # pyarrow 20 passes an option that stock does not take.
        call.kwargs = {}
    if is_applied("exact-values"):
        from hfpatch._patches.datasets.exact_values import array_rows

        return array_rows.to_pylist(call)
    return call()


def _cast_labels(call: Call) -> object:
    if is_applied("exact-values"):
        from hfpatch._patches.datasets.exact_values import labels

        return labels.cast(call)  # That includes what newer-pandas does.
    if is_applied("newer-pandas") and gates.loaded("pandas") >= (3,):
        from hfpatch._patches.datasets.drift import newer_pandas

        return newer_pandas.cast_labels(call)
    return call()
