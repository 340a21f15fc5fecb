"""The patches for `datasets`, in a folder for each concern. `shards.py` serves both pools and caches."""

import sys

ARROW = "datasets.arrow_dataset"
BUILDER = "datasets.builder"
PY_UTILS = "datasets.utils.py_utils"


def is_dataset(value: object) -> bool:
    return isinstance(value, sys.modules[ARROW].Dataset)
