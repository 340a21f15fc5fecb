"""`hfpatch report`: each job of a journal, summed up over its ranks."""

from __future__ import annotations

import collections
import json
from typing import Any

from hfpatch._commands import tables
from hfpatch._commands.journals import advice, calls, costs, forecast, reader, text

_OUTCOMES = ("hit", "miss", "uncached", "error")


def main(folder: str, as_json: bool, shows_all: bool, since: float | None, users: list[str]) -> int:
    """A job is left out unless it has recorded something after `since`, and is of one of the `users`."""
    everyone = reader.read(folder)
    by_job = collections.defaultdict(list)
    for process in everyone:
        by_job[process.user, process.start["job"]].append(process)
    jobs = [
        _sum_up(name, processes)
        for (user, name), processes in by_job.items()
        if user in (users or [user]) and (since is None or any(each.latest >= since for each in processes))
    ]
    report = {"jobs": jobs, "sites": costs.by_site(jobs), "forecast": forecast.of(jobs, everyone)}
    if as_json:
        print(json.dumps(report, indent=2))
    elif jobs:
        text.show(report, shows_all)
    else:
        known = ", ".join(sorted({user for user, _ in by_job}))
        print(
            tables.text(f"No job matches. The journal has {tables.counted(len(by_job), 'job')}, of {known}.")
        )
    return 0


def _sum_up(name: str, processes: list[reader.Process]) -> dict[str, Any]:
    def every(kind: str) -> list[dict[str, Any]]:
        return [{**event, "rank": process.rank} for process in processes for event in process.of(kind)]

    maps, shards, waits = every("map"), every("shard"), every("wait")
    ranks = []
    for rank, host in sorted({(p.rank, p.start["host"]) for p in processes}, key=lambda r: (len(r[0]), r)):
        own = [p for p in processes if (p.rank, p.start["host"]) == (rank, host)]
        ours = [event for process in own for event in process.of("map")]
        # A wait inside a map is a part of that map's time.
        outside = [
            wait["seconds"]
            for process in own
            for wait in process.of("wait")
            if not any(0 <= event["time"] - wait["time"] <= event["seconds"] for event in ours)
        ]
        idle = [event["seconds"] - event["computing"] for event in ours if event["outcome"] == "miss"]
        counts = {outcome: sum(event["outcome"] == outcome for event in ours) for outcome in _OUTCOMES}
        times = {
            "computing_seconds": sum(e["computing"] for e in ours),
            "waiting_seconds": sum(idle + outside),
        }
        ranks.append({"rank": rank, "host": host, **times, **counts})
    slowest = max(shards, key=lambda shard: shard["seconds"], default=None)
    would = sorted({event["patch"] for event in every("would")})
    made = [{**call, "observed": bool(would)} for call in calls.of(processes)]
    job = {
        "job": name,
        "user": processes[0].user,
        "state": calls.state(processes),
        "started": processes[0].start["time"],
        "ranks": ranks,
        "slowest_shard": slowest
        and {"site": reader.place(slowest["site"]), **{k: slowest[k] for k in ("shard", "rank", "seconds")}},
        "takeovers": [{key: event[key] for key in ("rank", "file", "holder")} for event in every("takeover")],
        "cures": sorted({event["patch"] for event in every("cure")}),
        "would_apply": would,
        "fired": calls.said(every("fired"), "fired"),
        "calls": made,
        "changes": forecast.changes(processes),
        "losses": list(costs.of(made)),
    }
    return {**job, "advice": advice.give(job, maps, shards, waits)}
