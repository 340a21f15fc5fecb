"""`hfpatch report`: each job of a journal, summed up over its ranks."""

from __future__ import annotations

import collections
import json
import statistics
import time
from typing import Any, Iterator

from hfpatch._commands import tables
from hfpatch._commands.journals import reader

_OUTCOMES = ("hit", "miss", "uncached", "error")
_NOTABLE_SECONDS = 2.0


def main(folder: str, as_json: bool) -> int:
    by_job = collections.defaultdict(list)
    for process in reader.read(folder):
        by_job[process.start["job"]].append(process)
    jobs = [_sum_up(name, processes) for name, processes in by_job.items()]
    if as_json:
        print(json.dumps({"jobs": jobs}, indent=2))
    else:
        for job in jobs:
            _show(job)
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
    job = {
        "job": name,
        "started": processes[0].start["time"],
        "ranks": ranks,
        "slowest_shard": slowest
        and {"site": reader.place(slowest["site"]), **{k: slowest[k] for k in ("shard", "rank", "seconds")}},
        "takeovers": [{key: event[key] for key in ("rank", "file", "holder")} for event in every("takeover")],
        "cures": sorted({event["patch"] for event in every("cure")}),
    }
    return {**job, "advice": list(_advice(job, maps, shards, waits))}


def _advice(job: dict[str, Any], maps: list[Any], shards: list[Any], waits: list[Any]) -> Iterator[str]:
    slowest = job["slowest_shard"]
    if "map-resume" not in job["cures"]:
        alike = [s["seconds"] for s in shards if reader.place(s["site"]) == slowest["site"]]
        if slowest and slowest["seconds"] > max(_NOTABLE_SECONDS, 2 * statistics.median_low(alike)):
            yield "One shard held up the rest. With HFPATCH_ENABLE=map-resume, idle workers take parts of it."
        if job["takeovers"]:
            yield "A lost holder's work was done again. HFPATCH_ENABLE=map-resume keeps most of it."
    parked = max((wait["seconds"] for wait in waits if wait.get("file") is None), default=0)
    if parked > _NOTABLE_SECONDS and shards and "ranks-help" not in job["cures"]:
        yield "Ranks idled in main_process_first. With HFPATCH_ENABLE=ranks-help they take shards."
    if any(event["outcome"] == "uncached" and event["seconds"] > _NOTABLE_SECONDS for event in maps):
        yield "A slow map was not cached, so every rank and run repeats it. Load its data from disk."
    if any(event["stale"] for event in maps):
        yield "A cache was loaded although its function's code has changed. `hfpatch why` says which."


def _show(job: dict[str, Any]) -> None:
    started = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(job["started"]))
    print(f"Job {tables.text(job['job'])}, started {started}")
    tables.show(
        ("rank", "host", "computing", "waiting", *_OUTCOMES),
        (
            [tables.duration(v) if key.endswith("seconds") else v for key, v in rank.items()]
            for rank in job["ranks"]
        ),
    )
    lines = [
        f"Rank {each['rank']} took {each['file']} over from {each['holder']}." for each in job["takeovers"]
    ]
    if slowest := job["slowest_shard"]:
        where = f"shard {slowest['shard']} of {slowest['site']}, on rank {slowest['rank']}"
        lines.insert(0, f"Slowest: {where}, {tables.duration(slowest['seconds'])}.")
    for line in (*lines, *job["advice"], ""):
        print(tables.text(line))
