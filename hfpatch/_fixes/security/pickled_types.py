"""pyarrow before 14.0.1 unpickles the type of a column, so a data file can run code (CVE-2023-47248).

Releases before 2.14.7 store an `ArrayXD` that way. So while `datasets` opens a file, wherever it is from,
a pickle may name only the extension types that the process has imported, and Arrow's own types.
Other code in the process reads as it does on stock.
See https://github.com/huggingface/datasets/pull/6404
"""

from __future__ import annotations

import io
import pickle
import sys
from contextvars import ContextVar

import pyarrow

from hfpatch._engine.call import Call, setting
from hfpatch._fixes.security import origins

_TYPE_MAKERS = "type_for_alias binary list_ large_list struct field timestamp decimal128 dictionary map_"

_refused: ContextVar[list[str] | None] = ContextVar("refused", default=None)  # set while a file is opened


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        found = getattr(sys.modules.get(module), "__dict__", {}).get(name)
        if module == "pyarrow.lib" and name in _TYPE_MAKERS.split():
            return found
        if isinstance(found, type) and issubclass(found, pyarrow.PyExtensionType):
            return found
        raise pickle.UnpicklingError(f"{module}.{name}")


def loads(call: Call) -> object:
    if (refused := _refused.get()) is None:
        return call()
    try:
        return _Unpickler(io.BytesIO(call.args[0])).load()
    except pickle.UnpicklingError as error:  # pyarrow takes any error for an unknown type, and goes on.
        refused.append(str(error))
        raise


def open_guarded(call: Call) -> object:
    refused: list[str] = []
    with setting(_refused, refused):
        opened = call()
    if refused:
        source = call.get("filename") or call.args[0]
        file = getattr(source, "name", None) or getattr(source, "path", source)
        raise origins.refusal(str(file), f"a column's type is a pickle that calls {refused[0]}", "safe-files")
    return opened
