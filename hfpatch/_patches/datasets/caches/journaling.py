"""Writes each `map` into the journal: where it was called, whether it was shared, and what it depends on."""

from __future__ import annotations

import functools
import json
import os
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, Mapping

from hfpatch import _filenames, _journal
from hfpatch._engine import gates
from hfpatch._log import log
from hfpatch._mechanisms.snapshots import walk
from hfpatch._mechanisms.workers import child
from hfpatch._patches.datasets import Dataset
from hfpatch._patches.datasets.caches import work
from hfpatch._patches.datasets.call import TransformCall

_NOT_ARGUMENTS = ("self", "function", "fn_kwargs", "desc")


def parts(call: TransformCall) -> dict[str, Any] | None:
    """What the call depends on, before the function can change it. None if no journal is kept."""
    if _journal.folder() is None or child.in_worker():
        return None
    digest, arguments = sys.modules["datasets.fingerprint"].Hasher.hash, call.arguments
    snapshot = walk.take(work.given(arguments), describe=functools.partial(work.describe, ""))
    return {
        "dataset": arguments["self"]._fingerprint,
        "arguments": {
            name: digest(value)
            for name, value in arguments.items()
            if name not in _NOT_ARGUMENTS and value is not None
        },
        "code": {name: " ".join(sorted(found)) for name, found in snapshot.code.items()},
        "variables": {
            name: value for name, value in snapshot.parts.items() if not name.startswith(walk.NO_VARIABLES)
        },
        "digests": 2,
    }


def record(call: TransformCall, depends_on: dict[str, Any], result: Dataset | None, began: float) -> None:
    site, outcome, seconds = _site(call.arguments), _outcome(call, result), time.monotonic() - began
    for number, start, end in call.spans:
        _journal.record("shard", site=site, shard=number, seconds=end - start)
    # In the journal, a digest of null says that stock could not hash that variable.
    unreadable = [name for name, digest in depends_on["variables"].items() if digest is None]
    if call.sharing is None or not call.sharing.hashes.failed:
        for name in unreadable:
            del depends_on["variables"][name]
    elif not unreadable:
        depends_on["variables"]["what the function holds"] = None
    computing = _covered(call.spans) if gates.loaded("datasets") >= (2, 10) else seconds
    reason = call.sharing.reason if call.sharing is not None and outcome != "hit" else None
    _journal.record(
        "map",
        site=site,
        outcome=outcome,
        fingerprint=None if result is None else result._fingerprint,
        stale=[] if result is None else _stale(result._fingerprint, depends_on["code"], outcome, site),
        seconds=seconds,
        computing=0.0 if outcome == "hit" else computing,
        parts=depends_on,
        not_shared=reason,
    )


def _covered(spans: list[tuple[int, float, float]]) -> float:
    """For how long at least one of the `spans` lasted."""
    total = reached = 0.0
    for _, start, end in sorted(spans, key=lambda span: span[1]):
        total, reached = total + max(0.0, end - max(start, reached)), max(end, reached)
    return total


def _outcome(call: TransformCall, result: Dataset | None) -> str:
    if result is None:
        return "error"
    files = [each["filename"] for each in result.cache_files]
    found = {os.path.abspath(path) for path, is_there in call.looks.items() if is_there}
    if files and found.issuperset(files) and not (call.sharing and call.sharing.missed):
        return "hit"
    return "miss" if files else "uncached"


def _site(arguments: Mapping[str, object]) -> dict[str, Any]:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    caller = next(
        f for f in frames if str(f.f_globals.get("__name__")).split(".")[0] not in ("datasets", "hfpatch")
    )
    return {
        "file": os.path.abspath(caller.f_code.co_filename),
        "line": caller.f_lineno,
        "scope": caller.f_code.co_name,
        "function": work.function_name(arguments.get("function")),
    }


def _stale(fingerprint: str, code: dict[str, str], outcome: str, site: dict[str, Any]) -> list[str]:
    """The functions whose code is not what this cache was computed with, or first seen with."""
    note = Path(_filenames.computed_with(str(_journal.folder()), f"{fingerprint} {sys.version_info[:2]}"))
    with suppress(OSError, ValueError, AttributeError):
        if outcome == "hit" and note.exists():
            before = json.loads(note.read_text())
            if changed := sorted(name for name in code if before.get(name, code[name]) != code[name]):
                log.warning(
                    "the map at %s:%d loaded a cache that was computed before %s changed. "
                    "Pass load_from_cache_file=False once to compute it again.",
                    *(site["file"], site["line"], ", ".join(changed)),
                )
            return changed
        if outcome != "uncached":
            note.parent.mkdir(exist_ok=True)
            note.write_text(json.dumps(code))
    return []
