"""Writes each load and save into the journal. `_caches/journaling.py` does that for a `map`.

It also follows a correction to the later steps, whose fingerprints are made from the corrected one.
"""

from __future__ import annotations

import hashlib
import os
from contextlib import contextmanager
from typing import ContextManager, Iterator

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._engine.loading import is_applied
from hfpatch._faults import or_stock

_DIGITS = 16  # of a fingerprint


def look_up(call: Call) -> ContextManager[object]:
    return _decisions.call("look-up")


@contextmanager
def load(call: Call) -> Iterator[None]:
    """Around `download_and_prepare`, through which `load_dataset` and `from_generator` go."""
    builder = call.args[0]
    with _decisions.call("load", type(builder).__name__) as entry:
        if entry is not None:
            with or_stock("look for the dataset in the cache"):
                folder = str(call.get("output_dir") or builder._cache_dir)
                entry.facts["work"] = _digest(folder)
                if os.path.exists(os.path.join(folder, "dataset_info.json")):
                    _decisions.decide("load", _decisions.HIT, "the dataset was in the cache")
                else:
                    _decisions.decide("load", _decisions.SHARED, "another process built it meanwhile")
        yield
        if entry is not None:
            with or_stock("measure a corrected build"):
                if causes := _decisions.causes_of(builder._cache_dir):
                    entry.facts.update(corrections=causes, bytes=builder.info.dataset_size or 0)


def inherit_from_build(call: Call) -> None:
    _decisions.mark(call.result._fingerprint, *_decisions.causes_of(call.args[0]._cache_dir))


def inherit_from_input(call: Call) -> None:
    """Stock has made a fingerprint from that of a transform's input, or from several joined ones."""
    old = str(call.get("fingerprint"))
    for part in (old, *(old[start : start + _DIGITS] for start in range(0, len(old), _DIGITS))):
        _decisions.mark(call.result, *_decisions.causes_of(part))


@contextmanager
def build(call: Call) -> Iterator[None]:
    if is_applied("build-lock"):
        _decisions.decide("load", _decisions.SHARED, "this process built it, for all that ask meanwhile")
    else:
        _decisions.decide("load", _decisions.COMPUTED, "this process built it, under stock's lock alone")
    yield


@contextmanager
def save(call: Call) -> Iterator[None]:
    if _decisions.current("save") is not None:  # This is one split of that save.
        yield
        return
    with _decisions.call("save") as entry:
        if entry is not None:
            with or_stock("name the save for the journal"):
                saved, path = call.args[0], call.get(call.positional[1])
                parts = saved.values() if isinstance(saved, dict) else [saved]
                fingerprints = [getattr(part, "_fingerprint", None) for part in parts]
                entry.facts["work"] = _digest(f"{fingerprints} {path}")
                _decisions.decide("save", _decisions.COMPUTED, "it is written in place, as on stock")
        yield


def _digest(text: str) -> str:
    """An address can have a secret in it."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
