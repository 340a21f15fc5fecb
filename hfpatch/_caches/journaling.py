"""Writes each `map` into the journal: where it was called, whether it was shared, and what it depends on."""

from __future__ import annotations

import dataclasses
import json
import os
import sys
import time
from contextlib import nullcontext
from typing import Any, ContextManager

from hfpatch import _decisions, _filenames, _journal
from hfpatch._caches import work
from hfpatch._caches.sharing import Sharing
from hfpatch._caches.transform_call import TransformCall, follows_maps
from hfpatch._engine import gates
from hfpatch._engine.loading import is_applied
from hfpatch._faults import suppress
from hfpatch._log import log
from hfpatch._paths import Path
from hfpatch._pools.workers import child
from hfpatch._sharing.proofs import proof
from hfpatch._stock import Dataset

_DIGESTS = 3  # the way in which code and variables are digested
_NOT_ARGUMENTS = ("self", "function", "fn_kwargs", "desc")


def entry(call: TransformCall) -> ContextManager[_decisions.Entry | None]:
    """It gives None if no journal is kept."""
    if _journal.folder() is None or child.in_worker():
        return nullcontext()
    return _decisions.call("map", work.function_name(call.arguments.get("function")))


def parts(call: TransformCall, outer: TransformCall | None) -> dict[str, Any]:
    """What the call depends on, before the function can change it."""
    arguments = call.arguments
    if outer is not None and outer.method == "filter":  # Stock has passed this, and not the job.
        arguments = {**arguments, "new_fingerprint": None}
    found = proof.prove(
        dataclasses.replace(work.subject(arguments), settings={}), goes_on=True, reads_whole=True
    )
    return {
        "dataset": arguments["self"]._fingerprint,
        "arguments": {
            name: _digest(value)
            for name, value in arguments.items()
            if name not in _NOT_ARGUMENTS and value is not None
        },
        "code": {name: " ".join(sorted(digests)) for name, digests in found.code.items()},
        "variables": {
            name: value for name, value in found.parts.items() if not name.startswith(proof.NO_VARIABLES)
        },
        "digests": _DIGESTS,
    }


def _digest(value: object) -> str | None:
    with suppress(Exception):  # such as a generator of column names
        return str(sys.modules["datasets.fingerprint"].Hasher.hash(value))
    return None


def record(
    call: TransformCall,
    entry: _decisions.Entry,
    depends_on: dict[str, Any],
    result: Dataset | None,
    began: float,
) -> None:
    site, outcome, seconds = entry.site, outcome_of(call, result), time.monotonic() - began
    if result is not None and call.sharing is not None:
        entry.facts["work"] = result._fingerprint
        _note_decision(call, call.sharing, result, outcome)
    causes = () if result is None else _decisions.causes_of(result._fingerprint)
    if result is not None and causes and outcome != "uncached" and not call.arguments.get("cache_file_name"):
        entry.facts.update(corrections=causes, bytes=sum(map(os.path.getsize, files_of(result))))
    for number, start, end in call.spans:
        _journal.record("shard", site=site, shard=number, seconds=end - start)
    # In the journal, a digest of null says that stock could not hash that variable.
    unreadable = [name for name, digest in depends_on["variables"].items() if digest is None]
    if call.sharing is None or not call.sharing.hashes.failed:
        for name in unreadable:
            del depends_on["variables"][name]
    elif not unreadable:
        depends_on["variables"]["what the function holds"] = None
    has_spans = gates.loaded("datasets") >= (2, 10) and follows_maps()
    computing = _covered(call.spans) if has_spans else seconds
    reason = call.sharing.reason if call.sharing is not None and outcome != "hit" else None
    _journal.record(
        "map",
        call=entry.id,
        site=site,
        outcome=outcome,
        fingerprint=None if result is None else result._fingerprint,
        stale=[] if result is None else _stale(result._fingerprint, depends_on["code"], outcome, site),
        seconds=seconds,
        computing=0.0 if outcome == "hit" else computing,
        parts=depends_on,
        not_shared=reason,
    )


def _note_decision(call: TransformCall, sharing: Sharing, result: Dataset, outcome: str) -> None:
    if asked := call.arguments.get("num_proc"):
        is_watched = any(map(is_applied, ("pool-exit", "worker-cap", "worker-watch")))
        _decisions.workers(
            asked,
            0 if outcome == "hit" or is_watched or asked == 1 else min(asked, len(call.arguments["self"])),
        )
    if outcome == "hit":
        where = "in the cache under its key" if sharing.reused else "in the cache"
        return _decisions.decide("map", _decisions.HIT, f"its files were {where}")
    if sharing.reads_cache and (kept := len(_files_found(call) & files_of(result))):
        _decisions.resumed(f"{kept} of {len(result.cache_files)} shards were in the cache")
    if sharing.reason is not None or not sharing.takes_leases:
        unshared = (
            "hfpatch only observes, and would share it" if is_applied("observer") else "cache-lock is off"
        )
        return _decisions.decide("map", _decisions.COMPUTED, sharing.reason or unshared)
    why = "each file is computed by one process, and loaded by the others"
    if gates.loaded("datasets") >= (2, 10):
        why = f"this rank computed {len(call.spans)} of its {len(set(sharing.missed))} missing files"
    _decisions.decide("map", _decisions.SHARED, why)


def _covered(spans: list[tuple[int, float, float]]) -> float:
    """For how long at least one of the `spans` lasted."""
    total = reached = 0.0
    for _, start, end in sorted(spans, key=lambda span: span[1]):
        total, reached = total + max(0.0, end - max(start, reached)), max(end, reached)
    return total


def files_of(dataset: Dataset) -> set[str]:
    """Old releases keep a path as it was given."""
    return {os.path.abspath(file["filename"]) for file in dataset.cache_files}


def _files_found(call: TransformCall) -> set[str]:
    return {os.path.abspath(path) for path, is_there in call.looks.items() if is_there}


def outcome_of(call: TransformCall, result: Dataset | None) -> str:
    if result is None:
        return "error"
    files = files_of(result)
    missed, reused = (call.sharing.missed, call.sharing.reused) if call.sharing else ([], set())
    if files and reused.issuperset(missed) and (reused or _files_found(call).issuperset(files)):
        return "hit"
    return "miss" if files else "uncached"


def _stale(fingerprint: str, code: dict[str, str], outcome: str, site: dict[str, Any]) -> list[str]:
    """The functions whose code is not what this cache was computed with, or first seen with."""
    if outcome == "uncached":
        return []
    try:
        note = _own_notes() / _filenames.computed_with(f"{fingerprint} {sys.version_info[:2]} {_DIGESTS}")
        if outcome != "hit" or not note.exists():
            note.write_text(json.dumps(code))
            return []
        before = json.loads(note.read_text())
        changed = sorted(name for name in code if before.get(name, code[name]) != code[name])
    except OSError as error:
        _journal.warn_of_failure(error)
        return []
    except (ValueError, AttributeError):  # Another rank is writing it.
        return []
    if changed and is_applied("cache-lock"):
        log.warning(
            "the map at %s:%d loaded a cache that was computed before %s changed. "
            "Pass load_from_cache_file=False once to compute it again.",
            *(site["file"], site["line"], ", ".join(changed)),
        )
    return changed


def _own_notes() -> Path:
    """The first user of a journal has the plain name, and each other a folder with their number."""
    first, own = (Path(_filenames.computed(str(_journal.folder()), user)) for user in (None, os.geteuid()))
    with suppress(OSError):
        first.mkdir(exist_ok=True)
        if first.stat().st_uid == os.geteuid():
            return first
    own.mkdir(exist_ok=True)
    return own
