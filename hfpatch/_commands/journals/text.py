"""Prints what `hfpatch report` has found."""

from __future__ import annotations

import collections
import time
from typing import Any, Iterator

from hfpatch._commands import tables
from hfpatch._commands.journals import forecast

_ROWS, _JOBS = 10, 5  # that are shown unless more are asked for
_STATES = {
    "finished": "It has finished.",
    "running": "It is still running.",
    "hung": "It hung, and has not gone on since.",
    "killed": "It was killed.",
    "unfinished": "It has not finished, so it was killed or is still running.",
}


def show(report: dict[str, Any], shows_all: bool) -> None:
    """The summary comes first. Each list is cut short, unless `shows_all`."""
    jobs, ahead = report["jobs"], report["forecast"]
    if ahead["observed"]:
        changes = ahead["changes"][: None if shows_all else _ROWS]
        for line in (*forecast.summary(ahead), *forecast.lines(changes)):
            print(tables.text(line))
        _say_left_out(len(ahead["changes"]) - len(changes), "more change")
    print(tables.text(_totals(jobs)), end="\n\n")
    if sites := report["sites"][: None if shows_all else _ROWS]:
        print("Time lost, summed over ranks and jobs")
        tables.show(
            ("about", "user", "jobs", "call", "loss", "with hfpatch"),
            (
                (tables.duration(r["seconds"]), r["user"], r["jobs"], _name(r), r["loss"], r["detail"])
                for r in sites
            ),
        )
        _say_left_out(len(report["sites"]) - len(sites), "smaller loss")
    latest = jobs if shows_all else jobs[-_JOBS:]
    for job in latest:
        _show_job(job)
    if len(latest) < len(jobs):
        _say_left_out(len(jobs) - len(latest), "earlier job")


def _say_left_out(count: int, noun: str) -> None:
    plural = f"{noun}es" if noun.endswith("s") else f"{noun}s"
    print(f"`--all` shows {count} {noun if count == 1 else plural} too.\n" if count else "")


def _totals(jobs: list[dict[str, Any]]) -> str:
    states = collections.Counter(job["state"] or "without a recorded call" for job in jobs)
    users = tables.counted(len({job["user"] for job in jobs}), "user")
    counts = ", ".join(f"{count} {state}" for state, count in states.most_common())
    return f"{tables.counted(len(jobs), 'job')} of {users} since {_moment(jobs[0]['started'])}: {counts}."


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
        tables.show(("call", "ranks", "time", "workers", "decision", "why"), _rows(job))
    for line in (*_remarks(job), *job["advice"], ""):
        print(tables.text(line))


def _rows(job: dict[str, Any]) -> Iterator[tuple[object, ...]]:
    """Calls that went alike have one row, with the longest time of any rank."""
    alike = collections.defaultdict(list)
    computing = collections.defaultdict(set)
    for call in (call for call in job["calls"] if call["decision"] == "computed"):
        computing[_name(call)].add(call["rank"])
    every_rank = {each["rank"] for each in job["ranks"]}
    for call in job["calls"]:
        is_repeated = len(every_rank) > 1 and computing[_name(call)] == every_rank
        workers = call["workers"] and f"{call['workers']['ran']} of {call['workers']['asked']}"
        why = "; ".join(filter(None, [call["why"], *call["resumed"]]))
        alike[_name(call), workers, _decision(call, is_repeated), why].append(call)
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


def _decision(call: dict[str, Any], is_repeated: bool) -> str:
    if (
        is_repeated and call["decision"] == "computed" and call["kind"] != "load"
    ):  # Stock has a lock for a load.
        return "computed by every rank"
    return str(call["decision"] or "never ended")


def _name(call: dict[str, Any]) -> str:
    return f"{call['kind']} at {call['site']}"


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
