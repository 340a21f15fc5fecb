"""Leads the module names that stored pickles and fingerprints hold to the classes that they mean."""

import sys
from types import ModuleType

from hfpatch._fixes.hub import newer_hub
from hfpatch._fixes.values import newer_data

__path__: "list[str]" = []


def _file(module: ModuleType, name: str) -> None:
    parent, _, last = name.rpartition(".")
    sys.modules[name] = module
    setattr(sys.modules[parent], last, module)


for _package in (f"{__name__}.datasets", f"{__name__}.datasets.drift"):
    _file(ModuleType(_package), _package)
    sys.modules[_package].__path__ = []
_file(newer_data, f"{__name__}.datasets.drift.newer_data")
_file(newer_hub, f"{__name__}.datasets.drift.newer_hub")
