"""Reads a journal. A line that is torn, or is not what its event should be, is passed over."""

from __future__ import annotations

import json
import math
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterator

from hfpatch import _filenames, _journal
from hfpatch._commands import tables

_SITE = {"file": str, "line": int, "scope": str, "function": str}
_PARTS = {"dataset": str, "arguments": dict, "code": dict, "variables": dict}
# Keys that an event may lack. One that has another shape is dropped.
_OPTIONAL: dict[str, Any] = {
    **dict.fromkeys(("call", "user", "decision", "why", "work", "key"), str),
    "corrections": list,
    "bytes": int,
    "workers": {"asked": int, "ran": int},
    "surplus": {"cpus": int, "would_run": int, "seconds": float},
}
_EVENTS: dict[str, dict[str, Any]] = {
    "start": {"version": int, "host": str, "job": str, "python": str},
    "cure": {"patch": str},
    "map": {
        "site": _SITE,
        "outcome": str,
        "stale": list,
        "seconds": float,
        "computing": float,
        "parts": _PARTS,
    },
    "shard": {"site": _SITE, "shard": int, "seconds": float},
    "wait": {"seconds": float},
    "takeover": {"file": str, "holder": str},
    "would": {"patch": str},
    "begin": {"call": str, "kind": str, "site": _SITE},
    "call": {"call": str, "kind": str, "site": _SITE, "seconds": float},
    "fired": {"patch": str, "what": str},
    "declined": {"patch": str, "what": str},
    "foreseen": {
        **dict.fromkeys(("patch", "cause", "place", "of", "subject", "change"), str),
        "certain": bool,
    },
    "resumed": {"what": str},
    "stuck": {"seconds": float},
}


@dataclass
class Process:
    start: dict[str, Any]
    events: list[dict[str, Any]]

    @property
    def rank(self) -> str:
        return str(self.start.get("rank") or 0)

    @property
    def user(self) -> str:
        return str(self.start["user"])

    @property
    def latest(self) -> float:
        return float(max(event["time"] for event in (self.start, *self.events)))

    def of(self, kind: str) -> list[dict[str, Any]]:
        return [event for event in self.events if event["event"] == kind]


def read(typed: str) -> list[Process]:
    """In the order in which they started."""
    found, unreadable = [], 0
    for entry in os.scandir(os.path.expanduser(typed)):
        if entry.name.endswith(_filenames.JOURNAL) and entry.is_file():
            try:
                start, *events = list(_events(entry.path)) or [{}]
            except PermissionError:
                unreadable += 1
                continue
            if start.get("event") == "start" and start["version"] <= _journal.FORMAT:
                found.append(Process({**start, "user": start.get("user") or _owner(entry.path)}, events))
            elif start.get("event") == "start":
                print(f"hfpatch: {tables.text(entry.path)} needs a newer hfpatch.", file=sys.stderr)
    if unreadable:
        print(f"hfpatch: other users keep {tables.counted(unreadable, 'file')} private.", file=sys.stderr)
    if not found:
        raise OSError(f"{typed} has no journal. Run a job with HFPATCH_JOURNAL set to it.")
    return sorted(found, key=lambda process: process.start["time"])


def _owner(path: str) -> str:
    """For a journal of 0.2.0, which names no user, and for a user who has no name."""
    try:
        return Path(path).owner()
    except KeyError:
        return str(os.stat(path).st_uid)


def _events(path: str) -> Iterator[dict[str, Any]]:
    with open(path, "rb") as file:
        for line in file:
            try:
                event = json.loads(line)
            except (ValueError, RecursionError):
                continue
            if _fits(event, {"event": str, "time": float}) and _fits(event, _EVENTS.get(event["event"], {})):
                yield {key: value for key, value in event.items() if _fits(value, _OPTIONAL.get(key, object))}


def _fits(value: object, shape: Any) -> bool:
    if isinstance(shape, dict):
        return isinstance(value, dict) and all(_fits(value.get(key), each) for key, each in shape.items())
    if shape is float:
        return isinstance(value, (int, float)) and abs(value) < 2**36 and not math.isnan(value)
    return isinstance(value, shape)


def place(site: dict[str, Any]) -> str:
    return f"{site['file']}:{site['line']}"
