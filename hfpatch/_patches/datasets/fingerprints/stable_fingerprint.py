"""stable-fingerprint: ranks agree on the fingerprint of the same work, and of nothing else.

Stock hashes a set in iteration order, which follows each process's hash seed. It hashes what the
last call left in a tokenizer. Threads that hash at once leave out each other's globals. And its
"random" fingerprints repeat after ``random.seed`` or a fork. Whatever stock hashes the same way
in every process is left exactly as it is.
See https://github.com/huggingface/datasets/pull/6318
"""

from __future__ import annotations

import copyreg
import functools
import os
import threading
from typing import Any

from hfpatch._engine import gates
from hfpatch._engine.patch import Call, Change, Hook, Release
from hfpatch._patches.datasets import MAP, PY_UTILS
from hfpatch._patches.datasets.fingerprints import hashing, sets, steps, tokenizers

_PLAIN = frozenset([str, int, tuple, list, dict, float, bytes, bool, type(None)])

_disassembling = threading.RLock()


def _hooks(release: Release) -> list[Change]:
    module = "datasets.utils._dill" if release >= (2, 16) else PY_UTILS
    lost_globals = release[:2] == (2, 3) and gates.loaded("dill") == (0, 3, 5)
    return [
        *([Hook(module, "dill._dill._save_with_postproc", _reattach_globals)] if lost_globals else []),
        Hook(module, "Pickler.dispatch.get", functools.partial(_route, release), raw=True),
        Hook("datasets.fingerprint", "generate_random_fingerprint", _random_fingerprint),
        Hook(
            "datasets.fingerprint",
            "update_fingerprint",
            steps.update_fingerprint,
            ("fingerprint", "transform_args"),
        ),
        Hook(module, "dumps", steps.dumps, ("obj",)),
        Hook("dill.detect", "nestedglobals", _in_turn),
        MAP,
    ]


CHANGES = {"datasets": _hooks, **tokenizers.CHANGES}


def _route(release: Release, stock: Any) -> object:
    """Replace the pickler's look-up of how to save a type, which it makes for every object."""
    direct = super(type(stock.__self__), stock.__self__).get  # the dict's own

    def get(kind: type, default: object = None) -> object:
        if kind in _PLAIN:  # A tokenizer can hold 250,000 of these.
            return direct(kind)
        save = stock(kind, default)
        if issubclass(kind, (set, frozenset)):
            return functools.partial(_save, sets.reduce, save, release)
        if release < (4, 7) and hashing.is_tokenizer(kind):
            return functools.partial(_save, tokenizers.reduce, save, release)
        return save

    return get


def _save(reduce: Any, stock: Any, release: Release, pickler: Any, value: object) -> None:
    made, reduced = hashing.current.get(), None
    if made is not None and made.steadies and (reduced := reduce(pickler, value, release, made)) is not None:
        made.differs_from_stock = True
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
    if (made := hashing.current.get()) is not None:
        made.differs_from_stock = False  # No cache has a random name, and a second try would draw again.
    return os.urandom(digits).hex()[:digits]


def _in_turn(call: Call) -> object:
    """dill finds a function's globals by printing its code to a `sys.stdout` that it swaps in."""
    with _disassembling:
        return call()


def _reattach_globals(call: Call) -> object:
    """2.3 pickles a sorted copy of a function's globals, then has dill fill in the original.

    That raises for any function that uses a global, so each process gets a random fingerprint.
    """
    pickled_globals = call.args[1][1][1]
    call.kwargs["postproc_list"] = [
        (step, (pickled_globals, dict(sorted(args[1].items()))) if step.__name__ == "_setitems" else args)
        for step, args in call.kwargs["postproc_list"]
    ]
    return call()


def _after_fork() -> None:
    global _disassembling
    _disassembling = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
