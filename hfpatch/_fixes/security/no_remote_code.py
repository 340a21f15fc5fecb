"""no-remote-code: a dataset's script from the Hub runs only for a call that passes `trust_remote_code=True`.

Before 2.20 stock runs it unasked, and before 2.16 it has no such argument. Until 4.0, which runs no scripts,
it runs one that is in the cache of modules whatever the call says.
"""

from __future__ import annotations

import os
import sys
from contextvars import ContextVar

from hfpatch import _decisions
from hfpatch._engine import gates
from hfpatch._engine.call import Call, setting

_ARGUMENT = "trust_remote_code"
_VARIABLE = "HF_DATASETS_TRUST_REMOTE_CODE"

_trust: ContextVar[bool | None] = ContextVar("trust", default=None)  # the argument, where stock has none
_untrusted: ContextVar[str | None] = ContextVar("untrusted", default=None)  # the path that is being looked up


def make_builder(call: Call) -> object:
    if gates.loaded("datasets") >= (2, 16):
        return call()
    with setting(_trust, call.kwargs.pop(_ARGUMENT, None)):
        return call()


def find_dataset(call: Call) -> object:
    has_argument = gates.loaded("datasets") >= (2, 16)
    trust = call.get(_ARGUMENT) if has_argument else call.kwargs.pop(_ARGUMENT, _trust.get())
    if trust is None:
        trust = os.environ.get(_VARIABLE, "").upper() in ("1", "ON", "YES", "TRUE")
    path = os.fspath(call.get("path"))
    if trust or os.path.isdir(path) or (path.endswith(".py") and os.path.isfile(path)):
        return call()
    if has_argument:
        call.set(_ARGUMENT, False)
    with setting(_untrusted, path):
        module = call()
    # A script that stock has found in the cache of modules, and has not run yet.
    if module.module_path.startswith(f"{sys.modules['datasets'].config.MODULE_NAME_FOR_DYNAMIC_MODULES}."):
        raise _refusal(path)
    return module


def fetch_imports(call: Call) -> object:
    """Stock imports the libraries that a script names, and fetches its URLs, before it asks for trust."""
    if (path := _untrusted.get()) is not None:
        raise _refusal(path)
    return call()


def _refusal(path: str) -> ValueError:
    _decisions.fired("no-remote-code", "it refused a script")
    return ValueError(
        f"hfpatch refuses the script {path.rpartition('/')[2]}.py of {path}: it is code from the Hub, "
        f"and no-remote-code is on. Read it, and then pass {_ARGUMENT}=True."
    )
