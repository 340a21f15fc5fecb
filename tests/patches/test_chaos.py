"""Eight ranks on one cache, while they are killed and stopped, their clocks differ and the disk fills.

`hfpatch clean` runs in a loop beside them.
CHAOS_ROUNDS sets the length of the run, and CHAOS_SEED the first round's seed.
"""

import contextlib
import errno
import fcntl
import os
import random
import shutil
import signal
import socket
import subprocess
import time

import pytest

from hfpatch._commands.caches import clean
from hfpatch._commands.scenarios import builds, harness

pytestmark = pytest.mark.slow


def chaos(folder, seeds):
    import collections
    import multiprocessing

    import datasets

    fcntl.flock = lambda *_: None
    cache, filler = folder / "disk" / "cache", folder / "disk" / "filler"

    def work(batch):
        time.sleep(0.02)
        return {"y": [x * x for x in batch["x"]]}

    def pipeline():
        rows = builds.build(cache, lambda: time.sleep(0.1))
        [built] = [
            path for path in cache.glob("*/*/*/*.arrow") if "/." not in str(path) and "train" in path.name
        ]
        data = datasets.Dataset.from_file(str(built))
        data._fingerprint = "built"
        data = data.map(work, batched=True, batch_size=10, num_proc=4).filter(lambda row: row["x"] % 2)
        for _ in range(2):  # to a new folder, which takes no lease, and over an old one
            data.shuffle(seed=0).save_to_disk(str(cache / "saved"))
        saved = datasets.load_from_disk(str(cache / "saved"))
        pairs = sorted(zip(saved["x"], saved["y"]))
        return rows == list(range(100)) and pairs == [(x, x * x) for x in range(1, 100, 2)]

    def rank(number, skew):
        socket.gethostname = lambda: f"node{number % 4}"
        wall, monotonic = time.time, time.monotonic
        time.time, time.monotonic = lambda: wall() + skew, lambda: monotonic() + abs(skew)
        try:
            os._exit(0 if pipeline() else 1)
        except OSError as error:
            if error.errno == errno.ENOSPC:
                os._exit(28)
            raise

    def holders(ranks):
        records = ""
        for parent, _, names in os.walk(cache):
            for name in names if parent.endswith("-lease") else ():
                with contextlib.suppress(OSError), open(os.path.join(parent, name)) as record:
                    records += record.read()
        return [process for process in ranks if f'"pid": {process.pid},' in records]

    def stop_a_holder(chance, ranks):
        for process in chance.sample(found := holders(ranks), len(found)):
            if process.is_alive():
                os.kill(process.pid, signal.SIGSTOP)  # First, so that what it holds cannot change.
                if holders([process]):
                    return [process]
                os.kill(process.pid, signal.SIGCONT)
        return []

    def clean_for_ever():
        socket.gethostname = lambda: "node0"
        with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
            while True:
                clean.main(str(folder / "disk"), False, False, 3600)
                time.sleep(0.03)

    def play(chance, faults):
        context = multiprocessing.get_context("fork")
        ranks = [
            context.Process(target=rank, args=(n, chance.uniform(-1e5, 1e5)))
            for n in range(8 if faults else 1)
        ]
        for process in ranks:
            process.start()
        stopped, cleaner = [], context.Process(target=clean_for_ever)
        cleaner.start()
        for fault in faults:
            time.sleep(chance.uniform(0, 0.4))
            if fault == "full":
                subprocess.run(["dd", "if=/dev/zero", f"of={filler}", "bs=4k"], capture_output=True)
                continue
            deadline, others = time.monotonic() + 2, [process for process in ranks if process not in stopped]
            while not (hit := stop_a_holder(chance, others)) and time.monotonic() < deadline:
                time.sleep(0.005)
            for victim in hit or [process for process in others if process.is_alive()][:1]:
                os.kill(victim.pid, getattr(signal, fault))
                stopped.append(victim)
                seen[f"{fault} of a {'holder' if hit else 'bystander'}"] += 1
        time.sleep(chance.choice([0, 2.5]) if "SIGSTOP" in faults else 0)
        for process in stopped:
            if process.is_alive():
                os.kill(process.pid, signal.SIGCONT)
        for process in ranks:
            process.join(60)
        assert cleaner.is_alive()
        codes = [process.exitcode for process in ranks]
        for process in (cleaner, *ranks):
            process.kill(), process.join()
        return codes

    seen = collections.Counter()
    for seed in range(*seeds):
        chance = random.Random(seed)
        faults = chance.choices(["SIGKILL", "SIGSTOP", "full"], [3, 3, 1], k=3)
        codes = play(chance, faults)
        assert set(codes) <= {0, -9, *[28] * ("full" in faults)}, (seed, faults, codes)
        seen["ranks that met a full disk"] += codes.count(28)
        filler.unlink(missing_ok=True)
        assert play(chance, []) == [0], (seed, faults)
        shutil.rmtree(cache)
        seen["rounds"] += 1
    return seen


@pytest.mark.parametrize("enabled", ["", "map-resume"])
def test_no_wrong_row_no_hung_survivor_and_the_next_job_succeeds(jobs, small_disk, enabled):
    rounds, first = int(os.environ.get("CHAOS_ROUNDS", 4)), int(os.environ.get("CHAOS_SEED", 0))
    env = {"HFPATCH_LEASE_SECONDS": "1", "HFPATCH_STALL_SECONDS": "2", "HFPATCH_MAX_WORKERS": "1"}
    env["HFPATCH_ENABLE"] = enabled
    seen = jobs.start(chaos, seeds=(first, first + rounds), env=env).wait(120 + 30 * rounds).value
    print(seen)
    assert seen["rounds"] == rounds
    assert seen.get("SIGKILL of a holder", 0) + seen.get("SIGSTOP of a holder", 0) >= rounds / 2


@pytest.mark.parametrize("free_pages", [0, 1, 2, 3])
def test_a_disk_with_no_room_for_all_our_own_files_is_left_as_it_was(jobs, small_disk, free_pages):
    def job(folder, free_pages):
        data, disk = harness.numbers(folder / "disk"), os.statvfs(folder / "disk")
        (folder / "disk" / "filler").write_bytes(bytes((disk.f_bavail - free_pages) * disk.f_frsize))
        try:
            data.map(lambda row: {"y": "x" * 1000}, num_proc=2)
        except OSError as error:
            return error.errno, harness.litter(folder / "disk")

    assert jobs.run(job, free_pages=free_pages).value == [28, []]


def test_a_full_disk_is_named_and_damages_nothing(jobs, small_disk):
    def job(folder):
        data = harness.numbers(folder / "disk")
        before = {path: path.read_bytes() for path in (folder / "disk").rglob("*.*")}
        big = data.map(lambda row: {"y": "x" * 50_000}, keep_in_memory=True)
        messages = []
        for call in (
            lambda: data.map(lambda row: {"y": "x" * 50_000}),
            lambda: data.map(lambda row: {"y": "x" * 50_000}, num_proc=2),
            lambda: big.save_to_disk(str(folder / "disk" / "numbers")),
        ):
            try:
                call()
            except OSError as error:
                messages.append(str(error))
            assert {
                path: path.read_bytes() for path in (folder / "disk").rglob("*") if path.is_file()
            } == before
        return messages

    messages = jobs.run(job).value
    assert len(messages) == 3
    assert all(
        "No space left" in message and f"{jobs.folder}/disk/numbers" in message for message in messages
    )
