"""Boots Debian's kernel under qemu's software emulation, with no network, to run `nfs.py`.

The guest's root is this machine's, read-only beneath a tmpfs, so it has the same Python and tools.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from jobs import ROOT

from cluster.shell import sh

MODULES = "virtio_pci 9pnet_virtio 9p overlay"
INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in /modules/*; do insmod $module; done
mkdir /host /changes /new
options=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o $options,ro,cache=loose host /host
mount -t tmpfs tmpfs /changes && mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work overlay /new
mkdir -p /new/exchange /new/scratch && mount -t 9p -o $options exchange /new/exchange
mount -t proc proc /new/proc; mount -t sysfs sysfs /new/sys; mount -t devtmpfs dev /new/dev
mkdir /new/dev/shm
for folder in dev/shm run scratch var/lib/nfs; do mount -t tmpfs tmpfs /new/$folder; done
touch /new/var/lib/nfs/etab /new/var/lib/nfs/rmtab
exec switch_root /new /bin/sh -c '{command} > /exchange/output 2>&1; echo o > /proc/sysrq-trigger; sleep 60'
"""


def boot(folder, plan, seconds):
    """Return the result of each ``(mount, check, options)`` that finished, and all that the guest printed."""
    kernel = Path(os.environ["CLUSTER_BED"], "kernel")
    [image] = kernel.glob("boot/vmlinuz-*")
    initial, exchange = folder / "initial", folder / "exchange"
    for made in (initial / "bin", initial / "modules", exchange):
        made.mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), initial / "bin")
    needed = sh(f"modprobe -a --show-depends -d {kernel} -S {image.name[8:]} {MODULES}").splitlines()
    for order, module in enumerate(
        dict.fromkeys(line.split()[1] for line in needed if line.startswith("insmod"))
    ):
        shutil.copy(module, initial / f"modules/{order:02}-{Path(module).name}")
    variables = (
        f"KERNEL={kernel} PYTHONPATH={ROOT}:{ROOT}/tests TMPDIR=/scratch HOME=/scratch HF_HUB_OFFLINE=1"
    )
    command = f"PATH=/usr/sbin:/usr/bin:/sbin:/bin {variables} {sys.executable} -m cluster.nfs /exchange"
    (initial / "init").write_text(INIT.format(command=command))
    (initial / "init").chmod(0o755)
    sh("find . | cpio -o -H newc > ../initrd", cwd=initial)
    (exchange / "plan").write_text(json.dumps(plan))

    share = "local,security_model=none,multidevs=remap"
    qemu = [
        *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-smp", "2", "-m", "3072", "-nic", "none"),
        *("-nographic", "-no-reboot", "-kernel", image, "-initrd", folder / "initrd"),
        *("-append", "console=ttyS0 quiet panic=-1 mitigations=off"),
        *("-virtfs", f"{share},path=/,mount_tag=host,readonly=on"),
        *("-virtfs", f"{share},path={exchange},mount_tag=exchange"),
    ]
    with open(exchange / "console", "wb") as console:
        try:
            subprocess.run(qemu, stdin=subprocess.DEVNULL, stdout=console, stderr=console, timeout=seconds)
        except subprocess.TimeoutExpired:
            console.write(b"\nThe guest ran out of time.\n")
    console, output, results = (
        file.read_text(errors="replace") if file.exists() else ""
        for file in (exchange / name for name in ("console", "output", "results"))
    )
    finished = {(name, check): result for name, check, result in map(json.loads, results.splitlines())}
    return finished, console[-3000:] + output[-6000:]
