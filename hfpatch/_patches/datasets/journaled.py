"""Writes each load and save into the journal. `caches/journaling.py` does that for a `map`."""

from __future__ import annotations

import hashlib
import os

from hfpatch import _decisions
from hfpatch._engine.patch import Call
from hfpatch._engine.registry import is_applied
from hfpatch._faults import or_stock


def load(call: Call) -> object:
    """Of `download_and_prepare`, through which `load_dataset` and `from_generator` go."""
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
        return _run(call, entry)


def note_build() -> None:
    if is_applied("build-lock"):
        _decisions.decide("load", _decisions.SHARED, "this process built it, for all that ask meanwhile")
    else:
        _decisions.decide("load", _decisions.COMPUTED, "this process built it, under stock's lock alone")


def save(call: Call) -> object:
    if _decisions.current("save") is not None:  # one of its splits
        return call()
    with _decisions.call("save") as entry:
        if entry is not None:
            with or_stock("name the save for the journal"):
                saved, path = call.args[0], call.get(call.positional[1])
                parts = saved.values() if isinstance(saved, dict) else [saved]
                fingerprints = [getattr(part, "_fingerprint", None) for part in parts]
                entry.facts["work"] = _digest(f"{fingerprints} {path}")
                _decisions.decide("save", _decisions.COMPUTED, "it is written in place, as on stock")
        return _run(call, entry)


def _run(call: Call, entry: _decisions.Entry | None) -> object:
    if entry is None or not is_applied("observer"):
        return call()
    from hfpatch._patches.datasets.caches import observer

    before, result = os.times(), call()
    with or_stock("note what hfpatch would have done"):
        observer.note_surplus(entry, before)
    return result


def _digest(text: str) -> str:
    """An address can have a secret in it."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
