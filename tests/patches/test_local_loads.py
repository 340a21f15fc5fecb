"""local-loads, in a network namespace whose one route leads to where packets are dropped."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

# The other end of the pair has no address, and without ARP nothing reports that.
FIREWALL = """
ip link add out type veth peer name in && ip link set in up && ip link set out up arp off &&
ip address add 10.77.9.1/24 dev out && ip route add default via 10.77.9.2 dev out && exec "$@"
"""
ONLINE = {"HF_HUB_OFFLINE": "0", "HF_DATASETS_OFFLINE": "0", "RES_OPTIONS": "timeout:1 attempts:1"}


@pytest.mark.brief
def test_a_load_of_local_files_sends_no_packet(jobs):
    def job(everything):
        import datasets

        def sent():
            heads, counts = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
            return int(counts[heads.index("OutRequests")]) + int(counts[heads.index("OutNoRoutes")])

        (folder := Path.cwd() / "corpus").mkdir()
        (file := folder / "train.jsonl").write_text('{"x": 1}\n')
        loads = [lambda: datasets.load_dataset("json", data_files=str(file), split="train")]
        if everything:
            loads += [
                lambda: datasets.load_dataset(str(folder), split="train"),
                lambda: datasets.load_dataset("json", data_dir=str(folder), split="train"),
                lambda: datasets.load_dataset("json", data_files=str(file), split="train", streaming=True),
                lambda: datasets.Dataset.from_json(str(file)),
            ]
        if everything and hasattr(datasets.Dataset, "from_generator"):
            loads.append(lambda: datasets.Dataset.from_generator(lambda: [{"x": 1}]))
        before = sent()
        assert all(list(load()) == [{"x": 1}] for load in loads)
        return sent() - before

    launcher = ["unshare", "--net", "sh", "-c", FIREWALL, "sh"]
    if not shutil.which("ip") or subprocess.run([*launcher, "true"], capture_output=True).returncode:
        pytest.skip("needs to make a network namespace")
    proxies = dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), "")
    options = {"launcher": [*launcher, sys.executable], "env": {**ONLINE, **proxies}}
    stock, patched = (jobs.start(job, stock=each, everything=not each, **options) for each in (True, False))
    assert patched.wait().value == 0 < stock.wait().value
