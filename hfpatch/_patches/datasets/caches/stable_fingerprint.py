"""stable-fingerprint: the same work is found in the cache, and no other work is.

Stock's fingerprint follows much that says nothing of the rows, such as the hash seed or the rank in `args`.
It is never changed to win a hit. A `map` that is proven pure is found under its key instead, by
`reuse.py`. This file mends the fingerprints that are wrong: threads that hash at once leave out each
other's globals, the "random" ones repeat after ``random.seed`` or a fork, and dill 0.3.5 cannot hash at all.
"""

from __future__ import annotations

import os
import threading
from typing import Callable

from hfpatch._engine import gates
from hfpatch._engine.patch import Call, Change, Hook, Release
from hfpatch._patches.datasets import MAP, POOLS, PY_UTILS, SHARDS
from hfpatch._patches.datasets.caches import reuse, transforms

_disassembling = threading.RLock()


def _hooks(release: Release) -> list[Change]:
    lost_globals = release[:2] == (2, 3) and gates.loaded("dill") == (0, 3, 5)
    return [
        *([Hook(PY_UTILS, "dill._dill._save_with_postproc", _reattach_globals)] if lost_globals else []),
        Hook("datasets.fingerprint", "generate_random_fingerprint", _random_fingerprint),
        Hook("dill.detect", "nestedglobals", _in_turn),
        MAP,
        POOLS,
        SHARDS,
        *transforms.map_hooks(release),
    ]


def _tokenizer_hooks(module: str, kind: str) -> dict[str, Callable[[Release], list[Hook]]]:
    return {module: lambda release: [Hook(module, f"{kind}.set_truncation_and_padding", reuse.note_settings)]}


CHANGES = {
    "datasets": _hooks,
    **_tokenizer_hooks("transformers.tokenization_utils_fast", "PreTrainedTokenizerFast"),
    **_tokenizer_hooks("transformers.tokenization_utils_tokenizers", "TokenizersBackend"),
}


def _random_fingerprint(call: Call) -> str:
    # Stock still draws its number: before 2.17 that moves the global generator, and so the user's data.
    digits = len(call())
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
