"""Writes each `map` into the journal: where it was called, whether it was cached, and what it depends on."""

from __future__ import annotations

import json
import os
import sys
import time
import traceback
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType
from typing import Any

from hfpatch import _filenames, _journal
from hfpatch._engine.patch import Call
from hfpatch._log import log, warn_once
from hfpatch._mechanisms import digests, references
from hfpatch._mechanisms.workers import child
from hfpatch._patches.datasets import ARROW, is_dataset

_NOT_ARGUMENTS = ("self", "function", "fn_kwargs", "desc")


@dataclass
class _Entry:
    site: dict[str, Any]
    looks: dict[Any, bool] = field(default_factory=dict)  # whether each file was there when first asked for
    spans: list[tuple[float, float]] = field(default_factory=list)  # of the shards that this rank ran


_entry: ContextVar[_Entry | None] = ContextVar("entry", default=None)


def note_look(path: Any, found: bool) -> None:
    if (entry := _entry.get()) is not None:
        entry.looks.setdefault(path, found)


def note_shard(number: int | None, began: float) -> None:
    if (entry := _entry.get()) is not None:
        entry.spans.append((began, time.monotonic()))
        _journal.record("shard", site=entry.site, shard=number or 0, seconds=time.monotonic() - began)


def record_map(call: Call) -> Any:
    if _journal.folder() is None or child.in_worker():
        return call()
    try:
        entry, parts = _Entry(_site(call.get("function"))), _parts(call)
    except Exception as error:  # an object that cannot be looked into
        warn_once(f"the journal leaves out a map ({error!r}).")
        return call()
    reset, began, result = _entry.set(entry), time.monotonic(), None
    try:
        result = call()
        return result
    finally:
        _entry.reset(reset)
        fingerprint, outcome = getattr(result, "_fingerprint", None), _outcome(entry, result)
        stale = _stale(str(fingerprint), parts["code"], outcome, entry.site) if result is not None else []
        about = {"site": entry.site, "outcome": outcome, "fingerprint": fingerprint, "stale": stale}
        seconds = time.monotonic() - began
        sharded = hasattr(sys.modules[ARROW], "format_transform_for_fingerprint")  # from 2.10
        computing = 0.0 if outcome == "hit" else _covered(entry.spans) if sharded else seconds
        _journal.record("map", **about, seconds=seconds, computing=computing, parts=parts)


def _covered(spans: list[tuple[float, float]]) -> float:
    """For how long at least one of the `spans` lasted."""
    total = reached = 0.0
    for start, end in sorted(spans):
        total, reached = total + max(0.0, end - max(start, reached)), max(end, reached)
    return total


def _outcome(entry: _Entry, result: Any) -> str:
    if result is None:
        return "error"
    files = [each["filename"] for each in result.cache_files]
    if files and all(entry.looks.get(path) for path in files):
        return "hit"
    return "miss" if files else "uncached"


def _site(function: Any) -> dict[str, Any]:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    caller = next(
        f for f in frames if str(f.f_globals.get("__name__")).split(".")[0] not in ("datasets", "hfpatch")
    )
    name = getattr(
        function := getattr(function, "func", function), "__qualname__", type(function).__qualname__
    )
    code = caller.f_code
    return {
        "file": os.path.abspath(code.co_filename),
        "line": caller.f_lineno,
        "scope": code.co_name,
        "function": name,
    }


def _parts(call: Call) -> dict[str, Any]:
    digest, function = sys.modules["datasets.fingerprint"].Hasher.hash, call.get("function")
    given = call.get("fn_kwargs") or {}
    arguments = {name: value for name, value in call.arguments().items() if name not in _NOT_ARGUMENTS}
    code: dict[str, list[str]] = {}
    for each in references.reachable(function, given, opaque=is_dataset).objects.values():
        if type(each) is FunctionType and references.is_the_jobs(each):
            code.setdefault(f"{each.__module__}.{each.__qualname__}", []).append(
                digests.of_code(each.__code__)
            )
    return {
        "dataset": call.args[0]._fingerprint,
        "arguments": {name: digest(value) for name, value in arguments.items() if value is not None},
        "code": {name: " ".join(sorted(found)) for name, found in code.items()},
        "variables": digests.of_captured(function, digest, given),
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
