"""`hfpatch status`: what a bug report should say about this environment."""

from __future__ import annotations

import collections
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
from typing import Any, Iterator

import hfpatch
from hfpatch import _policy
from hfpatch._commands import enable
from hfpatch._engine import registry, selection, settings
from hfpatch._host import cpus
from hfpatch._table import PATCHES, TABLE

_WIDTH = 110


def main(as_json: bool, shows_all: bool) -> int:
    with redirect_stdout(sys.stderr):  # Some libraries print as they are imported.
        report = _report()
    print(json.dumps(report, indent=2) if as_json else _text(report, shows_all))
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


def _text(report: dict[str, Any], shows_all: bool) -> str:
    auto, machine = report["auto_activation"], report["cpus"]
    ranks = f"; {machine['share']} for each of {machine['ranks']} ranks" if machine["ranks"] > 1 else ""
    head = [
        f"hfpatch {report['hfpatch']}, wrapt {report['wrapt']}, Python {report['python']}",
        f"Platform: {report['platform']}",
        f"Auto-activation: {'on, by ' + auto['by'] if auto['on'] else 'off'}",
        f"Usable CPUs: {machine['usable']}, set by {machine['limit']}{ranks}",
    ]
    return "\n".join([*head, "", *(_everything(report) if shows_all else _in_short(report))])


def _in_short(report: dict[str, Any]) -> Iterator[str]:
    libraries = {
        f"{r['target']} {r['version']}" for r in report["patches"] if r["version"] and "," not in r["target"]
    }
    yield f"Libraries: {', '.join(sorted(libraries)) or 'none'}"
    groups = collections.defaultdict(list)
    for record in report["patches"]:
        groups[_heading(record)].append(record["name"])
    for heading in sorted(groups, key=lambda each: (not each.startswith("Failed"), each != "Applied")):
        yield _wrapped(f"{heading} ({len(groups[heading])}): {', '.join(groups[heading])}")
    yield ""
    typed = {variable: settings.lists(variable) for variable in _policy.LISTS}
    for name, value in report["settings"].items():
        for each in typed.get(name, ()):
            yield _wrapped(f"{name}={' '.join(each.text.split())} from {each.file or settings.ENVIRONMENT}")
        if name not in typed and report["sources"][name] != settings.DEFAULT:
            yield f"{name}={_as_typed(value)} from {report['sources'][name]}"
    yield "`hfpatch status --all` gives each patch's reason, what it replaces, and every setting."


def _heading(record: dict[str, Any]) -> str:
    """What the patch has in common with the others on its line."""
    if record["state"] in (registry.APPLIED, registry.PENDING):
        return str(record["state"]).capitalize()
    if record["state"] == registry.FAILED:
        return f"Failed, as {record['reason']}"
    if refusal := selection.current(TABLE).refusal(record["name"]):
        return refusal[0].upper() + refusal[1:]
    if registry.OBSERVED in record["reason"]:
        return "Only observed"
    if reason := registry.switched_off(TABLE, PATCHES[record["name"]]):
        return f"Off, as {reason}" if record["name"] in selection.current(TABLE).enable else "Opt-in, and off"
    return "Not for these releases" if record["version"] else "For libraries that are not installed"


def _everything(report: dict[str, Any]) -> Iterator[str]:
    columns = ("name", "target", "version", "state", "reason")
    rows = [
        ("patch", *columns[1:]),
        *([record[key] or "-" for key in columns] for record in report["patches"]),
    ]
    widths = [max(map(len, column)) for column in zip(*rows)]
    yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    yield ""
    if replacing := [record for record in report["patches"] if record["replaces"]]:
        yield from (_wrapped(f"{each['name']} replaces {', '.join(each['replaces'])}") for each in replacing)
        yield ""
    for name, value in report["settings"].items():
        yield f"{f'{name}={_as_typed(value)}':39} from {report['sources'][name]}"


def _wrapped(text: str) -> str:
    return textwrap.fill(text, _WIDTH, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False)


def _as_typed(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple):
        return ",".join(value)
    return "automatic" if value is None else f"{value:g}" if isinstance(value, float) else str(value)
