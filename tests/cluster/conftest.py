import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from cluster.shell import Daemons

# These tests mount over system folders, which is safe only in the namespaces that `run` makes.
collect_ignore_glob = [] if os.environ.get("INSIDE_CLUSTER_BED") else ["test_*.py"]


@pytest.fixture(scope="module")
def place():
    """A folder for one module's daemons and mounts."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        try:
            yield Path(folder)
        finally:
            points = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
            for point in reversed([point for point in points if point.startswith(folder)]):
                subprocess.run(["umount", "-l", point], timeout=60)


@pytest.fixture(scope="module")
def daemons(place):
    started = Daemons(place)
    yield started
    started.close()
