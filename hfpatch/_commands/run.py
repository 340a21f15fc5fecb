"""`hfpatch run`: becomes the command, with our ``sitecustomize`` on its PYTHONPATH."""

from __future__ import annotations

import getopt
import os
import re
import shutil
import signal
import site
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Mapping, Sequence

from hfpatch import _filenames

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


def can_patch(python: str, environ: Mapping[str, str]) -> bool:
    """Whether a fresh `python` finds hfpatch, and all that it needs."""
    code = f"import hfpatch; {_filenames.SITE_COPY!r} in hfpatch.__file__ or exec('import packaging, wrapt')"
    with suppress(OSError, subprocess.TimeoutExpired):
        line = [python, "-c", code]
        return not subprocess.run(
            line, input=b"", capture_output=True, env=environ, cwd=os.sep, timeout=30
        ).returncode
    return True


def _why_without_effect(words: Sequence[str], environ: Mapping[str, str]) -> str | None:
    """Only a command that is Python, or a script of it, can be judged. Any other may start any Python."""
    if (command := shutil.which(words[0])) is None:
        return None
    line = [command, *words[1:]]
    with suppress(OSError), open(command, "rb") as file:
        if (first := file.readline(256)).startswith(b"#!"):
            line = [word for word in os.fsdecode(first[2:]).split() if os.path.basename(word) != "env"]
    if not line or not re.fullmatch(r"python[\d.]*t?", os.path.basename(line[0])):
        return None
    with suppress(getopt.GetoptError):
        for option, _ in getopt.getopt(line[1:], "bBcdEhiImOPqRsSuvVxW:X:")[0]:  # It stops at the program.
            if option in ("-E", "-I", "-S"):
                return f"Python's option {option} skips the start-up file of hfpatch"
    python = shutil.which(line[0]) or line[0]
    is_ours = os.path.dirname(os.path.abspath(python)) == os.path.dirname(sys.executable)
    if (is_ours and os.path.realpath(python) == os.path.realpath(sys.executable)) or can_patch(
        python, environ
    ):
        return None
    return f"{python} cannot import hfpatch or wrapt (install it there, or use `hfpatch enable --site`)"


def main(words: Sequence[str]) -> int:
    environ = {**os.environ, "PYTHONPATH": python_path(STARTUP)}
    if (problem := _why_without_effect(words, environ)) is not None:
        print(f"hfpatch run: {problem}, so the command runs without hfpatch.", file=sys.stderr, flush=True)
    for name in ("SIGPIPE", "SIGXFSZ"):  # Python ignores these, and the command would inherit that.
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_DFL)
    try:
        os.execvpe(words[0], list(words), environ)
    except (OSError, ValueError) as error:
        print(f"hfpatch run: cannot run {words[0]!r}: {getattr(error, 'strerror', error)}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
