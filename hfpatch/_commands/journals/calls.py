"""The calls of one job, put together from the events of its ranks and their workers, and how it ended."""

from __future__ import annotations

import collections
from typing import Any, Iterator

from hfpatch import _launcher
from hfpatch._commands.journals import reader
from hfpatch._decisions import COMPUTED, SHARED
from hfpatch._host import processes

_NOTES = ("fired", "declined", "resumed")
_FACTS = ("seconds", "decision", "why", "workers", "work", "key", "surplus", "corrections", "bytes")
_WORST_FIRST = ("hung", "killed", "unfinished", "running", "finished")


def of(job: list[reader.Process]) -> list[dict[str, Any]]:
    """In the order in which they began. One that never ended has a decision of None."""
    notes: dict[object, list[dict[str, Any]]] = collections.defaultdict(list)
    for event in (event for process in job for event in process.events if event["event"] in _NOTES):
        notes[event.get("call")].append(event)
    found = [call for process in job for call in _calls(process, notes)]
    alike = collections.defaultdict(list)
    for call in (call for call in found if call["kind"] == "map" and call["work"] is not None):
        alike[call["site"], call["work"]].append(call)
    for group in alike.values():
        # A rank that was willing to share does not learn that all the others have declined.
        willing, declined = ([c for c in group if c["decision"] == each] for each in (SHARED, COMPUTED))
        if len(willing) == 1 and (
            other := next((c for c in declined if c["pid"] != willing[0]["pid"]), None)
        ):
            willing[0].update(decision=COMPUTED, why=f"on rank {other['rank']}, {other['why']}")
    return sorted(found, key=lambda call: call["began"])


def _calls(process: reader.Process, notes: dict[object, list[dict[str, Any]]]) -> Iterator[dict[str, Any]]:
    ends = {event["call"]: event for event in process.of("call")}
    for begin in process.of("begin"):
        end, own = ends.get(begin["call"]), notes.get(begin["call"], [])
        if end is not None and "decision" not in end:  # a look-up, which matters only while it lasts
            continue
        facts = end or {"seconds": max(event["time"] for event in process.events) - begin["time"]}
        yield {
            "kind": begin["kind"],
            "site": reader.place(begin["site"]),
            "function": begin["site"]["function"],
            "rank": process.rank,
            "host": process.start["host"],
            "pid": process.start.get("pid"),
            "began": begin["time"],
            **{key: facts.get(key) for key in _FACTS},
            "resumed": sorted({note["what"] for note in own if note["event"] == "resumed"}),
            "fired": said(own, "fired"),
            "declined": said(own, "declined"),
        }


def said(events: list[dict[str, Any]], kind: str) -> list[dict[str, str]]:
    distinct = {(event["patch"], event["what"]) for event in events if event["event"] == kind}
    return [{"patch": patch, "what": what} for patch, what in sorted(distinct)]


def state(job: list[reader.Process]) -> str | None:
    """That of the process that has fared worst. None if no process has said that a call began."""
    return min(filter(None, map(_state, job)), key=_WORST_FIRST.index, default=None)


def _state(process: reader.Process) -> str | None:
    begins, ended = process.of("begin"), {event["call"] for event in process.of("call")}
    is_in_call = any(begin["call"] not in ended for begin in begins)
    if not begins:
        return None
    if process.of("end") or not (is_in_call or any(begin.get("will_end") for begin in begins)):
        return "finished"
    if process.events[-1]["event"] == "stuck":
        return "hung"
    pid = process.start.get("pid")
    if process.start["host"] != _launcher.host() or not isinstance(pid, int) or not 0 < pid < 2**31:
        return "unfinished"
    return "running" if processes.exists(pid) else "killed"
