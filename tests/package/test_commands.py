"""`verify` and `status`, with the real `datasets`."""

import json
import os
import signal
import subprocess
import sys
from importlib import metadata

import pytest
from jobs import needs

from hfpatch._commands import runner
from hfpatch._commands.scenarios import harness
from hfpatch._host import processes

pytestmark = needs("datasets")

HFPATCH = [sys.executable, "-m", "hfpatch"]


def hfpatch(folder, *words, **env):
    environ = {**runner.environment(folder), **env}
    return subprocess.run([*HFPATCH, *words], env=environ, capture_output=True, text=True, timeout=200)


def test_verify_has_a_stock_control_even_when_auto_activated_and_leaves_nothing(jobs):
    (jobs.folder / "cache").mkdir()
    verify = [*HFPATCH, "verify", "Worker_Cap", "--json", "--cache-dir", str(jobs.folder / "cache")]
    done = hfpatch(jobs.folder, "run", *verify)
    [row] = json.loads(done.stdout)["results"]
    assert (
        done.returncode == 0
        and row["verdict"] == "cured"
        and row["stock"] in ("12 processes", "13 processes")
    )
    assert list(jobs.folder.rglob("*")) == [jobs.folder / "cache"]


def test_verify_fails_when_a_patched_run_does(jobs):
    done = hfpatch(jobs.folder, "verify", "worker-cap", HFPATCH_DISABLE="worker-cap")
    assert done.returncode == 1 and "FAILED" in done.stdout and "\033" not in done.stdout
    assert "HFPATCH_DISABLE" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_verify_leaves_no_file_and_no_process(jobs, number):
    def running():
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
        return [
            p for p in pids if processes.start_environment(p).get("TMPDIR", "").startswith(str(jobs.folder))
        ]

    with subprocess.Popen(
        [*HFPATCH, "verify", "pool-exit"],
        env=runner.environment(jobs.folder),
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert harness.wait_until(lambda: len(running()) > 5)
        process.send_signal(number)
        assert process.communicate(timeout=60)[1] == b""
    assert process.returncode == 128 + number
    assert running() == [] and os.listdir(jobs.folder) == []


def test_status_says_what_applies_and_why(jobs):
    env = {"HFPATCH_DISABLE": "cache-lock", "HFPATCH_MAX_WORKERS": "3"}
    report = json.loads(hfpatch(jobs.folder, "status", "--json", **env).stdout)
    patches = {record.pop("name"): record for record in report["patches"]}
    assert patches["pool-exit"]["state"] == "applied"
    assert patches["cache-lock"] == {
        "target": "datasets",
        "version": metadata.version("datasets"),
        "state": "skipped",
        "reason": "disabled by HFPATCH_DISABLE",
        "replaces": [],
    }
    short = hfpatch(jobs.folder, "status", **env).stdout
    assert len(short.splitlines()) <= 24 and all(name in short for name in patches)
    assert "Disabled by HFPATCH_DISABLE (1): cache-lock\n" in short and "HFPATCH_MAX_WORKERS=3" in short
    text = hfpatch(jobs.folder, "status", "--all", **env).stdout
    assert f"Usable CPUs: {report['cpus']['usable']}, set by " in text
    assert "\npool-exit replaces datasets.arrow_dataset." in text
    assert "HFPATCH_MAX_WORKERS=3" in text and "Auto-activation: off" in text
