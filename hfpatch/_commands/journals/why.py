"""`hfpatch why`: what changed between a map that missed its cache and the run before it."""

from __future__ import annotations

import collections
import json
import time
from typing import Any, Iterator

from hfpatch._commands import tables
from hfpatch._commands.journals import reader

_INPUT = "the input dataset"
_LABELS = {"arguments": "the argument {}", "code": "the code of {}", "variables": "the variable {}"}


def main(folder: str, as_json: bool) -> int:
    findings = list(_findings(reader.read(folder)))
    if as_json:
        print(json.dumps({"maps": findings}, indent=2))
    elif not findings:
        print("Every map found its cache, and no hit was stale.")
    else:
        rows = (
            (
                time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(f["time"])),
                f["user"],
                f["rank"],
                f["site"],
                f["outcome"],
                f["reason"],
            )
            for f in findings
        )
        tables.show(("time", "user", "rank", "map", "outcome", "why"), rows)
    return 0


def _findings(processes: list[reader.Process]) -> Iterator[dict[str, Any]]:
    # A call site is known by its names and its turn among its like, since editing a script moves its lines.
    last: dict[Any, tuple[reader.Process, dict[str, Any]]] = {}
    for process in processes:
        turns: collections.Counter[Any] = collections.Counter()
        for event in process.of("map"):
            names = tuple(event["site"][key] for key in ("file", "scope", "function"))
            turns[names] += 1
            key = (process.user, process.rank, names, turns[names])
            about = {
                "time": event["time"],
                "user": process.user,
                "rank": process.rank,
                "site": reader.place(event["site"]),
            }
            if event["stale"]:
                changed = [_LABELS["code"].format(name) for name in event["stale"]]
                reason = f"{', '.join(changed)} changed, but the fingerprint did not"
                yield {**about, "outcome": "stale hit", "changed": changed, "reason": reason}
            elif event["outcome"] in ("miss", "uncached"):
                changed = list(_changes(*last[key], process, event)) if key in last else []
                reason = _reason(last[key][1] if key in last else None, event, changed)
                if key in last and event["outcome"] == "miss":
                    reason = _of_corrections(*last[key], process, event, changed) or reason
                yield {**about, "outcome": event["outcome"], "changed": changed, "reason": reason}
            last[key] = process, event


def _changes(then: reader.Process, before: Any, now: reader.Process, after: Any) -> Iterator[str]:
    old, new = before["parts"], after["parts"]
    same_python = then.start["python"] == now.start["python"]
    if old["dataset"] != new["dataset"]:
        yield _INPUT
    if not same_python:
        yield "the version of Python"
    if _releases(then) != _releases(now):
        yield "the version of datasets"
    # Code differs between Pythons, and a release of hfpatch may digest it and the variables in a new way.
    comparable = {
        "arguments": True,
        "code": same_python and old.get("digests") == new.get("digests"),
        "variables": same_python and old.get("digests") == new.get("digests"),
    }
    for part, label in _LABELS.items():
        if not comparable[part]:
            continue
        for name in sorted({*old[part], *new[part]}):
            if old[part].get(name) != new[part].get(name) and not _follows_input(name, old, new):
                yield label.format(name)


def _follows_input(name: str, old: Any, new: Any) -> bool:
    """Stock's own transforms pass `map` a fingerprint that they have made from the input's."""
    return name == "new_fingerprint" and (old["dataset"] != new["dataset"] or name not in new["arguments"])


def _of_corrections(
    then: reader.Process, before: Any, now: reader.Process, after: Any, changed: list[str]
) -> str | None:
    """The reason for a miss whose input is corrected in only one of the two runs."""
    old, new = _corrections(then, before), _corrections(now, after)
    if _INPUT not in changed or old == new:
        return None
    reasons = [*sorted(new - old), *(f"before, but not now, {cause}" for cause in sorted(old - new))]
    others = [each for each in changed if each != _INPUT]
    return f"its input has another fingerprint: {'; '.join(reasons)}" + (
        f"; {', '.join(others)} changed too" if others else ""
    )


def _corrections(process: reader.Process, event: Any) -> set[str]:
    if process.of("would"):  # It has only foreseen them.
        return set()
    ends = (end for end in process.of("call") if end["call"] == event.get("call"))
    return {str(cause) for end in ends for cause in end.get("corrections", ())}


def _releases(process: reader.Process) -> set[object]:
    cures = (*process.of("cure"), *process.of("would"))
    return {str(cure.get("release")) for cure in cures if cure.get("library") == "datasets"}


def _reason(before: Any, after: Any, changed: list[str]) -> str:
    unhashable = [name for name, digest in after["parts"]["variables"].items() if digest is None]
    if after["outcome"] == "uncached":
        return "nothing is cached: the data is in memory, or the function returns nothing"
    if unhashable:
        return f"{', '.join(unhashable)} cannot be hashed, so every run has a new fingerprint"
    if before is None:
        return "the first run here"
    if changed:
        return f"{', '.join(changed)} changed"
    if before["outcome"] == "error":
        return "the run before it failed"
    if before.get("fingerprint") == after.get("fingerprint"):
        return "the same fingerprint: its files were gone, or caching is off"
    return "only the fingerprint changed: the function has moved, or caching is off"
