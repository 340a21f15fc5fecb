"""`hfpatch enable` and `hfpatch disable`: a ``.pth`` file that imports hfpatch at start-up."""

from __future__ import annotations

import os
import site
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

from hfpatch._commands import run
from hfpatch._filenames import PTH, draft_pth

# A .pth file can hold only one-line statements. It is silent if hfpatch has been uninstalled.
_CONTENT = 'import sys; exec("try: import hfpatch\\nexcept ImportError: pass")\n'


def enabled_files() -> list[Path]:
    return [folder / PTH for folder in _sites() if (folder / PTH).exists()]


def enable() -> int:
    home = Path(__file__).resolve().parents[2]
    folder = next((folder for folder in _sites() if folder.resolve() == home), _sites()[0])
    file, draft = folder / PTH, folder / draft_pth()
    if file.exists() and file.read_bytes() == _CONTENT.encode():
        return _confirm(f"hfpatch is already enabled by {file}", file)
    try:
        draft.write_bytes(_CONTENT.encode())
        draft.chmod(0o644)
        draft.replace(file)  # whole, since other processes are starting meanwhile
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise OSError(
            f"cannot write {file}: {error.strerror}. Run this as the environment's owner, "
            "or use `hfpatch run COMMAND`, which writes nothing."
        ) from error
    return _confirm(f"hfpatch is enabled by {file}", file)


def _confirm(success: str, file: Path) -> int:
    if run.can_patch(sys.executable, {name: os.environ[name] for name in os.environ if name != "PYTHONPATH"}):
        print(success)
    else:
        print(
            f"hfpatch enable: {file} is in place, but has no effect without this PYTHONPATH: hfpatch or "
            "wrapt is not installed here. Install it, or use `hfpatch enable --site DIR`.",
            file=sys.stderr,
        )
    return 0


def disable() -> int:
    files = enabled_files()
    for file in files:
        try:
            file.unlink()
        except OSError as error:
            raise OSError(
                f"cannot remove {file}: {error.strerror}. Run this as the environment's owner, "
                "or set HFPATCH_DISABLE=all."
            ) from error
        print(f"hfpatch is disabled: removed {file}")
    if not files:
        print(f"hfpatch is already disabled: there is no {_sites()[0] / PTH}")
    return 0


def _sites() -> list[Path]:
    """This environment's site folder, then the user's if Python reads it."""
    user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return [Path(folder) for folder in dict.fromkeys([sysconfig.get_path("purelib"), *user])]
