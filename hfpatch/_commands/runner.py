"""Runs scenarios in bounded child processes, stock and patched side by side, and leaves nothing behind."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generator, Mapping, Sequence

from hfpatch import _filenames
from hfpatch._commands.run import python_path
from hfpatch._commands.scenarios import harness
from hfpatch._commands.scenarios.harness import Scenario
from hfpatch._engine import selection
from hfpatch._host import processes
from hfpatch._host.textfiles import read
from hfpatch._table import PATCHES, TABLE

_AT_ONCE = 2  # scenarios
_HANG_SECONDS = 4.0  # Stock has hung once it takes this much more than twice the patched run's time.
_MARK = "HFVERIFY_FOLDER"  # inherited by every process of a run, whichever session it moves to
_CURES = [name for name in PATCHES if not name.startswith("newer-")]
_LAUNCHERS = ("RANK", "LOCAL_", "WORLD_SIZE", "MASTER_", "SLURM_", "OMPI_", "PMI_", "MPI_", "TORCHELASTIC_")


@dataclass(frozen=True)
class Observation:
    ok: bool
    seen: str
    output: str


def environment(folder: Path) -> dict[str, str]:
    """Ours, but offline, outside any launcher, with default settings, and writing only in `folder`."""
    dropped = ("HFPATCH_", "HF_", "PYTHONHASHSEED", "TOKENIZERS_", *_LAUNCHERS)
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith(dropped)},
        **dict.fromkeys(("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"), "1"),
        **dict.fromkeys(("HF_HOME", "TMPDIR", "XDG_CACHE_HOME", _MARK), str(folder)),
        "HFPATCH_CONFIG": os.devnull,
        "NO_GCE_CHECK": "true",
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
        "no_proxy": "127.0.0.1",
        "PYTHONPATH": python_path(),
    }


def kept_off() -> list[str]:
    """The patches that our own settings keep off, which `environment` does not pass on."""
    return list(filter(selection.current(TABLE).refusal, PATCHES))


def stock_imports() -> bool:
    probe = [sys.executable, "-c", "import datasets"]
    return not subprocess.run(
        probe, env={**os.environ, "HFPATCH_DISABLE": "all"}, capture_output=True
    ).returncode


def survivors(folder: Path) -> list[int]:
    """The live processes that were started with `environment(folder)`, or by one that was."""
    pids = [int(name) for name in os.listdir("/proc") if name.isdigit()] if os.path.isdir("/proc") else []
    return [pid for pid in pids if processes.start_environment(pid).get(_MARK) == str(folder)]


def end_all(leader: subprocess.Popen[bytes], folder: Path) -> None:
    began = time.monotonic()
    while (pids := survivors(folder)) and time.monotonic() - began < 10:
        for pid in pids:
            # A resource tracker unlinks the others' semaphores once they are gone, and then exits.
            if "resource_tracker" not in read(Path(f"/proc/{pid}/cmdline")) or time.monotonic() - began > 2:
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
        time.sleep(0.02)
    with suppress(OSError, AttributeError):
        os.killpg(leader.pid, signal.SIGKILL)
    leader.kill()
    leader.wait()


class ScenarioRun:
    """One run of one scenario. `variables` say which patches are on."""

    def __init__(
        self, scenario: Scenario, variables: Mapping[str, str], cache_dir: str | None = None
    ) -> None:
        with ExitStack() as cleanup:
            # Sockets and results stay on local disk, under a short path.
            self._folder, work = (
                Path(
                    cleanup.enter_context(
                        tempfile.TemporaryDirectory(prefix=_filenames.VERIFY_PREFIX, dir=parent)
                    )
                ).resolve()
                for parent in (None, cache_dir)
            )
            with open(self._folder / "output", "wb") as output:
                self._process = subprocess.Popen(
                    [sys.executable, *harness.command(scenario.run, work, self._folder / "result")],
                    env={**environment(self._folder), **variables},
                    cwd=self._folder,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            cleanup.callback(end_all, self._process, self._folder)
            self._cleanup = cleanup.pop_all()
        self._started = time.monotonic()
        self._armed: float | None = None
        self.seconds = 0.0  # since the scenario was set up
        self.observation: Observation | None = None

    def poll(self, limit: float = harness.LIMIT_SECONDS) -> Observation | None:
        """The observation, once the run has ended or has taken `limit` seconds since its set-up."""
        if self.observation is None:
            now = time.monotonic()
            if self._armed is None and (self._folder / harness.ARMED).exists():
                self._armed = now
            self.seconds = now - (self._armed or self._started)
            code = self._process.poll()
            if code is not None:
                result = read(self._folder / "result")
                self._end(*(json.loads(result) if result else (False, f"exit {code}")))
            elif (self._armed and self.seconds > limit) or now - self._started > harness.LIMIT_SECONDS:
                self._end(False, "hang")
        return self.observation

    def _end(self, ok: bool, seen: str) -> None:
        self.observation = Observation(ok, seen, read(self._folder / "output"))
        self.close()

    def close(self) -> None:
        self._cleanup.close()


def compare(
    scenarios: Sequence[Scenario], cache_dir: str | None = None, imports: bool = True
) -> Generator[tuple[Scenario, Observation, Observation], None, None]:
    """Yield each scenario as it ends, with what it showed on stock and with hfpatch.

    Unless stock `imports`, the other patches' faults can only be shown with the `newer-*` ones left on.
    """
    waiting = list(scenarios)
    running: dict[Scenario, list[ScenarioRun]] = {}
    with ExitStack() as cleanup:
        while waiting or running:
            while waiting and len(running) < _AT_ONCE:
                scenario = waiting.pop(0)
                running[scenario] = []
                # With everything disabled no patch is even loaded, however hfpatch was activated.
                control = "all" if imports or scenario.patch not in _CURES else ",".join(_CURES)
                for disabled in (control, ",".join(kept_off())):
                    variables = {"HFPATCH_DISABLE": disabled, "HFPATCH_ENABLE": scenario.patch}
                    running[scenario].append(ScenarioRun(scenario, variables, cache_dir))
                    cleanup.callback(running[scenario][-1].close)
            time.sleep(0.05)
            for scenario, (stock, patched) in list(running.items()):
                with_hfpatch = patched.poll()
                timed = with_hfpatch is not None and scenario.hangs
                without = stock.poll(2 * patched.seconds + _HANG_SECONDS if timed else harness.LIMIT_SECONDS)
                if with_hfpatch is not None and without is not None:
                    del running[scenario]
                    yield scenario, without, with_hfpatch
