"""safe-files: downloaded data cannot make a load read or write outside its own folder, or be unpickled.

`strict-paths` applies the same checks to local data. SECURITY.md says what is trusted.
"""

from __future__ import annotations

from hfpatch._engine import corrections
from hfpatch._engine.patch import Change, Release, Shared

_CORRECTIONS = corrections.gathered(
    __name__,
    {
        "archives": ((2, 0), None),
        "pickled_types": ((2, 0), (2, 14, 7)),
        "pickled_frames": ((2, 0), (5, 2)),
        "arrow_batches": ((2, 13), (5, 0, 1)),
        "cards": ((2, 14), None),
        "metadata": ((3, 4), None),
        "hdf5": ((4, 1), (5, 1)),
    },
)


def _changes(release: Release) -> list[Change]:
    owners = (Shared("hfpatch._patches.datasets.owners", name) for name in ("loading_hooks", "builder_hooks"))
    return [*_CORRECTIONS(release), *owners]  # The owners call `cards`.


CHANGES = {"datasets": _changes}
