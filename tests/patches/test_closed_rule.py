"""Ranks share a map only if it is proven or trusted and their keys are equal. Each refusal has a reason."""

import itertools
import json
import os
import random
import re
import signal
import socket
import sys
import time
import traceback

import pytest
from jobs import earlier_release, needs, release

from hfpatch._commands.scenarios import harness

pytestmark = pytest.mark.slow

INFO = {"HFPATCH_LOG": "info"}
TRUST = {"HFPATCH_SHARE": "trust"}

HELPERS = """
import os, sqlite3, types
from hfpatch._commands.scenarios import harness

PART = int(os.environ.get("RANK", 0))
config = types.SimpleNamespace(rank=8)
rank = PART  # The functions below only name an attribute that is called so.

def in_turn(value, place, shards=1):
    '''Both ranks have missed the cache, and the one whose value is 1 finishes after the other has.'''
    if value:
        harness.tally(f"{place}-began")
        harness.wait_until(lambda: os.path.exists(f"{place}-done"))
    harness.wait_until(lambda: harness.tally(f"{place}-began", 0) >= shards, 20)
    return value

def part(row, **options):
    return {"y": in_turn(PART, **options)}

def lora(batch):
    return {"y": [config.rank] * len(batch["x"])}

class Counts:
    calls = 0

def class_attribute(row):
    Counts.calls += 1

def default(row, seen=[]):
    seen.append(1)

def attribute(row):
    attribute.calls += 1
attribute.calls = 0

def table(row):
    database.execute("insert into seen values (1)")

def generator(row):
    next(numbers)

def start():
    global database, numbers
    database, numbers = sqlite3.connect(":memory:"), (number for number in range(999))
    database.execute("create table seen (x)")

def filling(row, fill):
    fill(row)
    return {"y": 1}

def filled():
    rows = database.execute("select count(*) from seen").fetchone()[0]
    return [Counts.calls, len(default.__defaults__[0]), attribute.calls, rows, next(numbers)]
"""


@pytest.fixture
def helpers(jobs):
    """The variables with which a job can import HELPERS."""
    (jobs.folder / "helpers.py").write_text(HELPERS)
    return {"PYTHONPATH": os.pathsep.join([str(jobs.folder), os.environ.get("PYTHONPATH", "")])}


def reasons(output):
    return re.findall(r"is not shared between ranks: (.*)\.$", output, re.M)


@pytest.mark.brief
def test_looking_at_a_function_neither_fails_nor_imports_nor_reads_a_mapped_file(jobs, helpers):
    (jobs.folder / "lazy.py").write_text("import sys; sys.was_imported = True")
    (jobs.folder / "holding.py").write_text(
        "import importlib.util, sys, numpy\n"
        "spec = importlib.util.find_spec('lazy')\n"
        "spec.loader = importlib.util.LazyLoader(spec.loader)\n"
        "lazy = importlib.util.module_from_spec(spec)\n"
        "spec.loader.exec_module(lazy)\n"
        "class Odd(metaclass=type('Meta', (type,), {'__hash__': None})): pass\n"
        "trie = {a: {b: {c: {} for c in range(100)} for b in range(100)} for a in range(100)}\n"
        "mapped = numpy.memmap(__file__ + str(id(trie)), 'uint8', 'w+', shape=(400 * 2**20,))\n"
        "def names_lazy(row): return lazy.work() if row['x'] < 0 else row\n"
        "def holds_odd(row): return row if Odd else None\n"
        "def holds_trie(row): return {'y': len(trie)}\n"
        "def holds_file(row): return {'y': int(mapped[0])}\n"
    )

    def job(folder):
        import resource

        from holding import holds_file, holds_odd, holds_trie, names_lazy

        def rank(_):
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            functions = itertools.product((names_lazy, holds_odd, holds_trie, holds_file), (None, 3))
            rows = [str(data.map(function, num_proc=num_proc)[9]) for function, num_proc in functions]
            grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak
            return rows, hasattr(sys, "was_imported"), grown < 100 * 1024

        # With no format, the oldest releases wrap the function, and then pickle its globals themselves.
        data = harness.numbers(folder).with_format("numpy")
        return harness.ranks(2, rank)

    stock, patched = jobs.both(job, env={**helpers, "HFPATCH_JOURNAL": str(jobs.folder / "journal")})
    assert patched == stock and stock[0][1:] == [False, True]


@pytest.mark.brief
def test_a_cache_hit_and_a_map_in_memory_take_no_proof(jobs):
    def job(folder):
        import datasets

        from hfpatch._sharing.proofs import proof

        data, taken, prove = harness.numbers(folder), [], proof.prove
        proof.prove = lambda *args, **options: taken.append(1) or prove(*args, **options)
        counts = []
        for dataset in (data, data, datasets.Dataset.from_dict({"x": [1]})):
            dataset.map(lambda row: row), dataset.filter(lambda row: True)
            counts.append(len(taken))
        return counts

    assert jobs.run(job).value == [4, 4, 4]  # A miss takes one before the function runs, and one after.


@pytest.mark.parametrize("num_proc", [None, 2])
def test_a_rank_that_has_waited_does_not_find_its_peers_next_map_cached(jobs, num_proc):
    def job(folder, num_proc):
        import numpy

        from hfpatch._host import backoff

        def slow(batch):
            time.sleep(3)
            return batch

        def draw(batch):
            harness.gather(folder / "drawing", 2, 0.1)
            return {"y": numpy.random.rand(240)}

        def rank(number):
            # The second rank is on another host, where it oversleeps the end of the first map by all it may.
            socket.gethostname = lambda: f"node{number}"
            sleep = backoff.Backoff.sleep

            def oversleep(self, longest=None):
                if number and self.longest > 1 and not list(folder.glob("numbers/cache-*")):
                    harness.wait_until(lambda: list(folder.glob("numbers/cache-*")))
                    time.sleep(0.7)
                return sleep(self, longest)

            backoff.Backoff.sleep = oversleep
            time.sleep(0.02 * number)
            numpy.random.seed(0)
            mapped = data.map(slow, batched=True, num_proc=num_proc)
            if "HFPATCH_DISABLE" in os.environ:  # Stock's ranks are in step by themselves, bar the load here.
                harness.gather(folder / "in step", 2, 60)
            return list(mapped.map(draw, batched=True).train_test_split(0.1)["test"]["x"])

        data = harness.numbers(folder)
        return harness.ranks(2, rank)

    stock, patched = jobs.both(job, num_proc=num_proc)
    assert patched == stock and stock[0] == stock[1] and len(stock[0]) == 24


@pytest.mark.parametrize("num_proc", [None, 2])
def test_any_variable_and_any_imported_global_that_differs_gives_each_its_own_rows(jobs, helpers, num_proc):
    def job(folder, num_proc):
        def rank(number):
            import helpers

            def keep(row):
                task = int(os.environ["SLURM_ARRAY_TASK_ID"])
                return row["x"] % 2 == helpers.in_turn(task, folder / "task", num_proc or 1)

            os.environ["SLURM_ARRAY_TASK_ID"] = str(number)
            harness.gather(folder / "imported", 2, 60)
            kept = {x % 2 for x in data.filter(keep, num_proc=num_proc)["x"]}
            (folder / "task-done").touch()
            harness.gather(folder / "filtered", 2, 60)
            options = {"place": str(folder / "part"), "shards": num_proc or 1}
            parts = set(data.map(helpers.part, fn_kwargs=options, num_proc=num_proc)["y"])
            (folder / "part-done").touch()
            return sorted(kept), sorted(parts)

        data = harness.numbers(folder, 8)
        return harness.ranks(2, rank)

    env = {**helpers, "HFPATCH_MAX_WORKERS": "2"}
    assert jobs.both(job, num_proc=num_proc, env=env) == [[[[0], [0]], [[1], [1]]]] * 2


@needs("datasets", 2, 10)
def test_a_late_task_does_not_take_the_shards_that_a_running_one_has_finished(jobs):
    def job(folder):
        def work(batch):
            task = int(os.environ["TASK"])
            harness.tally(folder / f"began{task}")
            if task == 0 and (
                batch["x"][0] or "HFPATCH_DISABLE" in os.environ
            ):  # Stock's shards run at once.
                harness.wait_until((folder / "done").exists)
            return {"y": [task] * len(batch["x"])}

        def rank(number):
            os.environ["TASK"] = str(number)
            harness.wait_until(lambda: number == 0 or harness.tally(folder / "began0", 0) >= 2)
            rows = set(data.map(work, batched=True, num_proc=3)["y"])
            (folder / "done").touch()
            return sorted(rows)

        data = harness.numbers(folder)
        return harness.ranks(2, rank)

    assert jobs.both(job, env={"HFPATCH_MAX_WORKERS": "1"}) == [[[0], [1]]] * 2


@pytest.mark.parametrize(
    "source",
    [
        "held",
        "new_fingerprint",
        "_fingerprint",
        "recomputed",
        *(pytest.param(each, marks=pytest.mark.brief) for each in ("relative", "from memory")),
    ],
)
def test_rows_that_differ_under_one_fingerprint_are_not_shared_further(jobs, helpers, source):
    def job(folder, source):
        def rank(number):
            from helpers import in_turn, part  # Stock would hash the module with its variables.

            first, second = str(folder / "first"), str(folder / "second")
            if source == "held":
                own = data.map(part, fn_kwargs={"place": first})
            elif source in ("relative", "from memory"):
                os.chdir(folder)
                rows = data if source == "relative" else type(data).from_dict(data[:])
                named = {"cache_file_name": "./own.arrow", "new_fingerprint": "own"}
                own = rows.map(part, fn_kwargs={"place": first}, **named)
            elif source == "recomputed":
                random.seed(number)
                own = data.map(
                    lambda _: {"y": [in_turn(int(random.random() < 0.5), first)] * 2},
                    batched=True,
                    load_from_cache_file=False,
                )
            else:
                own = data.rename_column("x", "y").select([number, number], new_fingerprint="mine")
                if source == "_fingerprint":
                    own = data.rename_column("x", "y").select([number, number])
                    own._fingerprint = "train"
            (folder / "first-done").touch()
            harness.gather(folder / "between", 2, 60)
            if source == "held":
                result = data.map(lambda row: {"z": in_turn(own[0]["y"], second)})
            else:
                result = own.map(lambda row: {"z": in_turn(row["y"], second)})
            (folder / "second-done").touch()
            return list(result["z"])

        data = harness.numbers(folder, 2)
        return harness.ranks(2, rank)

    assert jobs.both(job, source=source, env=helpers) == [[[0, 0], [1, 1]]] * 2


def test_every_rank_has_the_state_that_an_imported_function_leaves(jobs, helpers):
    def job(folder):
        def rank(_):
            from helpers import attribute, class_attribute, default, filled, filling, generator, start, table

            start()
            for fill in (class_attribute, default, attribute, table, generator):
                harness.gather(folder / f"before-{fill.__name__}", 2, 60)

                def meet(row, place=folder / fill.__name__):
                    row["x"] == 0 and harness.gather(place, 2, 0.5)

                data.map(harness.watched("fills", meet, filling), fn_kwargs={"fill": fill})
            return filled()

        data = harness.numbers(folder, 100)
        return harness.ranks(2, rank)

    assert jobs.run(job, stock=True, env=helpers, folder=jobs.folder / "stock").value == [[100] * 5] * 2
    ended = jobs.run(job, env={**helpers, **INFO})
    assert ended.value == [[100] * 5] * 2
    assert set(reasons(ended.output)) == {
        "it changes helpers.Counts.calls",
        "it changes the default seen of helpers.default",
        "it changes fill.calls",
        "helpers.database, of the type sqlite3.Connection, is not on the list of what is pure",
        "helpers.numbers, of the type generator, is not on the list of what is pure",
    }


@pytest.mark.parametrize("num_proc", [None, 2])
def test_a_lora_rank_is_shared_and_so_is_the_next_map_unless_sharing_is_off(jobs, helpers, num_proc):
    def job(folder, num_proc):
        # Where both ranks compute, no shard ends before every shard of both has begun.
        is_shared = not {"HFPATCH_DISABLE", "HFPATCH_SHARE"} & os.environ.keys()

        def rank(_):
            from helpers import lora

            mapped = data
            for name in ("first", "next"):
                harness.gather(folder / f"before-{name}", 2, 60)

                def count(batch, name=name):
                    harness.gather(folder / name, 2 * (num_proc or 1), 0.5 if is_shared else 60)
                    harness.tally(folder / f"{name}-rows", len(batch["x"]))

                mapped = mapped.map(harness.watched(name, count, lora), batched=True, num_proc=num_proc)
            return mapped[0]["y"]

        data = harness.numbers(folder)
        return harness.ranks(2, rank), [
            harness.tally(folder / f"{name}-rows", 0) for name in ("first", "next")
        ]

    assert jobs.both(job, num_proc=num_proc, env=helpers) == [[[8, 8], [480, 480]], [[8, 8], [240, 240]]]
    off = jobs.run(job, num_proc=num_proc, env={**helpers, **INFO, "HFPATCH_SHARE": "off"})
    assert off.value == [[8, 8], [480, 480]] and reasons(off.output) == ["HFPATCH_SHARE is off"] * 4
    assert "applied cache-lock" in off.output


def test_a_refusal_names_what_differs_in_the_log_and_in_the_journal(jobs, helpers):
    def job(folder):
        def rank(number):
            from helpers import part

            harness.wait_until(lambda: number == 0 or list(folder.glob("numbers/.*lease")))
            data.map(part, fn_kwargs={"place": str(folder / "part")})
            (folder / "part-done").touch()

        data = harness.numbers(folder, 1).with_format("numpy")  # So that no release hashes helpers.PART.
        harness.ranks(2, rank)
        data.map(dict, keep_in_memory=True), data.map(dict, load_from_cache_file=False)

    ended = jobs.run(job, env={**helpers, **INFO, **TRUST, "HFPATCH_JOURNAL": str(jobs.folder / "journal")})
    lines = [
        line for path in (jobs.folder / "journal").glob("*.jsonl") for line in path.read_text().splitlines()
    ]
    recorded = [event["not_shared"] for event in map(json.loads, lines) if event["event"] == "map"]
    differs, *others = said = reasons(ended.output)
    assert re.fullmatch(r"pid \d+ on \S+ \(rank 0\) differs from this process in helpers.PART", differs)
    assert others == ["its result is kept in memory", "load_from_cache_file is False"]
    assert sorted(recorded, key=str) == sorted([None, *said], key=str)


@needs("datasets", 2, 10)
@pytest.mark.parametrize("opt_in", ["map-resume", "ranks-help"])
def test_a_patch_that_needs_cache_lock_is_skipped_without_it(jobs, opt_in):
    def job(name):
        import datasets  # noqa: F401

        import hfpatch

        return next([r.state, r.reason, r.replaces] for r in hfpatch.status() if r.name == name)

    without = jobs.run(
        job, name=opt_in, env={"HFPATCH_ENABLE": opt_in, "HFPATCH_DISABLE": "cache-lock"}
    ).value
    assert without == ["skipped", "it needs cache-lock, which is not applied", []]


def test_every_combination_of_the_switches_on_map_gives_stocks_rows_and_a_true_status(jobs):
    def job(folder):
        import datasets

        import hfpatch

        data, seen = harness.numbers(folder, 8), set()
        names = ["cache-lock", "worker-watch", "worker-cap", "daemon-workers", "any-num-proc", "map-resume"]
        for number, switches in enumerate(itertools.product([False, True], repeat=len(names))):
            on = {name for name, switch in zip(names, switches) if switch}
            hfpatch.deactivate()
            os.environ["HFPATCH_ENABLE"] = ",".join(on)
            os.environ["HFPATCH_DISABLE"] = ",".join(r.name for r in hfpatch.status() if r.name not in on)
            hfpatch.activate()
            applied = {r.name: r.replaces for r in hfpatch.status() if r.state == "applied"}
            possible = {
                r.name for r in hfpatch.status() if not re.match("not needed|datasets .* older", r.reason)
            }
            assert set(applied) == (on & possible) - ({"map-resume"} if "cache-lock" not in on else set()), on
            assert all(applied.values())
            listed = any("datasets.arrow_dataset.Dataset.map" in each for each in applied.values())
            assert listed == ("hfpatch" in datasets.Dataset.map.__code__.co_filename)
            for num_proc in (None, 2):
                options = {"batched": True, "batch_size": 2, "num_proc": num_proc}
                mapped = data.map(
                    lambda batch, _: {"y": batch["x"]}, fn_kwargs={"_": (number, num_proc)}, **options
                )
                seen.add(tuple(mapped["y"]))
        return sorted(seen)

    ended = jobs.run(job)
    assert ended.value == [list(range(8))] and "could not" not in ended.output


@needs("datasets", 2, 10, 0)
def test_a_cache_of_another_num_proc_is_a_hit_in_the_journal(jobs):
    def job(folder):
        data = harness.numbers(folder)
        return [len(data.map(dict, num_proc=num_proc).cache_files) for num_proc in (2, 3)]

    env = {"HFPATCH_ENABLE": "any-num-proc", "HFPATCH_JOURNAL": str(jobs.folder / "journal")}
    assert jobs.run(job, env=env).value == [2, 2]
    lines = [
        line for path in (jobs.folder / "journal").glob("*.jsonl") for line in path.read_text().splitlines()
    ]
    assert [event["outcome"] for event in map(json.loads, lines) if event["event"] == "map"] == [
        "miss",
        "hit",
    ]


def test_at_most_15_of_the_frames_under_a_shared_map_are_ours(jobs):
    def job(folder):
        def count(batch):
            time.sleep(0.1)  # So that later workers come from the fork server.
            return {"ours": [sum("/hfpatch/_" in frame.filename for frame in traceback.extract_stack())]}

        copies = {n: harness.numbers(folder / str(n), 8) for n in (None, 8)}  # Or 4.0 reuses the first cache.
        return [max(copies[n].map(count, batched=True, batch_size=1, num_proc=n)["ours"]) for n in copies]

    alone, with_workers = jobs.run(job, env={"HFPATCH_MAX_WORKERS": "2"}).value
    assert 0 < alone < with_workers <= (15 if release() >= (2, 10) else 20)


STEPS = [
    "_caches.any_num_proc:choose",
    "_pools.daemon_workers:allowed_children",
    "_caches.sharing:Sharing.__init__",
    "_caches.sharing:Sharing.is_cached",
    *(f"_caches.reuse:Reuse.{name}" for name in ("__init__", "fetch", "file")),
    "_caches.tables:digest",
    "_caches.journaling:record",
    "_pools.cap:capped",
    "_sharing.proofs.proof:prove",
    "_sharing.leases.claim:Claim.poll",
    *(
        f"_sharing.leases.cache_file:CacheFile.{name}"
        for name in ("__init__", "claim", "create", "publish", "vouch")
    ),
    *(
        f"_sharing.leases.waiting_room:WaitingRoom.{name}"
        for name in ("is_open", "enter", "has_waiters", "receipt", "wait_for_peers", "leave")
    ),
]


@pytest.mark.heavy
def test_a_fault_at_any_step_leaves_stocks_rows_and_is_said_once(jobs):
    def job(folder, steps):
        import importlib

        def rank(step, name):
            def fail(*args, **kwargs):
                harness.tally(folder / f"{steps.index(step)}-faults")
                raise ZeroDivisionError(step)

            module, _, path = step.partition(":")
            owner = importlib.import_module(f"hfpatch.{module}")
            setattr(
                getattr(owner, path.partition(".")[0]) if "." in path else owner,
                path.rpartition(".")[2],
                fail,
            )
            rows = []
            for num_proc in (None, 2):
                place = str(folder / f"{name}-{num_proc}")
                harness.gather(f"{place}-ready", 2, 60)
                work = harness.watched(
                    place,
                    lambda _, place=place: harness.gather(place, 99, 0.15),
                    lambda batch: {"y": batch["x"]},
                )
                rows += data.map(work, batched=True, num_proc=num_proc)["y"]
            return rows

        def until_reached(step):
            """Some steps run only if a rank is waiting, and a busy machine can make that rank too late."""
            for attempt in range(10):
                name = f"{steps.index(step)}-{attempt}"
                rows = harness.ranks(2, lambda _, name=name: rank(step, name))
                if rows != [[0, 1, 0, 1]] * 2 or harness.tally(folder / f"{steps.index(step)}-faults", 0):
                    return rows

        data = harness.numbers(folder, 2)
        return list(map(until_reached, steps))

    steps = STEPS if (2, 10) <= release() < (4,) else STEPS[1:]
    env = {"HFPATCH_ENABLE": "any-num-proc", "HFPATCH_JOURNAL": str(jobs.folder / "journal")}
    ended = jobs.run(job, steps=steps, env=env)
    assert ended.value == [[[0, 1, 0, 1]] * 2] * len(steps)
    for step in steps:
        said = re.findall(rf"rank (\d)\] hfpatch: could not .*ZeroDivisionError\('{step}'\)", ended.output)
        assert said and len(said) == len(set(said)), (step, said)


def test_a_fault_in_several_workers_is_said_once(jobs):
    def job(folder):
        from hfpatch._sharing.leases.cache_file import CacheFile

        def fail(*args, **kwargs):
            (folder / f"fault-{os.getpid()}").touch()
            raise ZeroDivisionError("publish")

        data = harness.numbers(folder, 3)
        CacheFile.publish = fail
        return list(data.map(lambda row: {"y": row["x"]}, num_proc=3)["y"])

    ended = jobs.run(job)
    assert ended.value == [0, 1, 2] and len(list(jobs.folder.glob("fault-*"))) == 3
    assert ended.output.count("ZeroDivisionError('publish')") == 1


def test_the_jobs_own_timeout_is_not_taken_for_a_fault_of_ours(jobs):
    def job(folder):
        from hfpatch._sharing.proofs import flow

        def give_up(*_):
            raise RuntimeError("too slow")

        data = harness.numbers(folder)
        signal.signal(signal.SIGALRM, give_up)
        flow.read = lambda *_: signal.raise_signal(signal.SIGALRM)
        try:
            data.map(lambda row: row)
        except RuntimeError as error:
            return str(error), [path.name for path in folder.glob("numbers/.*")]

    assert jobs.run(job).value == ["too slow", []]


@needs("datasets", 2, 10)
def test_pieces_that_0_2_0_left_are_computed_again_and_removed(jobs):
    def job(folder, first):
        import datasets

        def work(batch):
            if harness.tally(folder / "calls") == 15:
                os.kill(os.getpid(), signal.SIGKILL)
            return {"y": batch["x"]}

        data = harness.numbers(folder) if first else datasets.load_from_disk(str(folder / "numbers"))
        return list(
            data.map(work, batched=True, batch_size=10, cache_file_name=str(folder / "out.arrow"))["y"]
        )

    env = {"HFPATCH_ENABLE": "map-resume"}
    old = jobs.start(job, first=True, env={**env, "PYTHONPATH": earlier_release("0.2.0", jobs.folder)})
    assert old.wait(check=False).code == -9 and len(list(jobs.folder.glob(".*pieces/v1-*"))) == 14
    assert jobs.run(job, first=False, env={**env, **TRUST}).value == list(range(240))
    assert not list(jobs.folder.glob(".*"))


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
def test_a_map_beside_an_earlier_release_leaves_its_lease_alone_and_gets_the_right_rows(jobs, version):
    def numbers(folder):
        harness.numbers(folder)

    script = f"""
        import hfpatch, datasets, glob, os, time
        os.chdir({str(jobs.folder)!r})

        def work(batch):
            with open(f"saw-{{os.getpid()}}", "w") as file:
                file.write(" ".join(os.listdir(".out.arrow.hfpatch-lease")))
            while len(glob.glob("saw-*")) < 2:
                time.sleep(0.01)
            return {{"y": batch["x"]}}

        mapped = datasets.load_from_disk("numbers").map(work, batched=True, cache_file_name="./out.arrow")
        assert list(mapped["y"]) == list(range(240))
        """
    jobs.run(numbers)
    old = jobs.start(script, env={"PYTHONPATH": earlier_release(version, jobs.folder)})
    assert harness.wait_until(lambda: list(jobs.folder.glob("saw-*"))), old.output()
    new = jobs.run(script, env={**INFO, **TRUST})
    old.wait()
    assert "runs an older hfpatch" in reasons(new.output)[0]
    [holder] = {path.read_text() for path in jobs.folder.glob("saw-*")}
    assert len(holder) == 16


def test_a_waiter_that_cannot_keep_its_ticket_computes_for_itself(jobs):
    def job(folder):
        def work(batch):
            harness.gather(folder / "inside", 2, 30)

        work = harness.watched("ticket", work)
        (folder / ".out.arrow.hfpatch-waiters").touch()  # in the way of the folder
        data, name = harness.numbers(folder), str(folder / "out.arrow")
        return harness.ranks(2, lambda _: len(data.map(work, batched=True, cache_file_name=name)))

    ended = jobs.run(job, env=INFO)
    assert ended.value == [240, 240] and reasons(ended.output)[0].startswith("it cannot wait beside")


READERS = """
import argparse, os, random
from helpers import in_turn

def seed(row, **options):
    return {"y": in_turn(int(hash("a") == int(os.environ["LATE"])), **options)}

def command_line(row, **options):
    parser = argparse.ArgumentParser()
    parser.add_argument("--part", type=int)
    return {"y": in_turn(parser.parse_known_args()[0].part, **options)}

def directory(row, **options):
    return {"y": in_turn(int(os.path.abspath("..")[-1]), **options)}

def generator(row, **options):
    return {"y": in_turn(random.getstate()[1][1] % 2, **options)}
"""


def test_what_a_library_reads_of_the_process_for_the_function_is_compared(jobs, helpers):
    def job(folder, number):
        import datasets
        import readers

        sys.argv += ["--part", str(number)]
        os.makedirs(folder / f"run{number}/in")
        os.chdir(folder / f"run{number}/in")
        random.setstate((3, (number,) * 625, None))
        data, found = datasets.load_from_disk(str(folder / "numbers")).with_format("numpy"), []
        for function in (readers.seed, readers.command_line, readers.directory, readers.generator):
            place = str(folder / function.__name__)
            harness.wait_until(lambda: number == 0 or list(folder.glob("numbers/.*lease")))
            found.append(int(data.map(function, fn_kwargs={"place": place})[0]["y"]))
            open(f"{place}-done", "w").close()
            harness.gather(f"{place}-left", 2, 0)
        return found

    def make(folder):
        harness.numbers(folder, 1)

    (jobs.folder / "readers.py").write_text(READERS)
    jobs.run(make)
    late = jobs.run("print(hash('a'))", env={"PYTHONHASHSEED": "2"}).output.strip()
    ranks = [
        jobs.start(job, number=n, env={**helpers, "PYTHONHASHSEED": str(n + 1), "LATE": late}) for n in (0, 1)
    ]
    assert [rank.wait().value for rank in ranks] == [[0] * 4, [1] * 4]


@needs("datasets", 2, 10)
def test_the_shards_that_a_killed_job_has_finished_stay_cached(jobs):
    def job(folder):
        def work(batch):
            if batch["x"][0] == 180 and harness.tally(folder / "kills") == 1:
                harness.wait_until(lambda: len(list(folder.glob("numbers/cache-*.arrow"))) == 3)
                os.killpg(0, signal.SIGKILL)
            harness.tally(folder / "rows", len(batch["x"]))
            return batch

        harness.numbers(folder).map(work, batched=True, num_proc=4)

    for way in ("stock", "patch"):
        options = {"stock": way == "stock", "env": {"HFPATCH_SHARE": "off"}, "folder": jobs.folder / way}
        (jobs.folder / way).mkdir()
        assert jobs.start(job, **options).wait(check=False).code == -signal.SIGKILL
        jobs.run(job, **options)
        assert harness.tally(jobs.folder / way / "rows", 0) == 240


def test_once_a_holder_has_declined_all_its_waiters_compute_at_once(jobs):
    def job(folder):
        seen = [[]]

        def meet(row):
            if row["x"] == 0 and harness.tally(folder / "began") == 1:
                assert harness.wait_until(lambda: len(list(folder.glob("numbers/.*waiters/*"))) == 3)
            elif row["x"] == 0:
                assert harness.wait_until(lambda: harness.tally(folder / "began", 0) == 4, 20)

        def late(row):
            if row["x"] == 9:
                seen[0].append(1)
            return row

        work = harness.watched("declines", meet, late)
        data = harness.numbers(folder, 10)
        return harness.ranks(4, lambda _: len(data.map(work)) + len(seen[0]))

    assert jobs.run(job).value == [11] * 4


def test_a_map_in_memory_keeps_no_copy_that_hashing_has_made(jobs):
    def job():
        import datasets

        class Copy:
            def __del__(self):
                os.environ["FREED"] = "1"

        class Model:
            def __reduce__(self):
                return Model, (), {"weights": Copy()}

            def __call__(self, row):
                __import__("gc").collect()
                return {"freed": "FREED" in os.environ}

        return datasets.Dataset.from_dict({"x": [0]}).map(Model())[0]["freed"]

    assert jobs.both(job) == [True, True]


def test_a_holder_does_not_hash_again_what_the_key_covers(jobs):
    def job(folder):
        class Slow:
            def __init__(self, place):
                self.place = place

            def __getstate__(self):
                harness.tally(f"{self.place}/hashes")
                return vars(self)

            def __call__(self, batch):
                return batch

        data = harness.numbers(folder)
        work = harness.watched("hashes", lambda _: harness.gather(folder / "began", 2, 1), Slow(str(folder)))
        harness.ranks(2, lambda _: len(data.map(work, batched=True)))
        return [harness.tally(folder / name, 0) for name in ("hashes", "began")]

    stock, patched = jobs.both(job)
    assert patched == [stock[0], 1] and stock[1] == 2
