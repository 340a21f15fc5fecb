"""exact-values: a value stays what it is on its way through a cast, a format or an export.

`arrays.py` and `miscasts.py` hold what several corrections need.
"""

from __future__ import annotations

from hfpatch._engine import corrections

PATCH = "exact-values"
FEATURES = "datasets.features.features"
OWNERS = "hfpatch._patches.datasets.value_owners"

_FILES: dict[str, corrections.Releases] = {
    "exported_integers": ((2, 0), (5, 0, 1)),
    "exported_arrays": ((2, 0), None),
    "json_batches": ((2, 0), (3, 2)),
    "nested_casts": ((2, 0), None),
    "cached_casts": ((2, 0), None),
    "corrupt_maps": ((2, 8), (4, 1)),
    "values_as_text": ((2, 0), (2, 19)),
    "embedded_lists": ((2, 4), (4, 1)),
    "joined_arrays": ((2, 8), (2, 17)),
    "null_positions": ((2, 0), (2, 13)),
    "array_rows": ((2, 0), None),
    "numpy_columns": ((2, 0), None),
    "labels": ((2, 3), (5, 2)),
    "deep_images": ((2, 0), (2, 9)),
    "missing_dicts": ((2, 0), (2, 19)),
    "categories": ((2, 0), (2, 20)),
}

CHANGES = {"datasets": corrections.gathered(__name__, _FILES)}
corrects = corrections.tester(PATCH, _FILES)
