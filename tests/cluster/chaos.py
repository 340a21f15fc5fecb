"""Rounds of one cached pipeline on two clients, whose lease holders are killed and stopped."""

import collections
import contextlib
import itertools
import json
import multiprocessing
import os
import random
import shutil
import signal
import time

from hfpatch._commands.scenarios import harness
from hfpatch._mechanisms.leases.lease import Lease

ROWS = 24


def _square(batch):
    time.sleep(0.3)
    return {"y": [x * x for x in batch["x"]]}


def _negate(batch):
    time.sleep(0.3)
    return {"z": [-y for y in batch["y"]]}


def _rank(clients, number, name, num_proc):
    import datasets

    def logged(method, event):
        def call(lease, *args, **kwargs):
            began, result = time.monotonic(), method(lease, *args, **kwargs)
            if result is not False:
                with open(clients.local / "events", "a") as file:
                    print(
                        json.dumps([began, time.monotonic(), event, lease.target, lease.token, os.getpid()]),
                        file=file,
                    )
            return result

        return call

    clients.enter(number, 120)
    Lease._create, Lease.release = logged(Lease._create, "take"), logged(Lease.release, "release")
    data = datasets.load_from_disk(str(clients.shared / name))
    data = data.map(_square, batched=True, num_proc=num_proc).map(_negate, batched=True)
    os._exit(0 if data[:]["z"] == [-x * x for x in range(ROWS)] else 1)


def _holders(folder):
    """The pids that hold leases, by the server's own files."""
    pids = set()
    for lease in folder.glob(".*-lease"):
        with contextlib.suppress(OSError, ValueError):
            pids.update(json.loads(record.read_text())["pid"] for record in lease.iterdir())
    return pids


def _stop_a_holder(folder, ranks, spared):
    while any(rank.is_alive() for rank in ranks if rank.pid not in spared):
        for pid in _holders(folder) & {rank.pid for rank in ranks if rank.is_alive()} - spared:
            os.kill(pid, signal.SIGSTOP)
            if pid in _holders(folder):
                return pid
            os.kill(pid, signal.SIGCONT)
        time.sleep(0.03)
    return None


def _overlaps(events, faults):
    """Times when two processes held one lease. A holder counts as having lost it when it was hit."""
    spans = {}
    for began, moment, event, target, token, pid in events:
        if event == "take":
            spans[target, token, moment] = hit if (hit := faults.get(pid, -1)) >= began else float("inf")
        else:
            spans.update({key: min(end, began) for key, end in spans.items() if key[:2] == (target, token)})
    # One that was hit just as it took the lease logs that only when it wakes, so its span is empty.
    pairs = itertools.permutations([(key, end) for key, end in spans.items() if end > key[2]], 2)
    return [
        (one, other) for (one, end), (other, _) in pairs if one[0] == other[0] and one[2] <= other[2] < end
    ]


def chaos(clients, rounds, first=0):
    import datasets

    datasets.disable_progress_bars()
    harness.numbers(clients.local, ROWS)
    seen = collections.Counter()
    for seed in range(first, first + rounds):
        chance, name = random.Random(seed), f"chaos-{seed}"
        folder = clients.server / name
        shutil.copytree(clients.local / "numbers", clients.mounts[0] / name)
        (clients.local / "events").write_text("")
        arguments = [(clients, number, name, 2 if seed % 4 == 0 else None) for number in range(4)]
        ranks = [multiprocessing.get_context("fork").Process(target=_rank, args=each) for each in arguments]
        for rank in ranks:
            rank.start()
        faults, killed = {}, set()
        for fault in chance.sample(
            ["SIGKILL", "SIGSTOP", chance.choice(["SIGKILL", "SIGSTOP"])], chance.randint(1, 2)
        ):
            time.sleep(chance.uniform(0, 0.3))
            if pid := _stop_a_holder(folder, ranks, set(faults)):
                faults[pid] = time.monotonic()
                os.kill(pid, getattr(signal, fault))
                killed.update([pid] * (fault == "SIGKILL"))
                seen[f"{fault} of a holder"] += 1
        if set(faults) - killed and chance.random() < 0.5:  # until it has been taken for dead
            seen["stopped past the lease time"] += 1
            time.sleep(1.5 * clients.lease)
        for pid in set(faults) - killed:
            os.kill(pid, signal.SIGCONT)
        for rank in ranks:
            rank.join()
        codes = {rank.pid: rank.exitcode for rank in ranks}
        # -14 is a hang, 1 a wrong row.
        assert codes == {pid: -9 * (pid in killed) for pid in codes}, (seed, codes)
        events = [json.loads(line) for line in (clients.local / "events").read_text().splitlines()]
        assert not _overlaps(events, faults), (seed, events, faults)
        seen.update(rounds=1, leases=sum(event[2] == "take" for event in events))
    assert seen["SIGKILL of a holder"] + seen["SIGSTOP of a holder"] >= rounds / 2, seen
    return seen
