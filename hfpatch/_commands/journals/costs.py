"""What jobs have lost by repeating work and by starting too many workers, at each call site."""

from __future__ import annotations

import collections
from typing import Any, Iterable, Iterator

from hfpatch import _decisions

REPEATED, SURPLUS = "ranks repeated it", "more workers than CPUs"


def of(calls: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """The losses of one job. Their seconds are summed over its ranks."""
    alike: dict[object, dict[object, dict[str, Any]]] = collections.defaultdict(dict)
    for call in calls:
        if call["decision"] == _decisions.COMPUTED and call["work"] is not None:
            by_process = alike[call["site"], call["kind"], call["work"]]
            by_process.setdefault((call["host"], call["pid"]), call)
        if (surplus := call["surplus"]) and call["workers"] and surplus["would_run"] < call["workers"]["ran"]:
            detail = f"{call['workers']['ran']} ran, and hfpatch would start with {surplus['would_run']}"
            yield _loss(call, SURPLUS, surplus["seconds"], detail, is_curable=True)
    for repeats in (list(by_process.values()) for by_process in alike.values() if len(by_process) > 1):
        seconds = [call["seconds"] for call in repeats]
        yield _loss(repeats[0], REPEATED, sum(seconds) - max(seconds), *_prospect(repeats))


def _prospect(repeats: list[dict[str, Any]]) -> tuple[str, bool]:
    """What hfpatch would do about them, and whether that is a cure."""
    keys, first = {call["key"] for call in repeats}, repeats[0]
    if first["kind"] != "map":
        return (
            ("hfpatch does it once, unless it is tiny", True) if first["observed"] else (first["why"], False)
        )
    if None in keys:
        return f"not shared, since {next(call['why'] for call in repeats if call['key'] is None)}", False
    if len(keys) > 1:
        return "not shared, since the ranks differ in what the function reaches", False
    return "hfpatch would share it", True


def _loss(call: dict[str, Any], loss: str, seconds: float, detail: str, is_curable: bool) -> dict[str, Any]:
    about = {"site": call["site"], "kind": call["kind"], "loss": loss}
    return {**about, "seconds": seconds, "detail": detail, "curable": is_curable}


def by_site(jobs: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Over all `jobs`, the costliest first. Each user has rows of their own."""
    rows: dict[object, dict[str, Any]] = {}
    for job in jobs:
        for loss in job["losses"]:
            key = (job["user"], loss["site"], loss["kind"], loss["loss"], loss["curable"])
            row = rows.setdefault(key, {"user": job["user"], **loss, "seconds": 0.0, "jobs": set()})
            row["seconds"] += loss["seconds"]
            row["jobs"].add(job["job"])
    return sorted(
        ({**row, "jobs": len(row["jobs"])} for row in rows.values()), key=lambda row: -row["seconds"]
    )
