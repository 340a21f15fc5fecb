"""`hfpatch cache`: who holds what now, and then the size and age of each dataset."""

from __future__ import annotations

import collections
import json
import os
import sys
import time
from typing import Any

from hfpatch import _filenames
from hfpatch._commands import tables
from hfpatch._commands.caches import contents, survey
from hfpatch._commands.caches.survey import Kind
from hfpatch._sharing.leases import arrow_stream

_HOLDER = ("user", "host", "pid", "rank", "job")
_SUMS = ("files", "data_bytes", "transform_bytes")


def main(typed: str, as_json: bool) -> int:
    report = _report(survey.root(typed))
    print(json.dumps(report, indent=2)) if as_json else _show(report)
    for problem in report["problems"]:
        print(f"hfpatch cache: {tables.text(problem)}", file=sys.stderr)
    return int(bool(report["problems"]))


def _report(root: str) -> dict[str, Any]:
    leases, at_work = [], set()
    datasets: dict[str, dict[str, Any]] = {}
    folders: dict[str, tuple[contents.Folder, dict[str, Any]]] = {}
    scratch: dict[str | None, list[int]] = {}  # its files and bytes, by token
    litter, cut, problems = [0, 0], [0, 0], []  # type: list[int], list[int], list[str]
    for item in survey.walk(root, problems):
        now = time.time()
        holds = list(survey.holds(item, now))
        leases += [_describe(hold, root, now) for hold in holds]
        at_work |= {os.path.basename(hold.path) for hold in holds if hold.state != "dead"}
        if item.kind is Kind.FILE:
            name, inside, _ = item.path[len(root) :].lstrip(os.sep).partition(os.sep)
            row = datasets.setdefault(name if inside else ".", {"files": 0, "bytes": 0, "age_seconds": now})
            row.update(files=row["files"] + 1, bytes=row["bytes"] + item.size)
            row["age_seconds"] = max(0.0, min(row["age_seconds"], now - item.changed))
            _count(folders, item, root, now)
            is_stream = item.path.endswith(".arrow") and os.path.isfile(item.path)
            total = cut if is_stream and arrow_stream.is_cut(item.path, unseen=True) else None
        elif item.kind is Kind.SCRATCH:
            total = scratch.setdefault(item.token, [0, 0])
        else:
            total = None if any(hold.state != "dead" for hold in holds) else litter
        if total is not None:
            total[:] = total[0] + 1, total[1] + item.size
    # A map that goes by its key also leases the name of its file.
    leases = list(
        {
            str([lease[key] for key in ("file", *_HOLDER)]): lease for lease in sorted(leases, key=_progress)
        }.values()
    )
    litter = [sum(each) for each in zip(litter, *(scratch[token] for token in scratch.keys() - at_work))]
    return {
        "folder": root,
        "leases": sorted(leases, key=lambda lease: lease["file"]),
        "datasets": sorted(
            ({"name": name, **row} for name, row in datasets.items()), key=lambda r: -r["bytes"]
        ),
        "contents": _contents(folders, root),
        "litter": dict(zip(("files", "bytes"), litter)),
        "cut": dict(zip(("files", "bytes"), cut)),
        "problems": problems,
    }


def _progress(lease: dict[str, Any]) -> bool:
    return bool(lease["progress"])


def _count(
    folders: dict[str, tuple[contents.Folder, dict[str, Any]]], item: survey.Item, root: str, now: float
) -> None:
    path, name = os.path.split(item.path)
    if path not in folders:
        folders[path] = contents.Folder(path, root), {**dict.fromkeys(_SUMS, 0), "age_seconds": now}
    folder, row = folders[path]
    row["files"] += 1
    is_of_transform = folder.result_of(name) or name.endswith(_filenames.ENTRY)
    row["transform_bytes" if is_of_transform else "data_bytes"] += item.size
    row["age_seconds"] = max(0.0, min(row["age_seconds"], now - item.changed))


def _contents(folders: dict[str, tuple[contents.Folder, dict[str, Any]]], root: str) -> list[dict[str, Any]]:
    """A row for each dataset. What lies elsewhere, such as downloads, is summed up by its top folder."""
    rows: dict[tuple[str, bool], dict[str, Any]] = {}
    for path, (folder, own) in folders.items():
        place = os.path.relpath(path, root)
        place = place if folder.is_dataset() else place.partition(os.sep)[0]
        name = folder.name() if folder.is_dataset() else f"other files in {place}"
        row = rows.setdefault((place, folder.is_dataset()), {"name": name, "folder": place})
        row.update({key: row.get(key, 0) + own[key] for key in _SUMS})
        row["age_seconds"] = min(row.get("age_seconds", own["age_seconds"]), own["age_seconds"])
    kept = [row for row in rows.values() if row["data_bytes"] + row["transform_bytes"]]
    return sorted(kept, key=lambda row: -row["data_bytes"] - row["transform_bytes"])


def _describe(hold: survey.Hold, root: str, now: float) -> dict[str, Any]:
    since = hold.record.get("since")
    folder, name = os.path.split(survey.target(os.path.dirname(hold.path)))
    return {
        "file": os.path.relpath(os.path.join(folder, str(hold.record.get("file", name))), root),
        **{key: hold.record.get(key) for key in _HOLDER},
        "age_seconds": max(0.0, now - (since if type(since) is int and 0 < since < 2**40 else hold.changed)),
        "progress": hold.record.get("progress"),
        "state": hold.state,
    }


def _show(report: dict[str, Any]) -> None:
    print(f"{tables.text(report['folder'])}: {len(report['leases'])} held")
    if report["leases"]:
        tables.show(
            ("file", *_HOLDER, "age", "progress", "state"),
            (
                [tables.duration(value) if key == "age_seconds" else value for key, value in lease.items()]
                for lease in report["leases"]
            ),
        )
    print()
    names = collections.Counter(row["name"] for row in report["contents"])
    tables.show(
        ("dataset", "files", "data", "transforms", "last written"),
        (
            (
                row["name"] if names[row["name"]] == 1 else f"{row['name']}, in {row['folder']}",
                row["files"],
                tables.size(row["data_bytes"]),
                tables.size(row["transform_bytes"]),
                f"{tables.duration(row['age_seconds'])} ago",
            )
            for row in report["contents"]
        ),
    )
    litter, cut = (
        f"{report[key]['files']}, {tables.size(report[key]['bytes'])}" for key in ("litter", "cut")
    )
    print("\n`hfpatch prune` removes the results of transforms that are no longer used.")
    print(f"Litter: {litter}. `hfpatch clean` removes what no job can need.")
    print(f"Cut files: {cut}. A job with hfpatch computes those of its transforms again.")
