"""`hfpatch prune`: removes the results of transforms that have not been used for long. Each goes whole."""

from __future__ import annotations

import collections
import json
import os
import stat
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, Iterator

from hfpatch import _filenames
from hfpatch._commands import tables
from hfpatch._commands.caches import contents, survey
from hfpatch._commands.caches.survey import Kind
from hfpatch._host import mounts, open_files
from hfpatch._sharing.leases import entries

_DAY = 86400.0
_NO_ATIME = (
    "This mount keeps no times of access. A result counts as used when it was written, and when a job of its "
    "owner's loaded it with hfpatch on. Other loads leave no trace."
)


@dataclass(eq=False)
class _Result:
    folder: contents.Folder
    paths: list[str]
    size: int = 0

    def last_used(self) -> float:
        """A link, or a file that has a name elsewhere, may be in use there. So it counts as used now."""
        found = [os.lstat(path) for path in self.paths]
        names = collections.Counter(status.st_ino for status in found)
        if any(
            not stat.S_ISREG(status.st_mode) or status.st_nlink > names[status.st_ino] for status in found
        ):
            return time.time()
        return max(max(status.st_atime, status.st_mtime) for status in found)


def main(typed: str, as_json: bool, removes: bool, days: float) -> int:
    root, problems = survey.root(typed), []  # type: str, list[str]
    now = min(time.time(), survey.clock(root)) if removes else time.time()
    cutoff = now - days * _DAY
    rows: list[dict[str, Any]] = []
    for result in _not_held(root, problems):
        try:
            if (used := result.last_used()) < cutoff:
                if removes:
                    _remove(result)
                files = [os.path.relpath(path, root) for path in sorted(result.paths)]
                about = {"dataset": result.folder.name(), "files": files, "bytes": result.size}
                rows.append({**about, "unused_seconds": now - used})
        except FileNotFoundError:  # A job has cleaned it up.
            continue
        except OSError as error:
            problems.append(f"cannot remove {result.paths[0]}: {error.strerror}")
    if removes:
        for folder in {os.path.dirname(os.path.join(root, row["files"][0])) for row in rows}:
            entries.remove_stale(folder)
    mount = mounts.of(root)
    report = {
        "folder": root,
        "removed": removes,
        "results": rows,
        "bytes": sum(row["bytes"] for row in rows),
        "noatime": mount is not None and "noatime" in mount.flags.split(","),
        "problems": problems,
    }
    print(json.dumps(report, indent=2)) if as_json else _show(report)
    for problem in problems:
        print(f"hfpatch prune: {tables.text(problem)}", file=sys.stderr)
    return int(bool(problems))


def _not_held(root: str, problems: list[str]) -> Iterator[_Result]:
    folders: dict[str, contents.Folder] = {}
    results: dict[tuple[str, str], _Result] = {}
    busy, linked = set(), set()
    for item in survey.walk(root, problems):
        path, name = os.path.split(item.path)
        if any(hold.state != "dead" for hold in survey.holds(item, time.time())):
            busy.add(path)  # The work may read any result beside it.
        elif item.kind is Kind.FILE and name.endswith(".arrow"):
            if os.path.islink(item.path):
                linked.add(os.path.realpath(item.path))
            folder = folders.get(path) or folders.setdefault(path, contents.Folder(path, root))
            if (key := folder.result_of(name)) is not None:
                result = results.setdefault((path, key), _Result(folder, []))
                result.paths.append(item.path)
                result.size += item.size
    held = open_files.named("cache-")
    for result in _joined([result for _, result in sorted(results.items())]):
        if result.folder.path not in busy and not any(
            os.path.basename(p) in held or p in linked for p in result.paths
        ):
            yield result


def _joined(results: list[_Result]) -> list[_Result]:
    """Results that were found under one key are the same files, so they go together."""
    by_file: dict[tuple[str, int], _Result] = {}
    for result in results:
        with suppress(FileNotFoundError):
            files = [(result.folder.path, os.lstat(path).st_ino) for path in result.paths]
            for other in {by_file[file] for file in files if file in by_file}:
                result.paths += other.paths
                result.size += other.size
                files += [file for file, owner in by_file.items() if owner is other]
            by_file.update(dict.fromkeys(files, result))
    return list(dict.fromkeys(by_file.values()))


def _remove(result: _Result) -> None:
    """The parts are first moved aside, and moved back unless all can be."""
    if os.path.realpath(result.folder.path) != result.folder.path:  # It has become a link since the walk.
        raise FileNotFoundError(result.folder.path)
    aside = [_filenames.discarded(_filenames.scratch(path, os.urandom(8).hex())) for path in result.paths]
    with ExitStack() as back:
        for path, hidden in zip(result.paths, aside):
            os.rename(path, hidden)
            back.callback(os.rename, hidden, path)
        back.pop_all()
    for hidden in aside:
        os.unlink(hidden)


def _show(report: dict[str, Any]) -> None:
    if report["results"]:
        tables.show(
            ("dataset", "result", "files", "size", "unused for"),
            (
                (
                    *(row["dataset"], os.path.basename(row["files"][0]), len(row["files"])),
                    *(tables.size(row["bytes"]), tables.duration(row["unused_seconds"])),
                )
                for row in report["results"]
            ),
        )
    total = f"{tables.size(report['bytes'])} in {tables.counted(len(report['results']), 'result')}"
    print(f"Freed {total}." if report["removed"] else f"Would free {total}. Add --yes to remove them.")
    if report["noatime"]:
        print(_NO_ATIME)
