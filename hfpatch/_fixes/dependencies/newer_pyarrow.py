"""newer-pyarrow: three things that `datasets` uses and pyarrow has changed.

- Before 2.14.7 the import fails, as pyarrow 21 has no `PyExtensionType`. That class unpickled what it
  found in data files (CVE-2023-47248). This one stores JSON, exactly as 2.14.7 does. A column that an old
  pyarrow pickled gets its type from the dataset's features.
- Before 2.15 tables are joined with ``promote=True``, which is now ``promote_options``.
- Before 3.5.1 an `Array2D` cannot be read, as pyarrow 20 passes `to_pylist` an argument.
"""

from __future__ import annotations

import json
import sys

import pyarrow

from hfpatch import _decisions
from hfpatch._engine.call import Call

_FEATURES = "datasets.features.features"


class PyExtensionType(pyarrow.ExtensionType):  # type: ignore[misc]
    def __init__(self, storage_type: object) -> None:
        super().__init__(storage_type, f"{type(self).__module__}.{type(self).__name__}")

    def __arrow_ext_serialize__(self) -> bytes:
        return json.dumps((self.shape, self.value_type)).encode()

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type: object, serialized: bytes) -> object:
        return cls(*json.loads(serialized))


def concat_tables(call: Call) -> object:
    if call.kwargs.pop("promote", False):
        _decisions.fired("newer-pyarrow", "it joined tables as an older pyarrow did")
        call.kwargs["promote_options"] = "default"
    return call()


def with_features(call: Call) -> object:
    """pyarrow reads a column of a pickled type as plain lists, and `map` would take it for those."""
    table = call.get("table")
    features = call.get("features")
    if b"arrow.py_extension_type" in table.schema.serialize().to_pybytes():
        call.set(
            "table", table.cast(type(features)({n: features[n] for n in table.column_names}).arrow_schema)
        )
    return call()


_registered: set[type] = set()  # They stay, as the classes that were built on ours do.


def register_array_types() -> None:
    for dimensions in range(2, 6):
        kind = getattr(sys.modules[_FEATURES], f"Array{dimensions}DExtensionType")
        if issubclass(kind, PyExtensionType) and kind not in _registered:
            pyarrow.register_extension_type(kind((1,) * dimensions, "int64"))
            _registered.add(kind)


def to_pylist(call: Call) -> object:
    call.kwargs = {}  # Stock takes no option.
    return call()
