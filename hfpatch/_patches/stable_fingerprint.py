"""stable-fingerprint: ranks agree on the fingerprint of the same work, and of nothing else.

Stock hashes a set in iteration order, which follows each process's hash seed. It hashes what the
last call left in a tokenizer. And its "random" fingerprints repeat after ``random.seed`` or a
fork. Whatever stock hashes the same way in every process is left exactly as it is.
"""

from __future__ import annotations

import copyreg
import dataclasses
import functools
import numbers
import os
import sys
from typing import Any

from hfpatch._engine.patch import Call, Hook, Patch, Release
from hfpatch._mechanisms.host import processes
from hfpatch._patches import _datasets, _tokenizers

_PLAIN = frozenset([str, int, tuple, list, dict, float, bytes, bool, type(None)])

# Before 3.12 the hash of None is its address, which only a position-dependent build keeps fixed.
_NONE_IS_FIXED = sys.version_info >= (3, 12) or id(None) < 2**32


def _hooks(release: Release) -> list[Hook]:
    module = "datasets.utils._dill" if release >= (2, 16) else _datasets.PY_UTILS
    lost_globals = release[:2] == (2, 3) and _datasets.dill_release() == (0, 3, 5)
    return [
        *([Hook(module, "dill._dill._save_with_postproc", _reattach_globals)] if lost_globals else []),
        Hook(module, "Pickler.dispatch.get", functools.partial(_route, release), raw=True),
        Hook("datasets.fingerprint", "generate_random_fingerprint", _random_fingerprint),
    ]


PATCH = Patch(
    name="stable-fingerprint",
    cures="ranks that disagree on, or collide in, a cache key",
    targets=(_datasets.target(_hooks), *_tokenizers.TARGETS),
    upstream="https://github.com/huggingface/datasets/pull/6318",
)


def _route(release: Release, stock: Any) -> Any:
    """Replace the pickler's look-up of how to save a type, which it makes for every object."""
    direct = super(type(stock.__self__), stock.__self__).get  # the dict's own

    def get(kind: type, default: Any = None) -> Any:
        if kind in _PLAIN:  # A tokenizer can hold 250,000 of these.
            return direct(kind)
        save = stock(kind, default)
        if issubclass(kind, (set, frozenset)):
            return functools.partial(_save, _reduce_set, save, release)
        if release < (4, 7) and _tokenizers.concerns(kind):
            return functools.partial(_save, _tokenizers.reduce, save, release)
        return save

    return get


def _save(reduce: Any, stock: Any, release: Release, pickler: Any, value: Any) -> None:
    reduced = reduce(pickler, value, release)
    if reduced is None and stock is not None:
        stock(pickler, value)
        return
    if reduced is None:  # what the pickler does for a type that it has no entry for
        registered = copyreg.dispatch_table.get(type(value))
        reduced = registered(value) if registered else value.__reduce_ex__(pickler.proto)
    pickler.save_reduce(*reduced, obj=value)


def _random_fingerprint(call: Call) -> str:
    # Stock still draws its number: before 2.17 that moves the global generator, and so the user's data.
    digits = len(call())
    return os.urandom(digits).hex()[:digits]


def _reattach_globals(call: Call) -> Any:
    """2.3 pickles a sorted copy of a function's globals, then has dill fill in the original.

    That raises for any function that uses a global, so each process gets a random fingerprint.
    """
    pickled_globals = call.args[1][1][1]
    call.kwargs["postproc_list"] = [
        (step, (pickled_globals, dict(sorted(args[1].items()))) if step.__name__ == "_setitems" else args)
        for step, args in call.kwargs["postproc_list"]
    ]
    return call()


def _reduce_set(pickler: Any, value: Any, release: Release) -> Any:
    kind: Any = type(value)
    if len(value) < 2:
        return None
    if (
        kind.__reduce__ not in (set.__reduce__, frozenset.__reduce__)
        or kind.__reduce_ex__ is not object.__reduce_ex__
    ):
        return None
    # From 2.15 stock sorts a plain set, but `<` only means "subset" between frozensets.
    if kind is set and release >= (2, 15) and (release < (2, 16) or not _holds_frozenset(value)):
        return None
    if _same_hashes_everywhere(value, processes.hash_seed_is_fixed()):
        return None

    try:
        members = sorted(value, key=_place)
    except Exception:
        return None
    return (kind, (members,), *value.__reduce__()[2:])


def _place(value: Any) -> str:
    """A sort key that is the same in every process. It orders members, and is no part of the hash.

    Pickling each member for its key would take for ever on a graph whose nodes hold sets of nodes.
    """
    if isinstance(value, (tuple, frozenset)):
        parts = [_place(member) for member in value]
        return f"({','.join(sorted(parts) if isinstance(value, frozenset) else parts)})"
    text = f"{type(value).__qualname__} {value!r}"
    if type(value) not in (str, bytes) and " at 0x" in text:
        raise TypeError("only its address tells it from the others")
    return text


def _holds_frozenset(values: Any) -> bool:
    return any(isinstance(v, frozenset) or (isinstance(v, tuple) and _holds_frozenset(v)) for v in values)


def _same_hashes_everywhere(values: Any, seed_is_fixed: bool) -> bool:
    def same(value: Any) -> bool:
        if value is None:
            return _NONE_IS_FIXED
        if type(value).__hash__ is object.__hash__:  # type: ignore[comparison-overlap]  # its address
            return False
        if isinstance(value, (tuple, frozenset)):
            return all(map(same, value))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return all(
                same(getattr(value, field.name)) for field in dataclasses.fields(value) if field.compare
            )
        return seed_is_fixed or isinstance(value, (numbers.Number, range))

    return all(map(same, values))
