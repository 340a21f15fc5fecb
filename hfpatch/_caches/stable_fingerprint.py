"""stable-fingerprint: the same work is found in the cache, and no other work is.

Stock's fingerprint follows much that says nothing of the rows, such as the hash seed or the rank in `args`.
It is never changed to win a hit. A `map` that is proven pure is found under its key instead, by
`reuse.py`. This file mends the fingerprints that are wrong: threads that hash at once leave out each
other's globals, the "random" ones repeat after ``random.seed`` or a fork, and dill 0.3.5 cannot hash at all.
"""

from __future__ import annotations

import os
import sys
import threading

from hfpatch import _decisions
from hfpatch._engine.call import Call

_disassembling = threading.RLock()


def random_fingerprint(call: Call) -> str:
    # Stock still draws its number: before 2.17 that moves the global generator, and so the user's data.
    digits = len(call())
    return os.urandom(digits).hex()[:digits]


def look(call: Call) -> None:
    if sys.modules["datasets.fingerprint"].is_caching_enabled():
        change = "its fingerprint is new, where stock's repeats after `random.seed` and finds another's cache"
        subject = "a function that cannot be hashed"
        _decisions.foresee("stable-fingerprint", "transform", change, subject, is_certain=False)


def in_turn(call: Call) -> object:
    """dill finds a function's globals by printing its code to a `sys.stdout` that it swaps in."""
    with _disassembling:
        return call()


def reattach_globals(call: Call) -> object:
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
