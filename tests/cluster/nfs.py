"""Runs in the guest: serves a folder by kernel NFS, mounts it on two clients in each way, and runs checks."""

import contextlib
import json
import os
import sys
import time
import traceback
from pathlib import Path

from cluster import chaos, checks
from cluster.clients import Clients
from cluster.shell import add_host, sh

LEASE_SECONDS = 3
# The options of the mount, and of the export. Without `nolock`, version 3 needs a statd for each client.
MOUNTS = {
    "v3-nolock": ("vers=3,nolock", "no_root_squash"),
    "v3-nocto": ("vers=3,nolock,nocto,actimeo=60", "no_root_squash"),
    "v3-root-squash": ("vers=3,nolock", "root_squash"),
    "v4.1": ("vers=4.1", "no_root_squash"),
    "v4.2-nocto": ("vers=4.2,nocto,actimeo=60", "no_root_squash"),
    "v4.2-root-squash": ("vers=4.2", "root_squash"),
}


def serve():
    sh("modprobe -a -d $KERNEL veth bridge nfsd nfsv3 nfsv4 && ip link set lo up")
    for number in range(2):  # Version 4 tells clients apart by their network namespace and name.
        add_host(f"client{number}", 2 + number)
    sh("mkdir -p /srv/nfs /run/rpcbind && mount -t tmpfs tmpfs /srv/nfs && mount -t nfsd nfsd /proc/fs/nfsd")
    sh("rpcbind && exportfs -o ro,fsid=0,no_subtree_check,no_root_squash,insecure 10.77.0.0/24:/srv/nfs")
    for number, (name, (_, export)) in enumerate(MOUNTS.items()):
        sh(f"mkdir /srv/nfs/{name} && mount -t tmpfs -o mode=777 tmpfs /srv/nfs/{name}")
        sh(f"exportfs -o rw,sync,fsid={number + 1},no_subtree_check,{export} 10.77.0.0/24:/srv/nfs/{name}")
    sh("rpc.mountd && rpc.nfsd --grace-time 10 4 && echo Y > /proc/fs/nfsd/v4_end_grace")


@contextlib.contextmanager
def pause():
    sh("ip link set bed down")
    try:
        yield
    finally:
        sh("ip link set bed up")


def mount(name):
    points = [Path(f"/mnt/{name}-{number}") for number in range(2)]
    path = f"/srv/nfs/{name}" if name.startswith("v3") else f"/{name}"
    for number, point in enumerate(points):
        point.mkdir(parents=True)
        command = f"hostname client{number}; mount -t nfs -o {MOUNTS[name][0]} 10.77.0.1:{path} {point}"
        sh(f"nsenter --net=/run/netns/client{number} unshare --uts sh -c '{command}'")
    assert len({os.stat(point).st_dev for point in points}) == 2  # so each has its own caches
    return Clients(points, LEASE_SECONDS, Path("/srv/nfs", name), pause)


def main(exchange):
    serve()
    mounted = {}
    for name, check, options in json.loads((exchange / "plan").read_text()):
        began = time.monotonic()
        try:
            clients = mounted.get(name) or mounted.setdefault(name, mount(name))
            result = {"seen": getattr(chaos if "chaos" in check else checks, check)(clients, **options)}
        except Exception:
            result = {"error": traceback.format_exc()}
        with open(exchange / "results", "a") as file:
            print(
                json.dumps([name, check, {**result, "seconds": round(time.monotonic() - began)}]), file=file
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
