"""What the launcher and the scheduler say of this process."""

from __future__ import annotations

import os

_RANKS = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
_JOBS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID")


def host() -> str:
    import socket

    return socket.gethostname()


def user() -> str | None:
    import getpass

    try:
        return getpass.getuser()[:64]
    except (KeyError, OSError, ImportError):  # A container's user may have no name.
        return None


def rank() -> str | None:
    return _first(_RANKS)


def job() -> str | None:
    return _first(_JOBS)


def _first(names: tuple[str, ...]) -> str | None:
    return next((os.environ[name][:64] for name in names if os.environ.get(name)), None)
