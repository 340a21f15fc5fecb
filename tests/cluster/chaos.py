"""Rounds of one cached pipeline on two clients, whose lease holders are killed and stopped.

`chaos` maps with `datasets`. `bulk_chaos` leases, writes and publishes its files as a map does, but
without that library, whose forks are slow under emulation.
"""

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
from hfpatch._engine import settings
from hfpatch._sharing.leases.cache_file import CacheFile, Work
from hfpatch._sharing.leases.claim import Outcome
from hfpatch._sharing.leases.lease import Lease
from hfpatch._sharing.leases.waiting_room import WaitingRoom

ROWS = 24


def _square(batch):
    time.sleep(0.3)
    return {"y": [x * x for x in batch["x"]]}


def _negate(batch):
    time.sleep(0.3)
    return {"z": [-y for y in batch["y"]]}


def _with_datasets(folder, seed):
    import datasets

    data = datasets.load_from_disk(str(folder)).map(_square, batched=True, num_proc=None if seed % 4 else 2)
    return data.map(_negate, batched=True)[:]["z"]


def _with_plain_files(folder, seed):
    rows = {"x": list(range(ROWS))}
    for function in (_square, _negate):
        path = folder / function.__name__
        room = WaitingRoom(str(path), settings.current())
        room.enter("key")
        with contextlib.closing(CacheFile(Lease(str(path), settings.current()), room)) as cached:
            if not path.exists() and cached.claim(Work("key")).wait() is not Outcome.DONE:
                with cached.create(lambda prefix: open(folder / f"{prefix}.rows", "w"), str(folder)) as file:
                    for column, values in function(rows).items():
                        for value in values:  # A file that is published too soon lacks rows.
                            print(column, value, file=file, flush=value % 8 == 0)
                cached.publish(file.name, str(path), "own")
                cached.vouch(Work("key"))
            lines = [line.split() for line in path.read_text().splitlines()]
        room.leave("key")
        rows = {lines[0][0]: [int(value) for _, value in lines]}
    return rows["z"]


def _rank(clients, number, pipeline, name, seed):
    rank = os.getpid()  # Its workers log their own ids too.

    def logged(method, event):
        def call(lease, *args, **kwargs):
            began, result = time.monotonic(), method(lease, *args, **kwargs)
            if result is not False:
                with open(clients.local / "events", "a") as file:
                    print(
                        json.dumps(
                            [began, time.monotonic(), event, lease.target, lease.token, os.getpid(), rank]
                        ),
                        file=file,
                    )
            return result

        return call

    clients.enter(number, 120)
    Lease._create, Lease.release = logged(Lease._create, "take"), logged(Lease.release, "release")
    os._exit(0 if pipeline(clients.shared / name, seed) == [-x * x for x in range(ROWS)] else 1)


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
    for began, moment, event, target, token, pid, _ in events:
        if event == "take":
            spans[target, token, moment] = hit if (hit := faults.get(pid, -1)) >= began else float("inf")
        else:
            spans.update({key: min(end, began) for key, end in spans.items() if key[:2] == (target, token)})
    # One that was hit just as it took the lease logs that only when it wakes, so its span is empty.
    pairs = itertools.permutations([(key, end) for key, end in spans.items() if end > key[2]], 2)
    return [
        (one, other) for (one, end), (other, _) in pairs if one[0] == other[0] and one[2] <= other[2] < end
    ]


def chaos(clients, rounds=4):
    import datasets

    datasets.disable_progress_bars()
    harness.numbers(clients.local, ROWS)
    return _play(clients, rounds, _with_datasets, clients.local / "numbers")


def bulk_chaos(clients, rounds):
    (clients.local / "empty").mkdir()
    return _play(clients, rounds, _with_plain_files, clients.local / "empty")


def _play(clients, rounds, pipeline, inputs):
    seen = collections.Counter()
    for seed in range(rounds):
        chance, name = random.Random(seed), f"{inputs.name}-{seed}"
        folder = clients.server / name
        shutil.copytree(inputs, clients.mounts[0] / name)
        (clients.local / "events").write_text("")
        arguments = [(clients, number, pipeline, name, seed) for number in range(4)]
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
        # A killed rank's workers die with it, while those of a stopped rank go on.
        faults.update({pid: faults[rank] for *_, pid, rank in events if rank in killed})
        assert not _overlaps(events, faults), (seed, events, faults)
        seen.update(rounds=1, leases=sum(event[2] == "take" for event in events))
    assert seen["SIGKILL of a holder"] + seen["SIGSTOP of a holder"] >= rounds / 2, seen
    return seen
