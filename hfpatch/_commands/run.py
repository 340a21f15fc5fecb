"""`hfpatch run`: becomes the command, with our ``sitecustomize`` on its PYTHONPATH."""

from __future__ import annotations

import os
import signal
import site
import sys
from pathlib import Path
from typing import Sequence

STARTUP = Path(__file__).resolve().with_name("startup")


def python_path(*first: Path) -> str:
    """PYTHONPATH for a child that must be able to import this hfpatch."""
    entries = [*map(str, first), *filter(None, [os.environ.get("PYTHONPATH")])]
    home = STARTUP.parents[2]
    # Never site-packages itself: its libraries would shadow those of any other interpreter.
    installed = home.name in ("site-packages", "dist-packages") or str(home) in site.getsitepackages()
    if not installed and str(home) not in os.pathsep.join(entries).split(os.pathsep):
        entries.append(str(home))
    return os.pathsep.join(entries)


def main(words: Sequence[str]) -> int:
    environ = {**os.environ, "PYTHONPATH": python_path(STARTUP)}
    for name in ("SIGPIPE", "SIGXFSZ"):  # Python ignores these, and the command would inherit that.
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_DFL)
    try:
        os.execvpe(words[0], list(words), environ)
    except (OSError, ValueError) as error:
        print(f"hfpatch run: cannot run {words[0]!r}: {getattr(error, 'strerror', error)}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
