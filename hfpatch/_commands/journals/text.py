"""Prints what `hfpatch report` has found."""

from __future__ import annotations

import collections
import time
from typing import Any, Iterator

from hfpatch._commands import tables

_STATES = {
    "finished": "It has finished.",
    "running": "It is still running.",
    "hung": "It hung, and has not gone on since.",
    "killed": "It was killed.",
    "unfinished": "It has not finished, so it was killed or is still running.",
}


def show(report: dict[str, Any]) -> None:
    if report["sites"]:
        print("Time lost, summed over ranks and jobs")
        tables.show(
            ("about", "user", "jobs", "call", "loss", "with hfpatch"),
            (
                (tables.duration(r["seconds"]), r["user"], r["jobs"], _name(r), r["loss"], r["detail"])
                for r in report["sites"]
            ),
        )
        print()
    for job in report["jobs"]:
        _show_job(job)


def _show_job(job: dict[str, Any]) -> None:
    observed = " hfpatch only observed." if job["would_apply"] else ""
    title = f"Job {job['job']} of {job['user']}, started {_moment(job['started'])}."
    print(tables.text(f"{title} {_STATES.get(job['state'], '')}{observed}".strip()))
    tables.show(
        [key.replace("_seconds", "") for key in job["ranks"][0]],
        (
            [tables.duration(v) if key.endswith("seconds") else v for key, v in rank.items()]
            for rank in job["ranks"]
        ),
    )
    if job["calls"]:
        tables.show(("call", "ranks", "time", "workers", "decision", "why"), _rows(job["calls"]))
    for line in (*_remarks(job), *job["advice"], ""):
        print(tables.text(line))


def _rows(calls: list[dict[str, Any]]) -> Iterator[tuple[object, ...]]:
    """Calls that went alike have one row, with the longest time of any rank."""
    alike = collections.defaultdict(list)
    for call in calls:
        workers = call["workers"] and f"{call['workers']['ran']} of {call['workers']['asked']}"
        why = "; ".join(filter(None, [call["why"], *call["resumed"]]))
        alike[_name(call), workers, _decision(call), why].append(call)
    for (name, *rest), group in alike.items():
        seconds: dict[str, float] = collections.defaultdict(float)
        for call in group:
            seconds[call["rank"]] += call["seconds"]
        ranks = sorted(seconds, key=lambda rank: (len(rank), rank))
        listed = ",".join(ranks) if len(ranks) <= 4 else tables.counted(len(ranks), "rank")
        yield name, listed, tables.duration(max(seconds.values())), *rest


def _remarks(job: dict[str, Any]) -> Iterator[str]:
    if job["state"] not in ("finished", None) and job["calls"]:
        last = max(job["calls"], key=lambda call: (call["decision"] is None, call["began"]))
        ending = "never ended" if last["decision"] is None else "ended"
        began = _moment(last["began"])
        yield f"Last call: the {_name(last)} on rank {last['rank']}. It began {began} and {ending}."
    if slowest := job["slowest_shard"]:
        where = f"shard {slowest['shard']} of {slowest['site']}, on rank {slowest['rank']}"
        yield f"Slowest: {where}, {tables.duration(slowest['seconds'])}."
    for each in job["takeovers"]:
        yield f"Rank {each['rank']} took {each['file']} over from {each['holder']}."
    for each in job["fired"]:
        yield f"{each['patch']} fired: {each['what']}."
    declined = {
        (each["patch"], _name(call), each["what"]) for call in job["calls"] for each in call["declined"]
    }
    for patch, name, why in sorted(declined):
        yield f"{patch} did nothing for the {name}: {why}."
    if idle := set(job["cures"]) - {each["patch"] for each in job["fired"]}:
        yield f"Applied, and not seen to act: {', '.join(sorted(idle))}."
    if job["would_apply"]:
        yield f"Would be applied: {', '.join(job['would_apply'])}."


def _decision(call: dict[str, Any]) -> str:
    if call["decision"] == "computed" and call["kind"] != "load":  # Stock has a lock for a load.
        return "computed by every rank"
    return str(call["decision"] or "never ended")


def _name(call: dict[str, Any]) -> str:
    return f"{call['kind']} at {call['site']}"


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
