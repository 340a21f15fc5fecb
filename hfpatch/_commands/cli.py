"""Parses the command line."""

from __future__ import annotations

import argparse
import os
import re
import sys
import time
from datetime import datetime
from typing import Sequence

import hfpatch
from hfpatch._commands import enable, run, site, status, verify
from hfpatch._commands.caches import cache, clean, prune, survey
from hfpatch._commands.cluster import report
from hfpatch._commands.environment import check, vex
from hfpatch._commands.journals import summary, why
from hfpatch._engine import selection
from hfpatch._table import TABLE

_UNITS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    try:
        if options.command == "verify" and options.cluster:
            if options.patches or not options.cache_dir or not options.timeout > 0:
                parser.error(
                    "--cluster needs --cache-dir DIR and a --timeout above 0, and takes no patch names."
                )
            return report.main(options.cache_dir, options.json, options.timeout)
        if options.command == "verify":
            names = selection.split(TABLE, ",".join(options.patches))
            for name in names:
                if name not in selection.choices(TABLE):
                    parser.error(f"{name!r} is no patch. Choose from {', '.join(selection.choices(TABLE))}.")
            return verify.main(selection.expand(TABLE, names), options.json, options.cache_dir)
        if options.command == "run":
            words = options.words[1:] if options.words[:1] == ["--"] else options.words
            if not words:
                parser.error("run needs a command, as in: hfpatch run python train.py")
            return run.main(words)
        if options.command in ("cache", "clean"):
            folder = options.folder or survey.default_folder()
            if options.command == "cache":
                return cache.main(folder, options.json)
            if not options.older_than >= 0:
                parser.error("--older-than needs a number of hours, 0 or more.")
            return clean.main(folder, options.json, options.dry_run, options.older_than * 3600)
        if options.command == "prune":
            if not options.unused_days >= 0:
                parser.error("--unused-days needs a number of days, 0 or more.")
            return prune.main(options.folder, options.json, options.yes, options.unused_days)
        if options.command == "why":
            return why.main(options.folder, options.json)
        if options.command == "report":
            return summary.main(options.folder, options.json, options.all, options.since, options.user)
        if options.command == "check":
            return vex.main() if options.vex else check.main(options.json)
        if options.command == "status":
            return status.main(options.json, options.all)
        if options.command == "enable" and options.site is not None:
            return site.enable(options.site)
        return enable.enable() if options.command == "enable" else enable.disable()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader has gone, as with `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        print(f"hfpatch {options.command}: {error}", file=sys.stderr)
        return 1


def _moment(text: str) -> float:
    if age := re.fullmatch(r"(\d+(?:\.\d+)?) ?(m|min|h|d|w)", text.strip().lower()):
        return time.time() - float(age[1]) * _UNITS[age[2][0]]
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is no time. Use 2026-12-24, '2026-12-24 18:00', or an age such as 30m, 12h, 7d or 2w."
        ) from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hfpatch",
        description="Cures hangs, oversubscription and cache races in pinned Hugging Face libraries.",
        epilog="Exit codes: 0 success, 1 failure, 2 wrong usage, 130 interrupted.",
    )
    parser.add_argument("--version", action="version", version=f"hfpatch {hfpatch.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, summary: str, details: str) -> argparse.ArgumentParser:
        description = f"{summary[0].upper()}{summary[1:]}. {details}"
        return commands.add_parser(name, help=summary, description=description)

    command = add(
        "verify",
        "provoke each fault here, without hfpatch and with it",
        "Runs offline, in child processes, and cleans up. Exits with 1 if a run with hfpatch fails, "
        "or if there was nothing to check.",
    )
    command.add_argument(
        "patches", nargs="*", metavar="PATCH", help=f"any of {', '.join(selection.choices(TABLE))}"
    )
    command.add_argument("--json", action="store_true", help="print one JSON document at the end")
    command.add_argument(
        "--cache-dir", metavar="DIR", help="work in a new folder inside DIR, to try its filesystem"
    )
    command.add_argument(
        "--cluster",
        action="store_true",
        help="instead, test DIR between the hosts of a job; start it on each with srun, torchrun or mpirun",
    )
    command.add_argument(
        "--timeout",
        type=float,
        default=120,
        metavar="SECONDS",
        help="how long --cluster waits for a rank (default: 120)",
    )
    command = add(
        "check",
        "say whether this environment can work, and which of its faults are cured",
        "Takes seconds, offline. Exits with 1 if datasets is not usable, and names the pin that mends it.",
    )
    command.add_argument(
        "--vex", action="store_true", help="instead, test the security patches and print an OpenVEX document"
    )
    command.add_argument("--json", action="store_true", help="print JSON")
    command = add(
        "status",
        "show the patches, CPUs and settings of this environment",
        "Imports each library to see whether its patches apply. Paste `status --all` into bug reports.",
    )
    command.add_argument(
        "--all", action="store_true", help="show every patch, what it replaces, and every setting"
    )
    command.add_argument("--json", action="store_true", help="print JSON")
    command = add(
        "run",
        "run a command with hfpatch active in it and its Python children",
        "The command replaces this process, so signals and the exit code are its own.",
    )
    command.add_argument("words", nargs=argparse.REMAINDER, metavar="COMMAND ...", help="and its arguments")
    inspectors = {
        "cache": ("show who holds what in a cache, and its size", "Only reads."),
        "clean": (
            "remove from a cache what no job can need",
            "Safe beside running jobs. Finished caches stay.",
        ),
        "why": ("say why each map missed its cache, and flag stale hits", "Reads a HFPATCH_JOURNAL folder."),
        "report": (
            "say what turning hfpatch on would change, where time was lost, and what each job did",
            "Reads a HFPATCH_JOURNAL folder.",
        ),
    }
    for name, texts in inspectors.items():
        command = add(name, *texts)
        if name in ("cache", "clean"):
            command.add_argument("folder", nargs="?", metavar="DIR", help="default: the datasets cache")
        else:
            command.add_argument("folder", metavar="DIR", help="the journal")
        command.add_argument("--json", action="store_true", help="print JSON")
        if name == "report":
            command.add_argument(
                "--since",
                type=_moment,
                metavar="WHEN",
                help="a date, a date and time, or an age such as 12h or 7d",
            )
            command.add_argument(
                "--user", action="append", default=[], metavar="NAME", help="may be repeated"
            )
            command.add_argument("--all", action="store_true", help="show every change, loss and job")
        if name == "clean":
            command.add_argument("--dry-run", action="store_true", help="only say what would go")
            command.add_argument(
                "--older-than",
                type=float,
                default=survey.OLD_SECONDS / 3600,
                metavar="HOURS",
                help="the age at which litter with no dead owner goes (default: %(default)g)",
            )
    command = add(
        "prune",
        "free the space of transforms that have not been used for long",
        "Only lists them, unless --yes is given. A dataset's own data and files that a job holds stay.",
    )
    command.add_argument("folder", metavar="DIR", help="a cache, or a folder of saved datasets")
    command.add_argument(
        "--unused-days", type=float, required=True, metavar="N", help="choose more than the longest job lasts"
    )
    command.add_argument("--yes", action="store_true", help="remove them")
    command.add_argument("--json", action="store_true", help="print JSON")
    command = add("enable", "activate hfpatch in every process of this environment", "Writes one .pth file.")
    command.add_argument(
        "--site",
        metavar="DIR",
        help="instead, make a folder that does so in any environment, from PYTHONPATH",
    )
    add("disable", "undo enable", "Removes the .pth file.")
    return parser
