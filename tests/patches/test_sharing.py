"""A rank loads another's result only if computing it would have left that rank the same."""

import os
import random
import signal
import sys
import time

import pytest
from jobs import needs

from hfpatch._commands.scenarios import fingerprints, harness

pytestmark = pytest.mark.slow

# Without trust these functions are not shared at all. With it, what they do has to be noticed as they run.
ALSO_TRUSTED = pytest.mark.parametrize("env", [{}, {"HFPATCH_SHARE": "trust"}], ids=["default", "trust"])


@ALSO_TRUSTED
def test_ranks_with_one_seed_get_one_split_after_a_map_that_draws(jobs, env):
    def job(folder):
        import numpy

        data = harness.numbers(folder)
        os.environ["HERE"] = str(folder)

        def noisy(row, source, at):
            if row["x"] == 0:
                harness.gather(f"{os.environ['HERE']}/{source}{at}", 2, 1)
            return {
                "noise": {"numpy": numpy.random, "python": random}[source].random() if row["x"] >= at else 0.0
            }

        def rank(_, source, at):
            random.seed(0), numpy.random.seed(0)
            mapped = data.map(noisy, fn_kwargs={"source": source, "at": at})
            return list(mapped.train_test_split(0.2)["test"]["x"]), random.random(), numpy.random.rand()

        cases = [("numpy", 0), ("numpy", 239), ("python", 100)]
        return [harness.ranks(2, lambda number, case=case: rank(number, *case)) for case in cases]

    stock, patched = jobs.both(job, env=env)
    assert patched == stock and all(one == other and len(one[0]) == 48 for one, other in patched)


@pytest.mark.parametrize("name", ["cache_file_name", "new_fingerprint"])
def test_ranks_that_give_other_work_one_name_keep_their_own_rows(jobs, name):
    def job(folder, name):
        data = harness.numbers(folder)

        def rank(number, num_proc):
            # Rank 1 finishes only after rank 0 has. Stock's workers must all have looked in the cache by
            # then.
            shards = (num_proc or 1) if "HFPATCH_DISABLE" in os.environ else 1

            def late(batch):
                if batch["x"][0] % 2:
                    harness.tally(folder / f"began{num_proc}")
                    harness.wait_until((folder / f"done{num_proc}").exists)
                harness.wait_until(lambda: harness.tally(folder / f"began{num_proc}", 0) >= shards)
                return {"y": batch["x"]}

            value = str(folder / f"mine{num_proc}.arrow") if name == "cache_file_name" else f"mine{num_proc}"
            part = data.shard(2, number, contiguous=False)
            rows = list(part.map(late, batched=True, num_proc=num_proc, **{name: value})["y"])
            (folder / f"done{num_proc}").touch()
            return rows

        return [harness.ranks(2, lambda number, n=n: rank(number, n)) for n in (None, 3)]

    assert jobs.both(job, name=name) == [[[list(range(0, 240, 2)), list(range(1, 240, 2))]] * 2] * 2


HELPERS = """
import os
VARIABLE = "LOCAL_RANK"
calls = []
def which():
    return int(os.environ[VARIABLE])
def count(batch, meet):
    meet()
    calls.append(1)
    return batch
"""


@pytest.mark.parametrize("num_proc", [None, 3])
def test_a_function_that_depends_on_the_rank_gives_each_its_own(jobs, num_proc):
    (jobs.folder / "helpers.py").write_text(HELPERS)

    def job(folder, num_proc):
        sys.path.insert(0, str(folder.parent))
        import helpers

        data = harness.numbers(folder)

        shards = (num_proc or 1) if "HFPATCH_DISABLE" in os.environ else 1  # as above

        def in_turn(batch, number, name):
            if number:
                harness.tally(folder / f"{name}-began")
                harness.wait_until((folder / f"{name}-done").exists)
            harness.wait_until(lambda: harness.tally(folder / f"{name}-began", 0) >= shards)
            return {"y": [number] * len(batch["x"])}

        class Asks:
            def __call__(self, batch):
                return in_turn(batch, int(os.getenv("SLURM_PROCID")), "object")

        functions = {
            "direct": lambda batch: in_turn(batch, int(os.environ["LOCAL_RANK"]), "direct"),
            "imported": lambda batch: in_turn(batch, helpers.which(), "imported"),
            "object": Asks(),
        }

        def rank(number, name):
            os.environ.update(LOCAL_RANK=str(number), SLURM_PROCID=str(number))
            seen = set(data.map(functions[name], batched=True, num_proc=num_proc)["y"])
            (folder / f"{name}-done").touch()
            return sorted(seen)

        return [harness.ranks(2, lambda number, name=name: rank(number, name)) for name in functions]

    assert jobs.both(job, num_proc=num_proc) == [[[[0], [1]]] * 3] * 2


@pytest.mark.brief
def test_what_is_made_from_each_ranks_own_rows_stays_its_own(jobs):
    def job(folder):
        data = harness.numbers(folder)

        def in_turn(value, name):
            """Both ranks are at work, and the one whose rows are ones finishes after the other has."""
            harness.gather(folder / name, 2, 3)
            harness.wait_until(lambda: not value or (folder / f"{name}-done").exists())
            return [value] * 240

        def run(data, function, name):
            mapped = data.map(function, batched=True, fn_kwargs={"name": name})
            (folder / f"{name}-done").touch()
            return mapped

        def copy(batch, name):
            return {"z": in_turn(batch["y"][0], name)[:9]}

        def rank(number):
            random.seed(number)
            firsts = [
                run(data, lambda _, name: {"y": in_turn(int(os.environ["RANK"]), name)}, "own"),
                run(data, lambda _, name: {"y": in_turn(int(random.random() < 0.5), name)}, "drawn"),
            ]
            return [
                run(first.select(range(9)), copy, str(index))[0]["z"] for index, first in enumerate(firsts)
            ]

        return harness.ranks(2, rank)

    assert jobs.both(job) == [[[0, 0], [1, 1]]] * 2


@pytest.mark.parametrize("columns", [None, ["x"]])
@ALSO_TRUSTED
def test_what_is_made_from_a_filter_that_draws_stays_each_ranks_own(jobs, columns, env):
    def job(folder, columns):
        data = harness.numbers(folder).with_format(None, columns)

        def in_turn(name):
            """Both ranks are at work, and the second to come finishes after the other has."""
            place = harness.tally(folder / name)
            harness.wait_until(lambda: harness.tally(folder / name, 0) >= 2, 3)
            harness.wait_until(lambda: place == 1 or (folder / f"{name}-done").exists())

        def keep(batch):
            drawn = random.randrange(240)
            in_turn("filter")
            return [x == drawn for x in batch["x"]]

        def rank(number):
            random.seed(number)
            kept = data.filter(keep, batched=True)
            (folder / "filter-done").touch()
            harness.gather(folder / "filtered", 2, 60)
            copied = kept.map(lambda row: in_turn("map") or {"y": row["x"]})
            (folder / "map-done").touch()
            return copied[0]["y"]

        return harness.ranks(2, rank)

    assert (
        jobs.both(job, columns=columns, env=env)
        == [[random.Random(seed).randrange(240) for seed in (0, 1)]] * 2
    )


def test_ranks_that_publish_their_own_rows_together_each_read_their_own_back(jobs):
    def job(folder):
        import datasets

        data, load = harness.numbers(folder), datasets.Dataset.from_file

        def load_slowly(*args, **kwargs):
            harness.gather(folder / "published", 2, 1.5)
            return load(*args, **kwargs)

        def draw(batch):
            if os.environ["WHO"] == "0":
                value = random.random()
                harness.wait_until(lambda: not list(folder.rglob("*-lease")))
                (folder / "began").touch()
                harness.wait_until((folder / "holding").exists)
            else:  # It takes the lease that rank 0 gave up, and draws only once rank 0 has published.
                (folder / "holding").touch()
                harness.wait_until((folder / "published").exists)
                value = random.random()
            return {"y": [value] * 240}

        def rank(number):
            os.environ["WHO"] = str(number)
            harness.wait_until(lambda: number == 0 or (folder / "began").exists())
            random.seed(number)
            return data.map(draw, batched=True)[0]["y"]

        datasets.Dataset.from_file = staticmethod(load_slowly)
        return harness.ranks(2, rank)

    assert jobs.run(job, env={"HFPATCH_SHARE": "trust"}).value == [
        random.Random(number).random() for number in range(2)
    ]


@needs("transformers")
@pytest.mark.brief
def test_a_function_with_a_tokenizer_a_logger_and_a_rank_column_is_still_shared(jobs):
    def job(folder):
        import logging

        data, tokenizer = harness.numbers(folder), fingerprints.tokenizer()
        logger, _ = logging.getLogger("job"), logging.getLogger("accelerate")

        def count(batch):
            harness.gather(folder / "entered", 3, 1)
            harness.tally(folder / "rows", len(batch["x"]))

        def tokenize(batch):
            logger.debug("tokenizing")
            return {"rank": tokenizer(["a b a b a"] * len(batch["x"]), truncation=True)["input_ids"]}

        return harness.ranks(
            3, lambda _: data.map(harness.watched("tokens", count, tokenize), batched=True)[0]["rank"]
        ), harness.tally(folder / "rows", 0)

    assert jobs.run(job).value == [[[1, 2, 1, 2]] * 3, 240]


@ALSO_TRUSTED
def test_a_function_that_fills_an_object_fills_it_on_every_rank(jobs, env):
    (jobs.folder / "helpers.py").write_text(HELPERS)

    def job(folder):
        sys.path.insert(0, str(folder.parent))
        import helpers

        data, vocabulary = harness.numbers(folder), {}

        def learn(row):
            if row["x"] == 0:
                harness.gather(folder / "learning", 3, 1)
            return {"y": vocabulary.setdefault(row["x"] % 7, len(vocabulary))}

        def rank(_):
            data.map(learn)
            harness.gather(folder / "between", 3, 60)
            options = {"meet": lambda: harness.gather(folder / "counting", 3, 1)}
            data.map(helpers.count, batched=True, batch_size=60, fn_kwargs=options)
            return len(vocabulary), len(helpers.calls)

        return harness.ranks(3, rank), [path.name for path in folder.rglob(".*")]

    assert jobs.both(job, env=env) == [[[[7, 4]] * 3, []]] * 2


def test_shards_that_talk_to_their_own_rank_all_run_there(jobs):
    def job(folder):
        import multiprocess

        data = harness.numbers(folder)

        def rank(_):
            with multiprocess.Manager() as manager:
                globals()["REPORTS"] = manager.list()
                harness.gather(folder / "ready", 2, 60)

                def report(batch):
                    harness.gather(folder / "began", 8, 1)
                    REPORTS.append(len(batch["x"]))  # noqa: F821
                    return batch

                data.map(report, batched=True, num_proc=4, cache_file_name=str(folder / "one.arrow"))
                return sum(REPORTS)  # noqa: F821

        return harness.ranks(2, rank)

    assert jobs.run(job).value == [240, 240]


@needs("datasets", 2, 10)
def test_one_rank_may_clean_the_cache_up_during_a_shared_map(jobs):
    def job(folder):
        data = harness.numbers(folder)

        def work(batch):
            shard = batch["x"][0] // 80
            (folder / f"began{shard}").touch()
            # Rank 1 finds shard 0 done, and computes shard 2 while the clean-up runs.
            harness.wait_until((folder / ["began0", "cleaned", "cleaned"][shard]).exists)

        work = harness.watched("cleaned", work, lambda batch: {"y": batch["x"]})

        def rank(number):
            if number == 2:
                harness.wait_until((folder / "began2").exists)
                removed = data.cleanup_cache_files()
                (folder / "cleaned").touch()
                return removed
            # Rank 1 has looked in the cache before rank 0 begins, and goes on once rank 0 is at shard 1.

            def wait_for_rank_0(*args, **kwargs):
                (folder / "looked").touch()
                harness.wait_until((folder / "began1").exists)
                return stream(*args, **kwargs)

            stream = sys.modules["datasets.arrow_dataset"].iflatmap_unordered
            if number == 1:
                sys.modules["datasets.arrow_dataset"].iflatmap_unordered = wait_for_rank_0
            harness.wait_until(lambda: number == 1 or (folder / "looked").exists())
            return sum(data.map(work, batched=True, num_proc=3)["y"])

        return harness.ranks(3, rank)

    assert jobs.run(job, env={"HFPATCH_MAX_WORKERS": "1"}).value == [28680, 28680, 1]


def test_waiters_stay_with_a_holder_that_is_busy_inside_one_long_batch(jobs):
    def job(folder):
        def work(batch):
            harness.tally(folder / "calls")
            began = time.monotonic()
            while time.monotonic() - began < 4:
                pass

        data, work = harness.numbers(folder), harness.watched("busy", work)
        return harness.ranks(2, lambda _: len(data.map(work, batched=True))), harness.tally(
            folder / "calls", 0
        )

    assert jobs.run(job, env={"HFPATCH_STALL_SECONDS": "2"}).value == [[240, 240], 1]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs to become other users")
@pytest.mark.parametrize("case", ["at once", "pieces"])
def test_two_users_with_a_private_umask_each_get_their_rows(jobs, case):
    def job(folder, case):
        def work(batch):
            if batch["x"][0] == 200 and os.geteuid() == 1001:
                if case == "pieces":
                    os._exit(9)
                harness.wait_until((folder / "done").exists)
            harness.tally(folder / f"began-{os.geteuid()}")

        work = harness.watched("users", work)

        def user(number):
            if number:
                harness.wait_until((folder / "began-1001").exists)
                time.sleep(0.5)
            os.setgid(1001 + number), os.setuid(1001 + number), os.umask(0o077)
            rows = len(data.map(work, batched=True, batch_size=10))
            (folder / "done").touch() if number else None
            return rows

        data = harness.numbers(folder)
        data.map(lambda batch: batch, batched=True, batch_size=10)  # Other users may not be able to import.
        for path in (folder.parent, folder, folder / "numbers"):
            path.chmod(0o777)
        return harness.ranks(2, user)

    stock, patched = jobs.both(
        job, case=case, env={"HFPATCH_ENABLE": "map-resume" if case == "pieces" else ""}
    )
    assert patched == stock == ["exit 9" if case == "pieces" else 240, 240]


@needs("datasets", 2, 10)
def test_a_rank_that_is_slow_to_read_its_workers_result_still_reads_its_own(jobs):
    def job(folder):
        def work(row):
            rank, pid = int(os.environ["RANK"]), int(os.environ["RANK_PID"])
            harness.gather(folder / "inside", 4, 60)
            if rank == 0:
                os.kill(pid, signal.SIGSTOP)
                (folder / "stopped").write_text(str(pid))
            else:
                harness.wait_until(lambda: len(list(folder.glob("numbers/cache-*.arrow"))) == 2)
            return {"y": rank}

        def wake():
            """Once rank 1 has replaced both files, or has had time to."""
            harness.wait_until(lambda: len(list(folder.glob("numbers/cache-*.arrow"))) == 2)
            harness.wait_until((folder / "done").exists, 60 if "HFPATCH_DISABLE" in os.environ else 2)
            os.kill(int((folder / "stopped").read_text()), signal.SIGCONT)

        def rank(number):
            if number == 2:
                return wake()
            os.environ["RANK_PID"] = str(os.getpid())
            rows = list(data.map(work, num_proc=2)["y"])
            (folder / "done").touch()
            return rows

        data = harness.numbers(folder, 2)
        return harness.ranks(3, rank)[:2]

    assert jobs.both(job, env={"HFPATCH_MAX_WORKERS": "2"}) == [[[1, 1], [1, 1]], [[0, 0], [1, 1]]]
