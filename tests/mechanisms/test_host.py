"""CPU and memory limits, read from fixture trees."""

import os
import time

import pytest

from hfpatch._host import cpus, memory, mounts
from hfpatch._pools.workers import autoscaler

V2 = {"proc/self/cgroup": "0::/jobs/7/step", "proc/self/mountinfo": "1 0 0:1 / /cg rw - cgroup2 none rw"}
V1 = {
    "proc/self/cgroup": "4:memory:/jobs/7\n3:cpu,cpuacct:/jobs/7\n2:cpuset:/\n0::/",
    "proc/self/mountinfo": "1 0 0:1 / /cg/set rw - cgroup cgroup rw,cpuset\n"
    "2 0 0:2 / /cg/c\\040pu rw shared:4 - cgroup cgroup rw,cpu,cpuacct\n"
    "3 0 0:3 / /cg/memory rw - cgroup cgroup rw,memory\n"
    "4 0 0:4 / /cg/unified rw - cgroup2 cgroup2 rw",
}


def v1_quota(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": str(quota), f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 256)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)))

    def make(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        return tmp_path

    return make


@pytest.mark.parametrize(
    ("files", "usable"),
    [
        ({}, 64),
        ({**V2, "cg/jobs/7/step/cpu.max": "max 100000"}, 64),
        ({**V2, "cg/jobs/7/step/cpu.max": "800000 100000"}, 8),
        ({**V2, "cg/jobs/7/step/cpu.max": "800000 100000", "cg/jobs/cpu.max": "150000 50000"}, 3),
        ({**V2, "cg/cpu.max": "150000 100000"}, 2),
        ({**V2, "cg/cpu.max": "10000 100000"}, 1),
        ({**V2, "cg/cpu.max": "12800000 100000"}, 64),
        ({**V2, "cg/cpu.max": "nonsense", "cg/jobs/cpu.max": "1 0"}, 64),
        ({**V1, **v1_quota("cg/c pu/jobs/7", -1)}, 64),
        ({**V1, **v1_quota("cg/c pu/jobs/7", -1), **v1_quota("cg/c pu/jobs", 400000)}, 4),
        (
            {  # A container: its own group is the root of the mount.
                "proc/self/cgroup": "3:cpu:/docker/abc",
                "proc/self/mountinfo": "1 0 0:1 /docker/abc /cg rw - cgroup cgroup rw,cpu",
                **v1_quota("cg", 600000),
            },
            6,
        ),
        ({"proc/self/cgroup": "garbage", "proc/self/mountinfo": "- -"}, 64),
    ],
)
def test_usable_cpus_honour_the_mask_and_every_enclosing_quota(tree, files, usable):
    measured = cpus.measure(tree(files), {})
    assert measured.usable == measured.share == usable
    assert ("quota" if usable < 64 else "affinity") in measured.limit


@pytest.mark.parametrize(
    ("environ", "share"),
    [
        ({"LOCAL_WORLD_SIZE": "8"}, 8),
        ({"LOCAL_SIZE": " 4 "}, 16),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "128"}, 1),
        ({"MPI_LOCALNRANKS": "2"}, 32),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x2),2", "SLURM_NODEID": "1"}, 16),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x2),2", "SLURM_NODEID": "2"}, 32),
        ({"SLURM_STEP_TASKS_PER_NODE": "1(x2)", "LOCAL_WORLD_SIZE": "8"}, 8),
        ({"LOCAL_WORLD_SIZE": "many", "LOCAL_SIZE": "0"}, 64),
    ],
)
def test_ranks_divide_the_cpus(tree, environ, share):
    assert cpus.measure(tree({}), environ).share == share


def test_a_mask_made_for_one_rank_is_not_divided_again(tree, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64 if pid else 8)))
    assert cpus.measure(tree({}), {"SLURM_STEP_TASKS_PER_NODE": "8"}).share == 8
    # But here the whole job has those 8, whatever the daemon that launched it has.
    job = tree({**V2, "cg/jobs/7/cpuset.cpus.effective": "0-5,6,7"})
    assert cpus.measure(job, {"SLURM_STEP_TASKS_PER_NODE": "8"}).share == 1


def test_cpus_are_not_idle_while_the_quota_is_used_up(tree):
    def counters(now, idle, used):
        stat = f"cpu 0 0 0 99999 0\ncpu0 0 0 0 {idle * os.sysconf('SC_CLK_TCK')} 0\ncpu99 0 0 0 {now * 777} 0"
        root = tree(
            {
                **V2,
                "cg/cpu.max": "200000 100000",
                "cg/cpu.stat": f"usage_usec {used * 10**6}",
                "proc/stat": stat,
            }
        )
        return cpus.idle_seconds(cpus.measure(root, {}), now, root)

    before, after = counters(10, 5, 0), counters(11, 6, 2)
    assert [b - a for a, b in zip(before, after)] == [1, 0]


def test_a_proc_stat_of_zeros_does_not_say_that_the_cpus_are_busy(tree, monkeypatch):
    root = tree({"proc/stat": "cpu 0 0 0 0 0\ncpu0 0 0 0 0 0\ncpu1 0 0 0 0 0"})
    idle_seconds, machine = cpus.idle_seconds, cpus.measure(root, {"LOCAL_WORLD_SIZE": "64"})
    monkeypatch.setattr(cpus, "idle_seconds", lambda machine, now: idle_seconds(machine, now, root))
    scaler = autoscaler.Autoscaler(machine, 2, 300)
    for _ in range(20):
        time.sleep(autoscaler.SAMPLE_SECONDS)
        scaler.observe({os.getpid(): True}, 1.0, 0.0)
    assert (machine.share, scaler.limit) == (1, 2)


def test_available_memory_is_the_tightest_limit_and_counts_the_file_cache_as_free(tree):
    assert memory.available(tree({"proc/meminfo": "MemTotal: 9 kB\nMemAvailable:    4 kB"})) == 4096
    v2 = {"cg/jobs/memory.max": "3000", "cg/jobs/memory.current": "2500", "cg/jobs/7/memory.max": "max"}
    assert memory.available(tree({**V2, **v2, "cg/jobs/memory.stat": "anon 9\ninactive_file 200"})) == 700
    v1 = {"cg/memory/jobs/7/memory.limit_in_bytes": "1000", "cg/memory/jobs/7/memory.usage_in_bytes": "900"}
    assert memory.available(tree({**V1, **v1})) == 100


def test_oom_kills_are_our_cgroups_before_the_machines(tree):
    assert memory.oom_kills(tree({"proc/vmstat": "oom_kill 9"})) == 9
    assert memory.oom_kills(tree({**V2, "cg/jobs/7/memory.events": "oom 5\noom_kill 2"})) == 2
    assert (
        memory.oom_kills(
            tree({**V1, "cg/memory/jobs/7/memory.oom_control": "oom_kill_disable 0\noom_kill 3"})
        )
        == 3
    )


@pytest.mark.parametrize(
    ("kind", "source", "in_pod", "store"),
    [
        ("fuse", "my-bucket", True, "gcsfuse"),
        ("fuse", "my-bucket", False, None),
        ("fuse", "/data", True, None),
        ("fuse.glusterfs", "volume", True, None),
        ("fuse.s3fs", "s3fs", False, "s3fs"),
    ],
)
def test_an_object_store_is_known_by_its_mount(monkeypatch, kind, source, in_pod, store):
    monkeypatch.setattr(mounts, "of", lambda path: mounts.Mount("0:1", "/", "/mnt", kind, source, "rw"))
    monkeypatch.setattr(os, "environ", {"KUBERNETES_SERVICE_HOST": "127.0.0.1"} if in_pod else {})
    assert mounts.object_store("/mnt/cache") == store
