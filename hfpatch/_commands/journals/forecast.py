"""What turning hfpatch on would do to the jobs that it has only observed."""

from __future__ import annotations

from typing import Any, Iterable, Iterator

from hfpatch._commands import tables
from hfpatch._commands.journals import reader
from hfpatch._decisions import HIT

_KEYS = ("patch", "of", "subject", "change", "certain")
_NAMED_JOBS = 3


def changes(job: list[reader.Process]) -> list[dict[str, Any]]:
    """Those that the processes of one job have foreseen, each once."""
    found: dict[object, dict[str, Any]] = {}
    events = (event for process in job for event in process.of("foreseen"))
    for event in sorted(events, key=lambda event: not event["certain"]):
        change = {"site": event["place"], "cause": event["cause"], **{key: event[key] for key in _KEYS}}
        found.setdefault((event["place"], event["cause"]), change)
    return list(found.values())


def of(jobs: list[dict[str, Any]], everyone: list[reader.Process]) -> dict[str, Any]:
    """`everyone` has the processes of the whole journal, since an earlier job may have made a cache."""
    observed = [job for job in jobs if job["would_apply"]]
    rows: dict[object, dict[str, Any]] = {}
    for job in observed:
        for change in job["changes"]:
            key = (job["user"], change["site"], change["cause"], change["certain"])
            rows.setdefault(key, {"user": job["user"], **change, "jobs": []})["jobs"].append(job["job"])
    certainties = [{change["certain"] for change in job["changes"]} for job in observed]
    will, may = _affected_work(observed)
    seconds = _seconds_by_work(everyone)
    return {
        "observed": len(observed),
        "will_change": sum(True in each for each in certainties),
        "may_change": certainties.count({False}),
        "changes": sorted(rows.values(), key=lambda row: (not row["certain"], -len(row["jobs"]))),
        "will_compute": _sum_up(will, seconds),
        "may_compute": _sum_up(may, seconds),
    }


def _affected_work(jobs: list[dict[str, Any]]) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """A call for each cached result that will get another name, and for each other that may."""
    will: dict[object, dict[str, Any]] = {}
    may: dict[object, dict[str, Any]] = {}
    for job in jobs:
        certain = {change["cause"] for change in job["changes"] if change["certain"]}
        for call in (call for call in job["calls"] if call["corrections"]):
            is_certain = any(cause in certain for cause in map(str, call["corrections"]))
            (will if is_certain else may)[call["kind"], call["work"]] = call
    return list(will.values()), [call for work, call in may.items() if work not in will]


def _seconds_by_work(processes: list[reader.Process]) -> dict[object, float]:
    """How long each result took, where the journal has seen it being computed."""
    seconds: dict[object, float] = {}
    for event in (event for process in processes for event in process.of("call")):
        if event.get("decision") != HIT and (work := event.get("work")):
            seconds[work] = max(seconds.get(work, 0.0), event["seconds"])
    return seconds


def _sum_up(calls: list[dict[str, Any]], seconds: dict[object, float]) -> dict[str, Any]:
    return {
        "builds": sum(call["kind"] == "load" for call in calls),
        "transforms": sum(call["kind"] != "load" for call in calls),
        "bytes": sum(call["bytes"] or 0 for call in calls),
        "seconds": sum(seconds.get(call["work"], 0.0) for call in calls),
        "untimed": sum(call["work"] not in seconds for call in calls),
    }


def summary(forecast: dict[str, Any]) -> Iterator[str]:
    will, may = forecast["will_change"], forecast["may_change"]
    jobs = tables.counted(forecast["observed"], "observed job")
    if not (will or may):
        yield f"If hfpatch is turned on, no other results are foreseen for {jobs}."
        return
    yield f"If hfpatch is turned on, {will} of {jobs} will get other results, and {may} more may."
    for verb in ("will", "may"):
        work = forecast[f"{verb}_compute"]
        if work["builds"] or work["transforms"]:
            counts = " and ".join(tables.counted(work[f"{noun}s"], noun) for noun in ("build", "transform"))
            yield f"At least {counts} in the cache {verb} be computed once more: {_cost(work)}."


def _cost(work: dict[str, Any]) -> str:
    size, took = tables.size(work["bytes"]), tables.duration(work["seconds"])
    if work["untimed"] == work["builds"] + work["transforms"]:
        return f"{size}, made before the journal began"
    untimed = f", not counting {work['untimed']} made before the journal began" if work["untimed"] else ""
    return f"{size}, which took {took}{untimed}"


def lines(changes: Iterable[dict[str, Any]]) -> Iterator[str]:
    for row in changes:
        jobs = ", ".join(row["jobs"][-_NAMED_JOBS:])
        if earlier := row["jobs"][:-_NAMED_JOBS]:
            jobs += f" and {len(earlier)} earlier"
        verb = "will" if row["certain"] else "may"
        yield f"  {row['site']}, in {'jobs' if row['jobs'][1:] else 'job'} {jobs} of {row['user']}"
        subject = f" of {row['subject']}" if row["subject"] else ""
        yield f"    {row['patch']} {verb} change the {row['of']}{subject}: {row['change']}."
