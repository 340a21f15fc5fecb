"""What must hold between two clients. Each check takes `Clients`, asserts, and returns what it measured."""

import contextlib
import ctypes
import io
import json
import os
import signal
import time

import hfpatch
from cluster.clients import collect_warnings
from hfpatch._commands import cli
from hfpatch._commands.cluster import group
from hfpatch._commands.scenarios import harness


def once_in_bulk(clients, paths=25):
    def rank(_):
        answers = []
        for number in range(paths):
            with hfpatch.once(clients.shared / f"bulk-{number}") as todo:
                time.sleep(0.05 * todo)
                answers.append(todo)
        return answers

    answers = clients.ranks(4, rank)
    assert all(isinstance(each, list) for each in answers), answers
    assert [sum(column) for column in zip(*answers)] == [1] * paths, answers
    return {"paths": paths}


def _held_through(clients, name, hold):
    """Rank 0 runs `hold` in a `once` block while the other client waits. Return how late that one went on."""

    def rank(number):
        (clients.shared / f"{name}.hfpatch-done").exists()  # for a client to cache "not found"
        if number:
            clients.wait_for(name)
        with hfpatch.once(clients.shared / name) as todo:
            if not number:
                clients.tell(name)
                hold()
        return todo, time.monotonic()

    holder, waiter = results = clients.ranks(2, rank)
    assert (holder[0], waiter[0]) == (True, False), results
    return round(waiter[1] - holder[1], 2)


def live_holder(clients):
    late = _held_through(clients, "live", lambda: time.sleep(2.5 * clients.lease))
    assert late < clients.lease, late
    return {"seconds late": late}


def holder_that_keeps_the_gil(clients):
    return {
        "seconds late": _held_through(
            clients, "gil", lambda: ctypes.PyDLL(None).sleep(int(3 * clients.lease))
        )
    }


def paused_server(clients):
    def hold():
        time.sleep(clients.lease / 2)
        with clients.pause():
            time.sleep(2.5 * clients.lease)
        (clients.shared / "answers-again").touch()
        time.sleep(2 * clients.lease)

    return {"seconds late": _held_through(clients, "paused", hold)}


def killed_holder(clients):
    def rank(number):
        if number:
            clients.wait_for("killed")
        began = time.monotonic()
        with hfpatch.once(clients.shared / "killed") as todo:
            if not number:
                clients.tell("killed")
                os.kill(os.getpid(), signal.SIGKILL)
        return todo, time.monotonic() - began

    killed, (todo, seconds) = clients.ranks(2, rank)
    assert (killed, todo) == ("exit -9", True) and seconds < 2 * clients.lease, seconds
    return {"seconds": round(seconds, 2)}


def _count_words(batch):
    time.sleep(0.5)
    return {"words": [len(text.split()) for text in batch["text"]]}


def datasets_job(clients, ranks=2, stock=False, name="job"):
    """Each rank builds, maps and saves. Return what each got, the rows mapped in all, and the warnings."""
    import datasets

    datasets.disable_progress_bars()
    source, tally = clients.local / "text.txt", clients.local / f"{name}-rows"
    source.write_text("".join("word " * (1 + line % 5) + "\n" for line in range(200)))

    def rank(_):
        if stock:
            hfpatch.deactivate()
        said, folder = collect_warnings(), clients.shared / name
        data = datasets.Dataset.from_text(str(source), cache_dir=str(folder / "cache"))
        work = harness.watched("words", lambda batch: harness.tally(tally, len(batch["text"])), _count_words)
        data = data.map(work, batched=True, num_proc=2)
        large = datasets.concatenate_datasets([data] * 6)  # Only this one is saved under a lease.
        for path, saved in ((folder / "large", large), (folder / "small", data)):
            saved.save_to_disk(str(path))
            words = sum(datasets.load_from_disk(str(path))["words"])
            assert words == 3 * len(saved), words
        return words, [line for line in said if "exclude" in line]

    return {"ranks": clients.ranks(ranks, rank), "rows": harness.tally(tally, 0)}


def shared_job(clients):
    seen = datasets_job(clients)
    assert seen == {"ranks": [(600, [])] * 2, "rows": 200}, seen
    return seen


def stock_job(clients):
    """The control: without hfpatch the ranks fail or repeat the work."""
    seen = datasets_job(clients, stock=True, name="stock")
    assert seen != {"ranks": [(600, [])] * 2, "rows": 200}, seen
    return seen


def own_draws(clients):
    """A waiter on another client hears that the holder's function has drawn a random number."""
    import random

    import datasets

    datasets.disable_progress_bars()

    def draw(batch):
        clients.tell("drawing")
        time.sleep(clients.lease)
        return {"y": [random.random()] * len(batch["x"])}

    def rank(number):
        if number:
            clients.wait_for("drawing")
        else:
            harness.numbers(clients.shared / "draws")
        random.seed(number)
        os.environ["HFPATCH_SHARE"] = "trust"  # Or it would not be waited for at all.
        drawn = datasets.load_from_disk(str(clients.shared / "draws/numbers")).map(draw, batched=True)[0]["y"]
        return drawn == random.Random(number).random()

    own = clients.ranks(2, rank)
    assert own == [True, True], own
    return {}


def save_over_a_mapped_file(clients):
    """Return what becomes of a reader on another client, when the same and then other rows are saved."""
    import datasets

    datasets.disable_progress_bars()

    def rank(number, name):
        path = str(clients.shared / name)
        if number == 0:
            for step, value in enumerate([1, 1 if name == "same" else 2]):
                datasets.Dataset.from_dict({"x": [str(value) * 20_000] * 100}).save_to_disk(path)
                clients.tell(f"{name}-saved{step}")
                clients.wait_for(f"{name}-loaded")
            return None
        clients.wait_for(f"{name}-saved0")
        data = datasets.load_from_disk(path)
        with open(data.cache_files[0]["filename"]) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        clients.tell(f"{name}-loaded")
        clients.wait_for(f"{name}-saved1")
        return sum(int(data[row]["x"][-1]) for row in range(0, 100, 5))

    seen = {
        name: clients.ranks(2, lambda number, name=name: rank(number, name))[1] for name in ("same", "other")
    }
    assert seen["same"] == 20 and seen["other"] in (20, f"exit -{signal.SIGBUS}"), seen  # never wrong rows
    return seen


def verify_cluster(clients, expected=0):
    import datasets  # noqa: F401  (once, before the ranks fork)

    def rank(number):
        os.environ.update(RANK=str(number), WORLD_SIZE="3")
        with contextlib.redirect_stdout(io.StringIO()) as output:
            code = cli.main(["verify", "--cluster", "--json", "--cache-dir", str(clients.shared)])
        return code, output.getvalue()

    results = clients.ranks(3, rank)
    assert [result[0] for result in results] == [expected] * 3, results
    report = json.loads(results[0][1])
    assert report["hosts"] == ["client0", "client1"]
    return {row["check"]: f"{row['verdict']}: {row['seen']}" for row in report["results"]}


def many_exchanges(clients, rounds=150):
    """The ranks of `verify --cluster` answer together, so their folder often changes twice in one tick."""

    def rank(number):
        group._IMPORT_SECONDS = 0
        ranks = group.Group(clients.shared, 10, {"RANK": str(number), "WORLD_SIZE": "4"})
        ranks.meet()
        return sum(sum(ranks.gather(number)) for _ in range(rounds))

    totals = clients.ranks(4, rank)
    assert totals == [6 * rounds] * 4, totals
    return {"rounds": rounds}


PROTOCOL = (once_in_bulk, live_holder, holder_that_keeps_the_gil, killed_holder)
