"""GlusterFS, a FUSE client that caches everything, overlayfs, and mounts of a local S3 server."""

import os
import sys

import pytest

import hfpatch
from cluster import chaos, checks
from cluster.clients import Clients, collect_warnings
from cluster.shell import add_host, sh
from hfpatch._commands.scenarios import builds

CACHING = "kernel_cache,attr_timeout=60,entry_timeout=60,negative_timeout=60"
S3 = "http://127.0.0.1:9000"
JOBS = (checks.shared_job, checks.own_draws, checks.verify_cluster, checks.save_over_a_mapped_file)


def mount_twice(place, daemons, name, command):
    points = [place / f"{name}-{number}" for number in range(2)]
    for point in points:
        point.mkdir()
        daemons.start(command.format(point=point), f"mountpoint -q {point}")
    return points


@pytest.fixture(scope="module")
def gluster(place, daemons):
    add_host("unused", 9)  # It refuses a brick on loopback, so it gets the bridge's address.
    for folder in ("/var/lib/glusterd", "/var/log/glusterfs", "/run/gluster"):
        sh(f"mkdir -p {folder} && mount -t tmpfs tmpfs {folder}")
    daemons.start("glusterd --no-daemon", "gluster --timeout=5 pool list")
    sh(f"gluster volume create cache 10.77.0.1:{place}/brick0 10.77.0.1:{place}/brick1 force")
    sh("gluster volume start cache")
    command = "glusterfs --no-daemon --volfile-server=10.77.0.1 --volfile-id=cache {point}"
    yield Clients(mount_twice(place, daemons, "gluster", command), 3)
    sh("gluster --mode=script volume stop cache force")


@pytest.fixture(scope="module")
def caching(place, daemons):
    (place / "real").mkdir()
    return Clients(
        mount_twice(place, daemons, "bindfs", f"bindfs -f -o {CACHING} {place}/real {{point}}"),
        2,
        place / "real",
    )


@pytest.mark.parametrize("check", [*checks.PROTOCOL, *JOBS], ids=lambda check: check.__name__)
@pytest.mark.parametrize("filesystem", ["gluster", "caching"])
def test_between_two_fuse_clients(request, filesystem, check):
    print(check(request.getfixturevalue(filesystem)))


def test_chaos_between_caching_clients(caching):
    print(chaos.chaos(caching, 4))


@pytest.fixture(scope="module")
def bucket(daemons):
    daemons.start(f"{sys.executable} -m moto.server -H 127.0.0.1 -p 9000", "ss -ltn | grep -q :9000")
    os.environ.update(
        AWS_ACCESS_KEY_ID="test",
        AWS_SECRET_ACCESS_KEY="test",
        AWSACCESSKEYID="test",
        AWSSECRETACCESSKEY="test",
    )
    os.environ.pop("AWS_CA_BUNDLE", None)
    remote = f"':s3,provider=Other,access_key_id=test,secret_access_key=test,endpoint=\"{S3}\":cache'"
    sh(f"rclone mkdir {remote}")
    return remote


@pytest.mark.brief
@pytest.mark.parametrize("program", ["s3fs", "rclone"])
def test_on_an_object_store_a_job_works_as_on_stock_with_one_warning(place, daemons, bucket, program):
    command = {
        "s3fs": f"s3fs cache {{point}} -f -o url={S3},use_path_request_style",
        "rclone": f"rclone mount {bucket} {{point}} --vfs-cache-mode writes --cache-dir {{point}}-cache",
    }
    clients = Clients(mount_twice(place, daemons, program, command[program]), 2)
    stock, patched = (checks.datasets_job(clients, 1, stock, f"{program}-{stock}") for stock in (True, False))
    assert stock == {"ranks": [(600, [])], "rows": 200}
    [(words, [warning])] = patched["ranks"]
    assert (words, patched["rows"]) == (600, 200) and "ranks are not excluded there" in warning
    assert not list(clients.mounts[0].rglob(".*"))

    def once(_):
        said = collect_warnings()
        with hfpatch.once(clients.shared / f"{program}-once") as todo:
            return todo, said

    [(first, [warning])], [(second, _)] = clients.ranks(1, once), clients.ranks(1, once)
    assert (first, second) == (True, False) and "other hosts are not excluded" in warning
    if program == "s3fs":
        seen = checks.verify_cluster(clients, expected=1)
        assert seen["leases"].startswith("failed") and "does not rename atomically" in seen["leases"]


@pytest.mark.brief
def test_a_cache_in_the_lower_layer_of_an_overlay_can_be_built_again(jobs, place):
    def job(folder, again):
        mode = {"download_mode": __import__("datasets").DownloadMode.FORCE_REDOWNLOAD} if again else {}
        return len(builds.build(folder, lambda: None, **mode)), [path.name for path in folder.rglob(".*")]

    sh(f"cd {place} && mkdir lower upper work merged")
    jobs.run(job, folder=place / "lower", again=False)
    sh(
        f"cd {place} && mount -t overlay -o "
        f"lowerdir=lower,upperdir=upper,workdir=work,redirect_dir=off overlay merged"
    )
    [built] = (place / "merged").glob("*/*/0.0.0")
    with pytest.raises(OSError, match="cross-device"):
        built.rename(built.with_name("moved"))
    assert jobs.run(job, folder=place / "merged", again=True).value == [100, []]
    assert list((place / "upper").rglob("*.arrow"))
