"""Runs a function as a user's script: in a real process, bounded, and cleaned up by process id."""

import ast
import inspect
import json
import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import pytest

from hfpatch._commands import runner
from hfpatch._commands.scenarios import SCENARIOS, harness, neighbours

ROOT = Path(__file__).resolve().parent.parent


def release(distribution="datasets"):
    try:
        return tuple(map(int, re.findall(r"\d+", metadata.version(distribution))[:3]))
    except metadata.PackageNotFoundError:
        return ()


def needs(distribution, *since):
    wanted = f"{distribution} {'.'.join(map(str, since))}".strip()
    return pytest.mark.skipif(release(distribution) < (since or (0,)), reason=f"needs {wanted}")


def earlier_release(version, folder):
    """Unpack that release of hfpatch in `folder`. Return what to put on PYTHONPATH for it."""
    commit = {"0.1.0": "92f92e9", "0.2.0": "1e8e632", "0.3.0": "9c72ead"}[version]
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit, "hfpatch"], capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    (folder / version).mkdir()
    subprocess.run(["tar", "x", "-C", folder / version], input=archive.stdout, check=True)
    return str(folder / version)


def scenario(name):
    found = next(scenario for scenario in SCENARIOS if scenario.name == name)
    if found.missing():
        pytest.skip(found.missing())
    return found


def observe(name, **variables):
    """Run one of the scenarios of `hfpatch verify`."""
    run = runner.ScenarioRun(scenario(name), variables)
    try:
        harness.wait_until(run.poll, 2 * harness.LIMIT_SECONDS)
        return run.observation
    finally:
        run.close()


@dataclass
class Ended:
    code: int
    value: object
    output: str


class Job:
    def __init__(self, command, home, env):
        self.home = home
        with open(home / "output", "wb") as output:
            self.process = subprocess.Popen(
                command,
                env={**runner.environment(home), **env},
                cwd=home,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def output(self):
        return (self.home / "output").read_text(errors="replace")

    def wait(self, timeout=120, check=True):
        try:
            code = self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            pytest.fail(f"the job hung:\n{self.output()}")
        assert code == 0 or not check, self.output()
        result = self.home / "result"
        return Ended(code, json.loads(result.read_text()) if result.exists() else None, self.output())

    def survivors(self):
        return runner.survivors(self.home)


def script(function, arguments):
    """`function` as a main script, under the imports of its test file that a job could have."""
    source = inspect.getsource(inspect.getmodule(function))
    lines = [
        ast.get_source_segment(source, node)
        for node in ast.parse(source).body
        if isinstance(node, (ast.Import, ast.ImportFrom))
        and not re.match(r"\w+ (pytest|jobs|hypothesis)", ast.get_source_segment(source, node))
    ]
    return "\n".join(
        [
            "import hfpatch, json, pathlib",
            "from pathlib import PosixPath",
            *lines,
            textwrap.dedent(inspect.getsource(function)),
            "if __name__ == '__main__':",
            f"    value = {function.__name__}(**{arguments!r})",
            "    pathlib.Path(__file__).with_name('result').write_text(json.dumps(value))",
        ]
    )


class Jobs:
    def __init__(self, folder, homes):
        self.folder = folder  # shared by the jobs of one test
        self._homes = homes
        self._started = []

    def start(self, job, *, stock=False, env=None, launcher=(sys.executable,), **arguments):
        """Start a function, or the text of a script. A function's `folder` argument is filled in."""
        home = self._homes / str(len(self._started))
        home.mkdir()
        if not isinstance(job, str):
            if "folder" in inspect.signature(job).parameters:
                arguments.setdefault("folder", self.folder)
            job = script(job, arguments)
        (home / "job.py").write_text(textwrap.dedent(job))
        if "setuid(" in job:  # The other user may be unable to read this checkout, and would then get stock.
            env = {"HFPATCH_STRICT": "1", **(env or {})}
        env = {**({"HFPATCH_DISABLE": "all"} if stock else {}), **(env or {})}
        self._started.append(Job([*launcher, str(home / "job.py")], home, env))
        return self._started[-1]

    def run(self, job, **options):
        return self.start(job, **options).wait()

    def both(self, job, **options):
        """What the job returns on stock and with hfpatch, each in a folder of its own."""
        started = []
        for name in ("stock", "patch"):
            (self.folder / name).mkdir()
            own = {"folder": self.folder / name} if "folder" in inspect.signature(job).parameters else {}
            started.append(self.start(job, stock=name == "stock", **own, **options))
        return [job.wait().value for job in started]

    def close(self):
        for job in self._started:
            runner.end_all(job.process, job.home)


def by_hand(jobs, job, stock_rank=None, env=None, **arguments):
    """Two ranks with no launcher, which would otherwise end the second when the first fails."""
    port = neighbours.torchrun(2)[-1].partition("=")[2]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    return [
        jobs.start(
            job,
            stock=rank == stock_rank,
            env={**shared, **(env or {}), "RANK": str(rank), "LOCAL_RANK": str(rank)},
            **arguments,
        )
        for rank in range(2)
    ]
