"""`hfpatch status`: what a bug report should say about this environment."""

from __future__ import annotations

import dataclasses
import importlib
import json
import os
import platform
import subprocess
import sys
import textwrap
from contextlib import redirect_stdout
from importlib import metadata, util
from typing import Any

import hfpatch
from hfpatch._commands import enable
from hfpatch._engine import selection, settings
from hfpatch._host import cpus
from hfpatch._table import PATCHES, TABLE


def main(as_json: bool) -> int:
    with redirect_stdout(sys.stderr):  # Some libraries print as they are imported.
        report = _report()
    print(json.dumps(report, indent=2) if as_json else _text(report))
    return 0


def _report() -> dict[str, Any]:
    broken = {name: _import_targets(name) for name in PATCHES}
    patches = [
        dataclasses.replace(record, state="failed", reason=problem)
        if (problem := broken[record.name]) and record.state == "pending"
        else record
        for record in hfpatch.status()
    ]
    machine = cpus.measure()
    chosen = selection.current(TABLE)._asdict()
    if len(chosen["only"]) == len(PATCHES):
        chosen["only"] = ("all",)
    values = {**chosen, **dataclasses.asdict(settings.current())}
    return {
        "hfpatch": hfpatch.__version__,
        "wrapt": metadata.version("wrapt") if util.find_spec("wrapt") else None,
        "python": f"{platform.python_version()} ({sys.executable})",
        "platform": platform.platform(),
        "auto_activation": auto_activation(),
        "cpus": {
            "usable": machine.usable,
            "limit": machine.limit,
            "ranks": machine.ranks,
            "share": machine.share,
        },
        "settings": {f"HFPATCH_{name.upper()}": value for name, value in values.items()},
        "sources": settings.sources(),
        "patches": [dataclasses.asdict(record) for record in patches],
    }


def _import_targets(name: str) -> str | None:
    """Only an import shows whether a patch applies. Return what stopped one, if anything did."""
    problem = None
    for target in TABLE.targets_of(name):
        if not target.auxiliary and util.find_spec(target.package):
            try:
                importlib.import_module(target.module)
            except Exception as error:
                problem = f"{target.module} cannot be imported: {type(error).__name__}: {error}"
    return problem


def auto_activation() -> dict[str, Any]:
    probe = [sys.executable, "-c", "import sys; sys.exit(3 if 'hfpatch' in sys.modules else 0)"]
    on = subprocess.run(probe, capture_output=True, cwd=os.sep).returncode == 3
    files = enable.enabled_files()
    return {"on": on, "by": (str(files[0]) if files else "a sitecustomize or .pth file") if on else None}


def _text(report: dict[str, Any]) -> str:
    auto, machine = report["auto_activation"], report["cpus"]
    ranks = f"; {machine['share']} for each of {machine['ranks']} ranks" if machine["ranks"] > 1 else ""
    columns = ("name", "target", "version", "state", "reason")
    rows = [
        ("patch", *columns[1:]),
        *([record[key] or "-" for key in columns] for record in report["patches"]),
    ]
    replaced = [
        textwrap.fill(
            f"{record['name']} replaces {', '.join(record['replaces'])}", 110, subsequent_indent="  "
        )
        for record in report["patches"]
        if record["replaces"]
    ]
    if replaced:
        replaced.append("")
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join(
        [
            f"hfpatch {report['hfpatch']}, wrapt {report['wrapt']}, Python {report['python']}",
            f"Platform: {report['platform']}",
            f"Auto-activation: {'on, by ' + auto['by'] if auto['on'] else 'off'}",
            f"Usable CPUs: {machine['usable']}, set by {machine['limit']}{ranks}",
            "",
            *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows),
            "",
            *replaced,
            *(
                f"{f'{name}={_as_typed(value)}':39} from {report['sources'][name]}"
                for name, value in report["settings"].items()
            ),
        ]
    )


def _as_typed(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple):
        return ",".join(value)
    return "automatic" if value is None else f"{value:g}" if isinstance(value, float) else str(value)
