"""build-lock: building, downloading and extracting run once, whatever `flock` does on the cache.

Stock relies on `flock`. Where that excludes nobody, ranks build into one ``.incomplete`` folder
and delete each other's work; where it raises, they hang. Extraction also checks for its result
outside the lock, and so takes a half-filled folder for whole. Here each step still takes stock's
lock where it works, then a lease, and its output appears whole or not at all.
See https://github.com/huggingface/datasets/issues/7900
"""

from __future__ import annotations

from hfpatch._engine.patch import Change, Hook, Release
from hfpatch._patches.datasets import PY_UTILS
from hfpatch._patches.datasets.builds import builder, downloads, extraction, stock_locks


def _hooks(release: Release) -> list[Change]:
    scripts = Hook("datasets.load" if release < (2, 19) else PY_UTILS, "FileLock", stock_locks.script_lock)
    steps: list[Change] = [*builder.hooks(), *downloads.HOOKS, *extraction.hooks(release)]
    return [*steps, *([scripts] if release < (4, 0) else [])]


CHANGES = {"datasets": _hooks}
