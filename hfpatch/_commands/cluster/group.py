"""The ranks of one launch, which talk through files in the folder that is being tested."""

from __future__ import annotations

import itertools
import json
import os
import shutil
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable, Mapping

from hfpatch import _filenames
from hfpatch._engine import settings
from hfpatch._host import mounts
from hfpatch._sharing.leases import files

# Each launcher's rank and number of ranks, the innermost first.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
# What tells one launch from another that runs at the same time.
_RUN = {
    "RANK": ("MASTER_ADDR", "MASTER_PORT"),
    "OMPI_COMM_WORLD_RANK": ("PMIX_NAMESPACE",),
    "PMI_RANK": ("SLURM_JOB_ID", "PBS_JOBID"),
    "SLURM_PROCID": ("SLURM_JOB_ID", "SLURM_STEP_ID"),
}
_IMPORT_SECONDS = 60.0
_QUIET_SECONDS = 0.5  # Most waits end sooner, and cost the server no write.


class NotMet(Exception):
    """Some ranks never came, or went away."""


class Group:
    def __init__(self, folder: Path, timeout: float, environ: Mapping[str, str] = os.environ) -> None:
        rank, size = next((names for names in _LAUNCHERS if set(names) <= set(environ)), ("", ""))
        if not rank:
            listed = ", ".join(" and ".join(names) for names in _LAUNCHERS)
            raise NotMet(
                f"no launcher is to be seen. Start this with srun, torchrun or mpirun, which set {listed}."
            )
        if not (
            environ[rank].isdigit() and environ[size].isdigit() and int(environ[rank]) < int(environ[size])
        ):
            raise NotMet(f"{rank}={environ[rank]!r} is no rank of {size}={environ[size]!r}.")
        self.rank, self.size, self._timeout = int(environ[rank]), int(environ[size]), timeout
        run = json.dumps([self.size, *(environ.get(name) for name in _RUN[rank])])
        self._lobby = self.folder = folder / _filenames.cluster_check(run)
        self._steps = itertools.count()
        self.hosts: list[str] = []

    def meet(self) -> None:
        """A killed launch may have left files under the same names, so each rank proves that it is new."""
        token = os.urandom(8).hex()
        self._lobby.mkdir(exist_ok=True)
        _put(self._lobby / f"hello-{self.rank}", token)
        if self.rank == 0:
            self.folder = self._lobby / token
            self.folder.mkdir()
            welcomed = None

            def absent() -> list[int]:
                nonlocal welcomed
                tokens = [_get(self._lobby / f"hello-{rank}") for rank in range(self.size)]
                if tokens != welcomed:
                    _put(self._lobby / "welcome", welcomed := tokens)
                return [rank for rank in range(1, self.size) if _get(self.folder / f"0-{rank}") is None]

            self._wait(absent, "came")
        else:
            self._wait(lambda: [] if token in (_get(self._lobby / "welcome") or ()) else [0], "came")
            self.folder = self._lobby / _get(self._lobby / "welcome")[0]
            mounts.look_up_again(str(self.folder))
        self.hosts = self.gather(socket.gethostname())

    def gather(self, value: object = None) -> list[Any]:
        """Every rank's `value`, once all have given theirs."""
        # A check itself takes a few lease times, and the first import of a library can take a minute.
        step, busy = next(self._steps), 3 * settings.current().lease_seconds + _IMPORT_SECONDS
        _put(self.folder / f"{step}-{self.rank}", [value])
        if self.rank == 0:
            values: dict[int, Any] = {}

            def absent() -> list[int]:
                found = (
                    (rank, _get(self.folder / f"{step}-{rank}"))
                    for rank in range(self.size)
                    if rank not in values
                )
                values.update({rank: box[0] for rank, box in found if box is not None})
                return [rank for rank in range(self.size) if rank not in values]

            self._wait(absent, "answered", busy)
            _put(self.folder / f"{step}-all", [values[rank] for rank in range(self.size)])
        self._wait(lambda: [] if _get(self.folder / f"{step}-all") is not None else [0], "answered", busy)
        return list(_get(self.folder / f"{step}-all"))

    def leave(self, orderly: bool) -> None:
        """Rank 0 goes last, and takes the files along."""
        deadline = time.monotonic() + 10
        with suppress(OSError, NotMet):
            if orderly:
                _put(self.folder / f"left-{self.rank}", True)
            if orderly and self.rank == 0:
                self._wait(
                    lambda: [r for r in range(self.size) if not _get(self.folder / f"left-{r}")], "left"
                )
            while orderly and self.rank and _get(self._lobby / "welcome") and time.monotonic() < deadline:
                time.sleep(0.1)  # Or the launcher may end rank 0 before it has cleaned up.
        if self.rank == 0:
            mounts.revalidate(str(self.folder))
            shutil.rmtree(self.folder, ignore_errors=True)
            shutil.rmtree(self._lobby, ignore_errors=True)
        elif not orderly:
            with suppress(OSError):
                (self._lobby / f"hello-{self.rank}").unlink()
                self._lobby.rmdir()

    def _wait(self, absent: Callable[[], list[int]], verb: str, busy: float = 0.0) -> None:
        began = time.monotonic()
        while ranks := absent():
            waited = time.monotonic() - began
            if waited > self._timeout + busy:
                listed = ", ".join(map(str, ranks[:20])) + (", ..." if len(ranks) > 20 else "")
                raise NotMet(
                    f"rank {listed} of {self.size} never {verb} in {waited:.0f} s, as seen from rank "
                    f"{self.rank} on {socket.gethostname()}. Check that every rank was started, and that "
                    f"{self._lobby.parent} is the same shared folder on every host."
                )
            if waited > _QUIET_SECONDS:
                self._stir()
            time.sleep(min(0.02 + waited / 20, 1.0))

    def _stir(self) -> None:
        """Make the other hosts look again for the files that this rank has written.

        An NFSv3 client keeps a "not found" until the folder's time changes. A file that was made in the same
        tick of the server's clock as the one before it has not changed that time.
        """
        for folder in {self._lobby, self.folder}:
            with suppress(OSError):
                os.utime(folder)


def _put(path: Path, value: object) -> None:
    path.write_text(json.dumps(value))  # Not by rename, which is among the things being tested.


def _get(path: Path) -> Any:
    """None until the file is there and whole."""
    mounts.refresh(str(path))
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        return None
    except OSError as error:
        if error.errno in files.MISSING:
            return None
        raise
