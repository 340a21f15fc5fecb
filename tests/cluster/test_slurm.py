"""A real slurmctld and munge, and two slurmds that each have their own network namespace and host name."""

import json
import os
import re
import sys
import textwrap
from pathlib import Path

import pytest
from jobs import ROOT

from cluster.shell import add_host, sh
from hfpatch._commands.scenarios import harness

CONFIGURATION = """
ClusterName=bed
SlurmctldHost=head(10.77.0.1)
SlurmUser=root
AuthInfo=socket={place}/munge/socket,cred_expire=5
StateSaveLocation={place}/state
SlurmdSpoolDir={place}/spool-%n
SlurmctldPidFile={place}/head.pid
SlurmdPidFile={place}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
MpiDefault=none
MailProg=/bin/true
KillWait=20
ReturnToService=2
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
NodeName=node0 NodeAddr=10.77.0.10 {hardware}
NodeName=node1 NodeAddr=10.77.0.11 {hardware}
PartitionName=all Nodes=ALL Default=YES State=UP
"""

TRAIN = """
import os, signal, socket, sys, time
import datasets
from hfpatch._commands.scenarios import harness

def watch(batch):
    shard = batch["x"][0] // 30
    open(f"began-{shard}-{os.urandom(4).hex()}", "w").close()
    while shard >= 2 and not os.path.exists("go"):
        time.sleep(0.05)
    time.sleep(1)
    open(f"done-{shard}-{socket.gethostname()}-{os.urandom(4).hex()}", "w").close()

work = harness.watched("slurm", watch, lambda batch: {"y": [2 * x for x in batch["x"]]})

if os.path.exists("graceful"):
    signal.signal(signal.SIGTERM, lambda *_: open("preempted", "w").close())
open(f"up-{os.environ['SLURM_PROCID']}", "w").close()
while sum(name.startswith("up-") for name in os.listdir()) < 4:
    time.sleep(0.05)
total = sum(datasets.load_from_disk("numbers").map(work, batched=True, num_proc=8)["y"])
print(f"total {total} after {os.environ.get('SLURM_RESTART_COUNT', 0)} restarts", flush=True)
"""


@pytest.fixture(scope="module", autouse=True)
def slurm(place, daemons):
    hardware = " ".join(sh("slurmd -C").split()[1:6])
    (place / "slurm.conf").write_text(CONFIGURATION.format(place=place, hardware=hardware))
    (place / "hosts").write_text("127.0.0.1 localhost\n10.77.0.1 head\n10.77.0.10 node0\n10.77.0.11 node1\n")
    os.environ.update(
        SLURM_CONF=str(place / "slurm.conf"), PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    )
    os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_DISABLE_PROGRESS_BARS="1", HFPATCH_LEASE_SECONDS="4")
    sh(f"hostname head && mount --bind {place}/hosts /etc/hosts && mkdir -m 755 {place}/munge {place}/state")
    sh(f"mungekey --create --keyfile={place}/munge/key")
    files = " ".join(f"--{name}-file={place}/munge/{name}" for name in ("key", "pid", "seed", "log"))
    daemons.start(
        f"munged --foreground --force --socket={place}/munge/socket {files}", f"test -S {place}/munge/socket"
    )
    for number in range(2):
        add_host(f"node{number}", 10 + number)
    daemons.start("slurmctld -D", "scontrol ping | grep -q UP")
    for node in ("node0", "node1"):
        command = f"nsenter --net=/run/netns/{node} unshare --uts sh -c 'hostname {node} && exec slurmd -D'"
        daemons.start(command, f"sinfo -h -n {node} -o %t | grep -qx idle")
    yield
    sh("scancel --signal=KILL --user=root; umount /etc/hosts")


class Job:
    """The manual's own script, scaled down to two nodes of two CPUs."""

    def __init__(self, folder):
        [script] = re.findall(
            r"```sh\n(#!/bin/bash\n#SBATCH.*?)```", (ROOT / "docs/deployment.md").read_text(), re.S
        )
        (folder / "job.sh").write_text(script)
        (folder / "train.py").write_text(textwrap.dedent(TRAIN))
        harness.numbers(folder)
        options = (
            "--parsable --requeue --nodes=2 --ntasks-per-node=2 --cpus-per-task=1 -o out --open-mode=append"
        )
        self.folder, self.id = folder, sh(f"SCRATCH={folder} sbatch {options} job.sh", cwd=folder).strip()

    def shards(self, verb):
        return sorted(int(path.name.split("-")[1]) for path in self.folder.glob(f"{verb}-*"))

    def wait_until_half_way(self):
        assert harness.wait_until(lambda: len(self.shards("began")) >= 6 and self.cached() == 2, 120), (
            self.output()
        )

    def cached(self):
        return len(list(self.folder.glob("numbers/cache-*.arrow")))

    def output(self):
        return "".join(path.read_text() for path in self.folder.glob("out"))

    def wait(self):
        assert harness.wait_until(lambda: not sh(f"sleep 0.3; squeue -h -j {self.id}"), 200), self.output()
        assert not [
            path for path in Path("/proc").glob("[0-9]*/cwd") if os.path.realpath(path) == str(self.folder)
        ]
        return re.findall(r"total (\d+) after (\d)", self.output())


@pytest.mark.brief
def test_the_manuals_script_shares_one_map_between_two_nodes(tmp_path):
    (tmp_path / "go").touch()
    job = Job(tmp_path)
    assert job.wait() == [("57360", "0")] * 4, job.output()
    assert job.shards("began") == list(range(8))
    assert {path.name.split("-")[2] for path in tmp_path.glob("done-*")} == {"node0", "node1"}


@pytest.mark.brief
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--ntasks-per-node=1 --cpus-per-task=2", [2, 1, 2]),
        ("--ntasks-per-node=2 --cpus-per-task=1 --cpu-bind=threads", [1, 2, 1]),
        ("--ntasks-per-node=2 --cpus-per-task=1 --cpu-bind=none", [2, 2, 1]),
        ("--ntasks-per-node=1 --cpus-per-task=1 --cpu-bind=threads", [1, 1, 1]),
    ],
)
def test_the_cpu_share_under_srun(options, expected):
    if "none" in options and os.cpu_count() != 2:
        expected = [os.cpu_count(), 2, os.cpu_count() // 2]
    code = "from hfpatch._host import cpus; m = cpus.measure(); print([m.usable, m.ranks, m.share])"
    seen = sh(f"srun --nodes=2 {options} python -c '{code}'").splitlines()
    assert len(seen) >= 2 and all(json.loads(line) == expected for line in seen), seen


def test_after_scancel_no_process_stays_and_the_next_job_does_only_the_rest(tmp_path):
    job = Job(tmp_path)
    job.wait_until_half_way()
    sh(f"scancel {job.id}")
    assert job.wait() == []
    (tmp_path / "go").touch()
    job.id = sh(
        f"SCRATCH={tmp_path} sbatch --parsable -N2 --ntasks-per-node=2 -c1 -o out job.sh", cwd=tmp_path
    ).strip()
    assert job.wait() == [("57360", "0")] * 4, job.output()
    assert job.shards("done") == list(range(8))


def test_a_requeued_job_does_only_the_rest(tmp_path, place):
    job = Job(tmp_path)
    job.wait_until_half_way()
    sh(f"scontrol requeue {job.id}")
    assert harness.wait_until(lambda: "PD" in sh(f"sleep 0.2; squeue -h -j {job.id} -o %t"), 120)
    (tmp_path / "go").touch()
    # SLURM refuses a launch in the very second in which it revoked the job's credential.
    sh(f"sleep 2; scontrol update jobid={job.id} starttime=now")
    assert job.wait() == [("57360", "1")] * 4, job.output() + sh(
        f"scontrol show job {job.id}; cat {place}/*.log"
    )
    assert job.shards("done") == list(range(8))


def test_a_job_that_handles_sigterm_finishes_its_map_after_scancel(tmp_path):
    (tmp_path / "graceful").touch()
    job = Job(tmp_path)
    job.wait_until_half_way()
    sh(f"scancel {job.id}")
    assert harness.wait_until((tmp_path / "preempted").exists)
    (tmp_path / "go").touch()
    job.wait()
    assert job.cached() == 8 and job.shards("began") == list(range(8)), job.output()


@pytest.mark.brief
def test_verify_cluster_under_srun(tmp_path):
    report = json.loads(
        sh(f"srun --nodes=2 hfpatch verify --cluster --json --cache-dir {tmp_path}", timeout=300)
    )
    assert report["hosts"] == ["node0", "node1"] and {row["verdict"] for row in report["results"]} == {
        "holds"
    }
    assert os.listdir(tmp_path) == []


ROLL_OUT = """
import logging, os, time
import datasets

log = logging.getLogger("work")  # A pure function may log, so its work is counted here.
log.addFilter(lambda _: open(f"began-{os.urandom(4).hex()}", "w").close())

def work(batch):
    log.warning("a batch")
    time.sleep(1.5)
    return {"y": [2 * x for x in batch["x"]]}

open(f"up-{os.environ['SLURM_PROCID']}", "w").close()
while sum(name.startswith("up-") for name in os.listdir()) < 2:
    time.sleep(0.05)
print("total", sum(datasets.load_from_disk("numbers").map(work, batched=True, num_proc=4)["y"]))
scores = datasets.load_dataset("json", data_files=os.path.expanduser("~/scores.json"), split="train")
print("kept", len(scores.filter(lambda row: row["score"] > 0.3)))
"""


def test_the_manuals_roll_out_with_two_users_and_two_environments(place):
    root, manual = place / "opt", (ROOT / "docs/deployment.md").read_text()
    blocks = re.findall(r"```sh\n(.*?)```", manual[: manual.index("## The site's folder")], re.S)
    observe, report, for_some, core, same_results, defaults, roll_back = (
        text.replace("/opt/hfpatch", str(root)) for text in blocks
    )
    (place / "modules").mkdir(), (place / "environments").mkdir()
    (place / "modules/hfpatch.lua").write_text(
        (ROOT / "examples/hfpatch.lua").read_text().replace("/opt/hfpatch", str(root))
    )
    sh(f"mount --bind $CLUSTER_BED/users {place}/environments")
    users = {"daemon": "2.21.0", "bin": "3.2.0"}  # They exist on every Debian.

    for user in users:
        (place / user).mkdir()
        (place / user / "train.py").write_text(ROLL_OUT)
        (place / user / "scores.json").write_text('[{"score": 0.3}, {"score": 0.7}]')
        sh(f"chown -R {user} {place / user}")

    def run(step, own_lines=("", ""), kept=(2, 2)):
        """How many shards each user's job computed, of the four that it has. Stock keeps both scores."""
        started = []
        for (user, release), line in zip(users.items(), own_lines):
            (folder := place / f"{step}-{user}").mkdir()
            harness.numbers(folder)
            (folder / "job.sh").write_text(
                f"#!/bin/bash\n. /usr/share/lmod/lmod/init/bash\nmodule use {place}/modules\n"
                f"module load hfpatch\n{line}\nsrun {place}/environments/{release}/bin/python ~/train.py\n"
            )
            sh(f"chown -R {user} {folder}")
            variables = f"HOME={place / user} PATH=/usr/bin:/bin SLURM_CONF=$SLURM_CONF HF_DATASETS_OFFLINE=1"
            submit = f"setpriv --reuid {user} --regid {user} --clear-groups env -i {variables} sbatch"
            sh(f"{submit} -N2 --ntasks-per-node=1 -c1 -o out job.sh", cwd=folder)
            started.append(folder)
        assert harness.wait_until(lambda: not sh("sleep 0.3; squeue -h"), 200)
        for folder, count in zip(started, kept):
            output = (folder / "out").read_text()
            assert output.count("total 57360") == output.count(f"kept {count}") == 2, output
        return [len(list(folder.glob("began-*"))) for folder in started]

    def jobs():
        return json.loads(sh(f"{report.strip()} --json"))["jobs"]

    sh(observe)
    assert run("observe") == [8, 8]
    found = json.loads(sh(f"{report.strip()} --json"))
    assert {(site["user"], site["loss"], site["curable"]) for site in found["sites"]} == {
        (user, loss, True) for user in users for loss in ("more workers than CPUs", "ranks repeated it")
    }
    changes = [(each["user"], each["subject"], each["certain"]) for each in found["forecast"]["changes"]]
    assert sorted(changes) == [
        (user, f"the column 'score' of {place / user}/scores.json", True) for user in sorted(users)
    ]
    assert run("some", (for_some, "")) == [4, 8]
    sh(core)
    assert run("core", ("export HFPATCH_ONLY=all HFPATCH_DISABLE=none", "")) == [4, 4]
    assert [job["cures"] for job in jobs()[-2:]] == [["cache-lock", "pool-exit", "worker-cap"]] * 2
    sh(same_results)
    assert run("same") == [4, 4] and all("build-lock" in job["cures"] for job in jobs()[-2:])
    sh(defaults)
    assert run("defaults", ("", "export HFPATCH_ONLY=same-results"), kept=(1, 2)) == [4, 4]
    misses = json.loads(sh(f"hfpatch why {root}/journal --json"))["maps"]
    assert {each["user"] for each in misses if "right-rows corrects the load" in each["reason"]} == {"daemon"}
    print(sh(report))
    sh(roll_back)
    assert run("back", ("export HFPATCH_DISABLE=worker-cap", "")) == [8, 8] and len(jobs()) == 10
