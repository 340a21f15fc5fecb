"""`hfpatch clean`: removes what a process that is known to be dead has left, and litter that is old.

A holder on another host that is merely silent may be suspended, and would fail without its files.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
import time
from contextlib import suppress
from typing import Any, Iterator

from hfpatch import _filenames
from hfpatch._commands import tables
from hfpatch._commands.caches import survey
from hfpatch._commands.caches.survey import Item, Kind
from hfpatch._host import processes
from hfpatch._sharing.leases import files

_UNLEASED_SECONDS = 60.0  # A transform takes no lease in its first moments, so its new files speak for it.


def main(typed: str, as_json: bool, dry_run: bool, old_seconds: float) -> int:
    root, problems = survey.root(typed), []  # type: str, list[str]
    now = time.time() if dry_run else min(time.time(), survey.clock(root))
    removed: list[dict[str, Any]] = []
    for item in _unneeded(root, now, now - old_seconds, problems):
        try:
            if dry_run or _remove(item):
                removed.append(
                    {"path": os.path.relpath(item.path, root), "kind": item.kind.value, "bytes": item.size}
                )
        except OSError as error:
            if error.errno not in files.MISSING:
                problems.append(f"cannot remove {item.path}: {error.strerror}")
    freed = sum(each["bytes"] for each in removed)
    if as_json:
        report = {"folder": root, "dry_run": dry_run, "removed": removed, "freed_bytes": freed}
        print(json.dumps({**report, "problems": problems}, indent=2))
    else:
        if removed:
            tables.show(
                ("path", "kind", "size"), ((r["path"], r["kind"], tables.size(r["bytes"])) for r in removed)
            )
        print(f"{'Would free' if dry_run else 'Freed'} {tables.size(freed)} in {len(removed)} items.")
    for problem in problems:
        print(f"hfpatch clean: {tables.text(problem)}", file=sys.stderr)
    return int(bool(problems))


def _unneeded(root: str, now: float, cutoff: float, problems: list[str]) -> Iterator[Item]:
    litter = [item for item in survey.walk(root, problems) if item.kind is not Kind.FILE]
    holds = [hold for item in litter for hold in survey.holds(item, now)]
    ended = {hold.path for hold in holds if hold.state == "dead" or _is_abandoned(hold, cutoff)}
    tokens = {os.path.basename(hold.path): hold.path in ended for hold in holds}
    # Stock's own files name no owner, so they stay while anyone is at work beside them.
    busy = {os.path.dirname(os.path.dirname(hold.path)) for hold in holds if hold.path not in ended}
    unleased = (item for item in litter if item.token and item.token not in tokens)
    busy |= {os.path.dirname(item.path) for item in unleased if item.changed > now - _UNLEASED_SECONDS}
    for item in litter:
        if item.kind is Kind.LEASE:
            records = [hold.path for hold in survey.holds(item, now)]
            yield from (Item(path, Kind.LEASE, item.size, item.changed) for path in records if path in ended)
            if not records and item.changed < cutoff:
                yield item
        elif item.kind is Kind.ENTRY:
            if os.path.dirname(item.path) not in busy:  # One that is being written is not whole yet.
                yield item
        elif tokens.get(
            item.token or "", item.changed < cutoff and not busy & {item.path, os.path.dirname(item.path)}
        ):
            yield item


def _is_abandoned(hold: survey.Hold, cutoff: float) -> bool:
    return hold.state == "silent" and hold.changed < cutoff and processes.is_alive(hold.record) is None


def _remove(item: Item) -> bool:
    folder = os.path.dirname(item.path)
    if os.path.realpath(folder) != folder:  # It has been replaced by a link since the walk.
        return False
    if item.kind is Kind.LEASE:  # As a waiter frees one: by the record's name, so never a successor's.
        if folder.endswith(_filenames.LEASE):
            os.unlink(item.path)
        with suppress(OSError):
            os.rmdir(folder if folder.endswith(_filenames.LEASE) else item.path)
        return not os.path.lexists(item.path)
    if os.lstat(item.path).st_mtime > item.changed:  # A job has taken it up since the walk.
        return False
    if os.path.islink(item.path) or not os.path.isdir(item.path):
        os.unlink(item.path)
        return True
    aside = _filenames.discarded(_filenames.scratch(item.path, os.urandom(8).hex()))
    os.rename(item.path, aside)  # So that a job which starts now finds all of it or none.
    shutil.rmtree(aside)
    return True
