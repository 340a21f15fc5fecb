"""GlusterFS, a FUSE client that caches everything, overlayfs, and s3fs over a local S3 server."""

import os
import sys

import boto3
import pytest

import hfpatch
from cluster import chaos, checks
from cluster.clients import Clients, collect_warnings
from cluster.shell import add_host, sh
from hfpatch._commands.scenarios import builds, harness

CACHING = "kernel_cache,attr_timeout=60,entry_timeout=60,negative_timeout=60"
S3 = "http://127.0.0.1:9000"
JOBS = (checks.shared_job, checks.own_draws, checks.verify_cluster, checks.save_over_a_mapped_file)
CASES = [(filesystem, check) for filesystem in ("gluster", "caching") for check in (*checks.PROTOCOL, *JOBS)]
BRIEF = [("caching", checks.save_over_a_mapped_file)]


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


@pytest.mark.parametrize(
    ("filesystem", "check"),
    [pytest.param(*case, marks=[pytest.mark.brief] * (case in BRIEF)) for case in CASES],
)
def test_between_two_fuse_clients(request, filesystem, check):
    print(check(request.getfixturevalue(filesystem)))


@pytest.mark.brief
def test_a_save_writes_through_a_hard_link_that_its_client_has_not_seen(caching):
    name = "linked/data-00000-of-00001.arrow"

    def rank(_):
        import datasets

        datasets.Dataset.from_dict({"x": [1]}).save_to_disk(str(caching.shared / "linked"))
        links = (caching.shared / name).stat().st_nlink
        os.link(caching.server / name, caching.server / "link.arrow")
        assert (caching.shared / name).stat().st_nlink == links == 1
        datasets.Dataset.from_dict({"x": [2]}).save_to_disk(str(caching.shared / "linked"))
        return datasets.Dataset.from_file(str(caching.server / "link.arrow"))[0]["x"]

    assert caching.ranks(1, rank) == [2]


def test_chaos_between_caching_clients(caching):
    print(chaos.chaos(caching))


@pytest.mark.brief
def test_on_an_object_store_a_job_works_as_on_stock_with_one_warning(place, daemons):
    daemons.start(f"{sys.executable} -m moto.server -H 127.0.0.1 -p 9000", "ss -ltn | grep -q :9000")
    boto3.client(
        "s3", "us-east-1", endpoint_url=S3, aws_access_key_id="test", aws_secret_access_key="test"
    ).create_bucket(Bucket="cache")
    (place / "keys").write_text("test:test")
    (place / "keys").chmod(0o600)
    command = f"s3fs cache {{point}} -f -o url={S3},use_path_request_style,passwd_file={place}/keys"
    clients = Clients(mount_twice(place, daemons, "s3fs", command), 2)
    stock, patched = (checks.datasets_job(clients, 1, stock, f"job-{stock}") for stock in (True, False))
    assert stock == {"ranks": [(600, [])], "rows": 200}
    [(words, [warning])] = patched["ranks"]
    assert (words, patched["rows"]) == (600, 200) and "ranks are not excluded there" in warning
    assert not harness.litter(clients.mounts[0])

    def once(_):
        said = collect_warnings()
        with hfpatch.once(clients.shared / "once") as todo:
            return todo, said

    [(first, [warning])], [(second, _)] = clients.ranks(1, once), clients.ranks(1, once)
    assert (first, second) == (True, False) and "other hosts are not excluded" in warning
    seen = checks.verify_cluster(clients, expected=1)
    assert seen["leases"].startswith("failed") and "does not rename atomically" in seen["leases"]
    assert seen["shared-map"].startswith("not checked")  # s3fs 1.90 can crash if ranks race on one mount.


@pytest.mark.brief
def test_a_cache_in_the_lower_layer_of_an_overlay_can_be_built_again(place):
    def build(folder, **options):
        [rows] = harness.ranks(1, lambda _: builds.build(folder, lambda: None, **options))
        return rows == list(range(100)) and not harness.litter(folder)

    sh(f"cd {place} && mkdir lower upper work merged")
    assert build(place / "lower")
    sh(
        f"cd {place} && mount -t overlay -o "
        f"lowerdir=lower,upperdir=upper,workdir=work,redirect_dir=off overlay merged"
    )
    [built] = (place / "merged").glob("*/*/0.0.0")
    with pytest.raises(OSError, match="cross-device"):
        built.rename(built.with_name("moved"))
    assert build(place / "merged", download_mode="force_redownload")
    assert list((place / "upper").rglob("*.arrow"))
