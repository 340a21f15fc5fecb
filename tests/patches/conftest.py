import os
import subprocess
from pathlib import Path

import pytest
from jobs import release

from hfpatch._host import cgroups, textfiles

collect_ignore_glob = [] if release("datasets") else ["test_*.py"]


@pytest.fixture
def small_disk(jobs):
    (jobs.folder / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", jobs.folder / "disk"]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs to mount a tmpfs, as a disk that can fill")
    yield
    jobs.close()
    subprocess.run(["umount", "-l", jobs.folder / "disk"], check=True)


@pytest.fixture
def memory_group(jobs):
    """Gives a function that returns a new cgroup, with a limit of that many MiB."""
    try:
        group = cgroups.folders("memory")[0] / f"hfpatch-test-{os.getpid()}"
        group.mkdir()
    except (OSError, IndexError) as error:
        pytest.skip(f"cannot make a memory cgroup: {error}")

    def limit(mebibytes):
        limits = [group / name for name in ("memory.max", "memory.limit_in_bytes") if (group / name).exists()]
        if not limits or textfiles.number(Path("/proc/meminfo"), "SwapTotal"):
            pytest.skip("needs a memory controller and no swap")
        limits[0].write_text(str(mebibytes * 2**20))
        return group

    yield limit
    jobs.close()
    group.rmdir()
