"""`verify --cluster` on one disk. tests/cluster runs it between real clients, and under srun."""

import json
import os

import pytest
from jobs import release

from hfpatch._commands.scenarios import harness

SCRIPT = """
import os, socket, sys
from hfpatch._commands import cli
socket.gethostname = lambda: "node" + os.environ["NODE"]
{fault}
sys.exit(cli.main({words!r}))
"""
VARIABLES = {
    "torchrun": ("RANK", "WORLD_SIZE"),
    "mpirun": ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    "srun": ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
}
NO_DATASETS = "sys.modules['datasets'] = None"


def launch(jobs, ranks, size, *words, launcher="torchrun", fault=""):
    script = SCRIPT.format(
        fault=fault, words=["verify", "--cluster", "--cache-dir", str(jobs.folder), *words]
    )
    rank, count = VARIABLES[launcher]
    env = {count: str(size), "HFPATCH_LEASE_SECONDS": "1.5"}
    return [jobs.start(script, env={**env, rank: str(number), "NODE": str(number % 2)}) for number in ranks]


def test_ranks_meet_past_what_a_killed_launch_left_and_rank_0_reports(jobs):
    killed = launch(jobs, [0, 1], 3, launcher="mpirun")
    assert harness.wait_until(lambda: list(jobs.folder.glob("*/*/0-1")))
    for job in killed:
        job.process.kill()
    first, *others = (job.wait() for job in launch(jobs, range(3), 3, "--json", launcher="mpirun"))
    report = json.loads(first.output)
    assert report["ok"] and report["hosts"] == ["node0", "node1"] and report["advice"] == []
    assert {row["check"]: row["verdict"] for row in report["results"]} == {
        **dict.fromkeys(["flock", "leases", "visibility", "takeover"], "holds"),
        "shared-map": "holds" if release() else "not checked",
    }
    assert [other.output for other in others] == ["", ""] and os.listdir(jobs.folder) == []


def test_a_blind_flock_gets_advice_and_leases_that_do_not_exclude_fail_every_rank(jobs):
    fault = f"""{NO_DATASETS}
import fcntl, shutil
fcntl.flock = lambda *_: None
os.rename = lambda source, to: (shutil.copytree(source, to, dirs_exist_ok=True), shutil.rmtree(source))
os.listdir = lambda path: []
"""
    ended = [job.wait(check=False) for job in launch(jobs, range(2), 2, launcher="srun", fault=fault)]
    assert [each.code for each in ended] == [1, 1]
    lines = [" ".join(line.split()) for line in ended[0].output.splitlines()]
    assert "flock excludes not needed 2 ranks had it at once" in lines
    assert any(line.startswith("leases exclude FAILED") for line in lines)
    assert any(line.startswith("Advice: Ranks are not excluded here") for line in lines)


@pytest.mark.parametrize(("present", "missing"), [(0, "rank 1, 2 of 3"), (1, "rank 0 of 3")])
def test_ranks_that_never_meet_give_up_and_say_who_is_missing(jobs, present, missing):
    ended = launch(jobs, [present], 3, "--timeout", "1")[0].wait(check=False)
    assert ended.code == 1 and f"{missing} never came" in ended.output and "Traceback" not in ended.output
    assert os.listdir(jobs.folder) == []


def test_it_refuses_what_it_cannot_do(jobs):
    folder = ["--cache-dir", str(jobs.folder)]
    for words, env, code, message in [
        ([], {}, 2, "--cache-dir"),
        ([*folder, "pool-exit"], {}, 2, "no patch names"),
        (folder, {}, 1, "no launcher"),
        (folder, {"RANK": "2", "WORLD_SIZE": "2"}, 1, "is no rank of"),
        (["--cache-dir", "/no/such/folder"], {}, 1, "/no/such/folder"),
    ]:
        ended = jobs.start(SCRIPT.format(fault="", words=["verify", "--cluster", *words]), env=env).wait(
            check=False
        )
        assert ended.code == code and message in ended.output and "Traceback" not in ended.output
