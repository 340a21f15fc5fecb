"""Runs the checks on one rank. Rank 0 prints what they found, and every rank exits with the same code."""

from __future__ import annotations

import dataclasses
import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

import hfpatch
from hfpatch._commands import tables
from hfpatch._commands.cluster.checks import CHECKS, Finding
from hfpatch._commands.cluster.group import Group, NotMet
from hfpatch._host import mounts

_ROW = "{:<29} {:<12} {}"


def main(cache_dir: str, as_json: bool, timeout: float) -> int:
    folder = Path(cache_dir).expanduser().absolute()
    if not os.access(os.path.join(folder, ""), os.W_OK):
        raise OSError(f"--cache-dir {cache_dir} is not a folder that this user can write in.")
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # So that it cleans up.
    # The default would make the run take minutes. The checks provoke what the log would warn of.
    for name, value in (("HFPATCH_LEASE_SECONDS", "4"), ("HFPATCH_LOG", "error")):
        os.environ[name] = os.environ.get(name) or value
    group = None
    try:
        group = Group(folder, timeout)
        try:
            group.meet()
            findings = {check: check(group) for check in CHECKS}
            ok = all(finding.verdict != "failed" for finding in findings.values())
            if group.rank == 0:
                print(_document(group, folder, findings, ok, as_json), flush=True)
            group.gather()  # A launcher ends all ranks once one has failed, so none may leave sooner.
        except BaseException:
            group.leave(orderly=False)
            raise
        group.leave(orderly=True)
        return 0 if ok else 1
    except NotMet as error:
        if as_json and (group is None or group.rank == 0):
            print(json.dumps({"ok": False, "hfpatch": hfpatch.__version__, "error": str(error)}, indent=2))
        print(f"hfpatch verify: {error}", file=sys.stderr)
        return 1


def _document(group: Group, folder: Path, findings: dict[Any, Finding], ok: bool, as_json: bool) -> str:
    hosts, mount = sorted(set(group.hosts)), mounts.of(str(folder))
    advice = list(dict.fromkeys(finding.advice for finding in findings.values() if finding.advice))
    if len(hosts) == 1:
        advice.append("All ranks ran on one host, so this says nothing of what happens between hosts.")
    if as_json:
        results = [
            {"check": check.__name__.replace("_", "-"), **dataclasses.asdict(found)}
            for check, found in findings.items()
        ]
        where = {"ranks": group.size, "hosts": hosts, "filesystem": mount and mount.kind}
        return json.dumps(
            {"ok": ok, "hfpatch": hfpatch.__version__, **where, "results": results, "advice": advice},
            indent=2,
        )
    place = f"{tables.counted(len(hosts), 'host')}, in {folder}{f' ({mount.kind})' if mount else ''}"
    return "\n".join(
        [
            f"hfpatch {hfpatch.__version__}: {group.size} ranks on {place}",
            _ROW.format("check", "verdict", "seen"),
            *(
                _ROW.format(check.__doc__, found.verdict.replace("failed", "FAILED"), found.seen)
                for check, found in findings.items()
            ),
            *(f"Advice: {line}" for line in advice),
        ]
    )
