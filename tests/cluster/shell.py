"""Commands and daemons, each bounded and ended by its id."""

import contextlib
import os
import signal
import subprocess

from hfpatch._commands.scenarios import harness


def sh(command, timeout=120, **options):
    done = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def succeeds(command):
    return subprocess.run(command, shell=True, capture_output=True, timeout=60).returncode == 0


def add_host(name, number):
    """A network namespace at 10.77.0.`number`, on a bridge at 10.77.0.1 in ours."""
    if not succeeds("ip link show bed"):
        sh("ip link add bed type bridge && ip addr add 10.77.0.1/24 dev bed && ip link set bed up")
        sh("mkdir -p /run/netns && mount -t tmpfs tmpfs /run/netns")
    sh(
        f"ip netns add {name} && ip link add to-{name} type veth peer name eth0 netns {name} && "
        f"ip link set to-{name} master bed up && ip -n {name} addr add 10.77.0.{number}/24 dev eth0 && "
        f"ip -n {name} link set eth0 up && ip -n {name} link set lo up"
    )


class Daemons:
    def __init__(self, folder):
        self._folder, self._started = folder, []

    def start(self, command, ready, **options):
        log = self._folder / f"daemon-{len(self._started)}.log"
        with open(log, "wb") as output:
            options.update(stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True)
            self._started.append(process := subprocess.Popen(f"exec {command}", shell=True, **options))
        assert harness.wait_until(lambda: succeeds(ready) or process.poll() is not None, 90), log.read_text()
        assert process.poll() is None, log.read_text()

    def close(self):
        for process in reversed(self._started):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait(60)
