"""`hfpatch enable --site`: one folder that turns hfpatch on in every environment that has it on PYTHONPATH.

Python finds nothing in it but ``sitecustomize``. The package lies in a folder whose name cannot be imported.
Each build of it has a folder of its own, since running jobs go on importing from theirs.
"""

from __future__ import annotations

import compileall
import hashlib
import os
import shutil
import tempfile
from pathlib import Path

import hfpatch
from hfpatch import _filenames
from hfpatch._commands.run import STARTUP

_PACKAGE = STARTUP.parents[1]
_STARTUP = "sitecustomize.py"


def enable(typed: str) -> int:
    folder = Path(typed).expanduser().absolute()
    if os.pathsep in str(folder):
        raise OSError(f"{folder} cannot be on PYTHONPATH, since its name has a {os.pathsep!r}.")
    ours = (_STARTUP, "__pycache__", _filenames.SITE_COPY, _filenames.SCRATCH)
    names = sorted(os.listdir(folder)) if folder.exists() else []
    is_ours = any(name.startswith(_filenames.SITE_COPY) for name in names)
    if others := [name for name in names if not (name.startswith(ours) and is_ours) and _is_importable(name)]:
        raise OSError(f"{folder} has {others[0]}, which would shadow users' packages. Name a new folder.")
    mask = os.umask(0o022)  # Every user must be able to read it.
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _install(folder)
    finally:
        os.umask(mask)
    print(f"hfpatch {hfpatch.__version__} is enabled for every Python that has {folder} on its PYTHONPATH.")
    if closed := [each for each in (folder, *folder.parents) if not each.stat().st_mode & 0o001]:
        print(f"It has no effect for users who cannot enter {closed[-1]}.")
    return 0


def _is_importable(name: str) -> bool:
    return name.isidentifier() or name.endswith((".py", ".pyc", ".so"))


def _install(folder: Path) -> None:
    paths = sorted(path for path in _PACKAGE.rglob("*") if path.suffix in (".py", ".jsonl"))
    sources = {path.relative_to(_PACKAGE.parent): path.read_bytes() for path in paths}
    digest = hashlib.sha256(repr(sources).encode()).hexdigest()[:8]
    copy = folder / f"{_filenames.SITE_COPY}-{hfpatch.__version__}-{digest}"
    # Each part appears whole, since other processes are starting meanwhile.
    with tempfile.TemporaryDirectory(prefix=_filenames.SCRATCH, dir=folder) as name:
        drafts = Path(name)
        if not copy.exists():
            for path, source in sources.items():
                (drafts / "copy" / path).parent.mkdir(parents=True, exist_ok=True)
                (drafts / "copy" / path).write_bytes(source)
            (drafts / "copy").rename(copy)
        (drafts / "link").symlink_to(copy.name)
        (drafts / "link").replace(folder / _filenames.SITE_COPY)
        Path(shutil.copyfile(STARTUP / _STARTUP, drafts / _STARTUP)).replace(folder / _STARTUP)
    compileall.compile_dir(folder, quiet=2)  # Users cannot write there, so each job would compile it again.
