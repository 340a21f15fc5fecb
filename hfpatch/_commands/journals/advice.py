"""What would make a job faster, with the advice that saves the most time first."""

from __future__ import annotations

import collections
import statistics
from typing import Any, Iterator

from hfpatch._commands import tables
from hfpatch._commands.journals import costs, reader

_NOTABLE_SECONDS = 2.0


def give(job: dict[str, Any], maps: list[Any], shards: list[Any], waits: list[Any]) -> list[str]:
    found = [*_on_patches(job, maps, shards, waits), *_on_losses(job)]
    return [text for _, text in sorted(found, key=lambda each: -each[0])]


def _on_patches(
    job: dict[str, Any], maps: list[Any], shards: list[Any], waits: list[Any]
) -> Iterator[tuple[float, str]]:
    """Each comes with about the seconds that it would save, summed over the ranks."""
    slowest, ranks = job["slowest_shard"], len(job["ranks"])
    if "map-resume" not in job["cures"]:
        alike = [s["seconds"] for s in shards if reader.place(s["site"]) == slowest["site"]]
        if slowest and slowest["seconds"] > max(_NOTABLE_SECONDS, 2 * statistics.median_low(alike)):
            text = (
                "One shard held up the rest. With HFPATCH_ENABLE=map-resume, idle workers take parts of it."
            )
            yield ranks * (slowest["seconds"] - statistics.mean(alike)), text
        if job["takeovers"]:
            lost = len(job["takeovers"]) * statistics.mean([s["seconds"] for s in shards] or [0]) / 2
            yield lost, "A lost holder's work was done again. HFPATCH_ENABLE=map-resume keeps most of it."
    parked = [wait["seconds"] for wait in waits if wait.get("file") is None]
    if max(parked, default=0) > _NOTABLE_SECONDS and shards and "ranks-help" not in job["cures"]:
        yield (
            sum(parked),
            "Ranks idled in main_process_first. With HFPATCH_ENABLE=ranks-help they take shards.",
        )
    uncached = [event["seconds"] for event in maps if event["outcome"] == "uncached"]
    if max(uncached, default=0) > _NOTABLE_SECONDS:
        yield (
            sum(uncached),
            "A slow map was not cached, so every rank and run repeats it. Load its data from disk.",
        )
    if any(event["stale"] for event in maps):
        yield 0, "A cache was loaded although its function's code has changed. `hfpatch why` says which."


def _on_losses(job: dict[str, Any]) -> Iterator[tuple[float, str]]:
    totals: dict[tuple[str, ...], float] = collections.defaultdict(float)
    for loss in job["losses"]:
        totals[loss["kind"], loss["site"], loss["loss"], loss["detail"]] += loss["seconds"]
    for (kind, site, loss, detail), seconds in totals.items():
        if seconds > _NOTABLE_SECONDS:
            what = "Ranks repeated" if loss == costs.REPEATED else "Too many workers ran"
            yield (
                seconds,
                f"{what} the {kind} at {site}, which cost about {tables.duration(seconds)}: {detail}.",
            )
