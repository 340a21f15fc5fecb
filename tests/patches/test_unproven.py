"""A map that is not proven pure hits, misses and is computed exactly as on stock, unless it is trusted."""

import os
import random
import re
import secrets
import shutil
import signal
import sys
import tempfile
import time
import uuid

import pytest
from jobs import needs, release

from hfpatch._commands.scenarios import fingerprints, harness

pytestmark = pytest.mark.slow


@pytest.mark.brief
@pytest.mark.parametrize("num_proc", [None, 2])
def test_overlapping_ranks_keep_the_rows_of_their_own_files_clocks_and_draws(jobs, num_proc):
    def job(folder, num_proc):
        import numpy

        def written():
            with open(name := f"made-{os.getpid()}", "w"):
                return name

        sources = {
            "relative": lambda: open("lang.txt").read(),  # noqa: SIM115
            "home": lambda: open(os.path.expanduser("~/lang.txt")).read(),  # noqa: SIM115
            "temporary": lambda: open(f"{tempfile.gettempdir()}/lang.txt").read(),  # noqa: SIM115
            "written": written,
            "numpy": lambda: numpy.random.default_rng().random(),
            "random": lambda: random.Random().random(),
            "uuid": lambda: uuid.uuid4(),
            "secrets": lambda: secrets.token_hex(),
            "clock": lambda: time.time_ns(),
            "pid": lambda: os.getpid(),
        }

        def rank(number):
            os.makedirs(node := folder / f"node{number}")
            os.chdir(node)
            os.environ["HOME"] = tempfile.tempdir = str(node)
            (node / "lang.txt").write_text(["de", "fr"][number])
            seen = {}
            for name, source in sources.items():

                def in_turn(_, name=name):
                    """All have missed the cache, and the second rank finishes after the first has."""
                    harness.gather(folder / f"{name}-began", 2 * (num_proc or 1), 10)
                    harness.wait_until(lambda: number == 0 or (folder / f"{name}-done").exists(), 10)

                work = harness.watched(name, in_turn, lambda _, source=source: {"y": [str(source())]})
                seen[name] = data.map(work, batched=True, num_proc=num_proc, remove_columns="x")[0]["y"]
                (folder / f"{name}-done").touch()
            return {**seen, "written": [number, os.path.exists(seen["written"])]}

        data = harness.numbers(folder, 2)
        first, second = harness.ranks(2, rank)
        return [name for name in sources if first[name] == second[name]], [
            [each[name] for name in list(sources)[:4]] for each in (first, second)
        ]

    right = [[], [["de", "de", "de", [0, True]], ["fr", "fr", "fr", [1, True]]]]
    assert jobs.both(job, num_proc=num_proc, env={"HFPATCH_MAX_WORKERS": "2"}) == [right, right]


@needs("torch")
def test_ranks_keep_their_own_default_device(jobs):
    def job(folder):
        import torch

        def rank(number):
            def in_turn(_):
                harness.gather(folder / "began", 2, 10)
                harness.wait_until(lambda: number == 0 or (folder / "done").exists(), 10)

            torch.set_default_device(["cpu", "meta"][number])
            work = harness.watched("device", in_turn, lambda _: {"y": str(torch.zeros(1).device)})
            return data.map(work)[0]["y"], (folder / "done").touch()

        data = harness.numbers(folder, 1)
        return [device for device, _ in harness.ranks(2, rank)]

    assert jobs.both(job) == [["cpu", "meta"]] * 2


def two_runs(jobs, job, **options):
    """On stock and with hfpatch, each run with a hash seed of its own."""
    return [
        [
            jobs.run(
                job,
                run=run,
                stock=side == "stock",
                folder=jobs.folder / side,
                env={"PYTHONHASHSEED": "random"},
                **options,
            ).value
            for run in (1, 2)
        ]
        for side in ("stock", "patch")
    ]


@needs("transformers")
def test_a_tokenizer_that_was_tried_once_follows_an_edited_helper(jobs):
    def job(folder, run):
        import datasets

        if run == 1:
            harness.numbers(folder, 2)
        (folder / "helper.py").write_text(f"def length(): return {4 * run}")
        sys.path.insert(0, str(folder))
        sys.dont_write_bytecode = True
        from helper import length

        tokenizer = fingerprints.tokenizer()

        def encode(_):
            return tokenizer("a " * 20, truncation=True, max_length=length())

        encode(None)
        return len(datasets.load_from_disk(str(folder / "numbers")).map(encode)[0]["input_ids"])

    stock, patched = two_runs(jobs, job)
    assert patched == stock and (stock == [4, 8] or release() >= (4, 7))


def test_a_rerun_with_a_set_sees_a_new_file_and_fills_its_vocabulary(jobs):
    def job(folder, run):
        import datasets
        import numpy

        class Encoder:
            def __init__(self):
                self.vocab, self.stop = {}, frozenset("abcdefghijklmnop")

            def __call__(self, row):
                vocab = self.vocab
                return {"y": row["x"] in self.stop or vocab.setdefault(row["x"], len(vocab)) > 0}

        def reads(row):
            return {
                "y": 0 if str(row["x"]) in {"a", "b", "c", "d", "e", "f", "g", "h"} else int(numpy.load(path))
            }

        if run == 1:
            harness.numbers(folder, 9)
        data, encoder, path = (
            datasets.load_from_disk(str(folder / "numbers")),
            Encoder(),
            str(folder / "n.npy"),
        )
        numpy.save(path, run)
        data.map(encoder)
        return data.map(reads)[0]["y"], len(encoder.vocab)

    assert two_runs(jobs, job) == [[[1, 9], [2, 9]]] * 2


@needs("pillow")
def test_steps_after_a_filter_with_a_set_see_replaced_images_and_an_edited_helper(jobs):
    def job(folder, run):
        import datasets
        from PIL import Image

        folder.mkdir(exist_ok=True)
        Image.new("L", (run, run)).save(folder / "a.png")
        (folder / "helper.py").write_text(f"def value(row): return {{'y': {run}}}")
        sys.path.insert(0, str(folder))
        sys.dont_write_bytecode = True
        from helper import value

        if run == 1:
            rows = datasets.Dataset.from_dict({"x": ["a"], "image": [str(folder / "a.png")]})
            rows.save_to_disk(str(folder / "rows"))
        data = datasets.load_from_disk(str(folder / "rows"))
        kept = data.filter(lambda row: row["x"] in {"a", "b", "c", "d", "e", "f", "g", "h"})
        width = kept.cast_column("image", datasets.Image()).map(lambda row: {"y": row["image"].width})[0]["y"]
        kept.flatten_indices().save_to_disk(str(folder / "saved"))
        return width, datasets.load_from_disk(str(folder / "saved")).map(value)[0]["y"]

    assert two_runs(jobs, job) == [[[1, 1], [2, 2]]] * 2


@pytest.mark.parametrize("num_proc", [None, 2])
def test_a_holder_that_is_stopped_is_not_waited_for(jobs, num_proc):
    def job(folder, num_proc):
        def rank(number):
            def stop(_):
                if number == 0 and harness.tally(folder / "stopping") == 1:
                    os.kill(pid, signal.SIGSTOP)
                harness.wait_until(lambda: number == 1 or (folder / "done").exists())

            if number == 1:
                harness.wait_until((folder / "stopping").exists)
                signal.alarm(30)
            else:
                (folder / "pid").write_text(str(pid := os.getpid()))
            try:
                return sum(data.map(harness.watched("stops", stop), batched=True, num_proc=num_proc)["x"])
            finally:
                (folder / "done").touch()
                os.kill(int((folder / "pid").read_text()), signal.SIGCONT)

        data = harness.numbers(folder)
        return harness.ranks(2, rank)

    assert jobs.both(job, num_proc=num_proc) == [[28680, 28680]] * 2


@pytest.mark.parametrize("num_proc", [None, 2])
def test_trust_shares_what_is_not_proven_unless_what_could_be_read_differs(jobs, num_proc):
    def job(folder, num_proc):
        import types

        sys.modules["helpers"] = helpers = types.ModuleType("helpers")
        exec(
            "import os\ndef work(batch): return {'y': [PART + 0 * os.getpid()] * len(batch['x'])}",
            vars(helpers),
        )

        def rank(number, differs):
            def count(batch):
                harness.gather(folder / f"began-{differs}", 2 * (num_proc or 1), 2)
                harness.tally(folder / f"rows-{differs}", len(batch["x"]))
                harness.wait_until(lambda: not helpers.PART or (folder / "done").exists())

            helpers.PART = number * differs
            mapped = data.map(harness.watched(differs, count, helpers.work), batched=True, num_proc=num_proc)
            (folder / "done").touch() if differs else None
            return mapped[0]["y"]

        data = harness.numbers(folder).with_format(None, ["x"])
        rows = [harness.ranks(2, lambda number, differs=differs: rank(number, differs)) for differs in (0, 1)]
        return rows, [harness.tally(folder / f"rows-{differs}", 0) for differs in (0, 1)]

    for share, counts in (("on", [480, 480]), ("trust", [240, 480])):
        env = {"HFPATCH_SHARE": share, "HFPATCH_MAX_WORKERS": "2"}
        assert jobs.run(job, num_proc=num_proc, env=env).value == [[[0, 0], [0, 1]], counts]
        assert not list(jobs.folder.glob("numbers/.*"))  # Nothing is filed for a later run.
        for path in jobs.folder.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()


@needs("datasets", 2, 10)
def test_map_resume_says_once_why_it_does_nothing(jobs):
    def job(folder):
        def stamp(row, turn):
            return {"y": os.getpid()}

        data = harness.numbers(folder)
        for turn in range(3):
            (
                data.map(stamp, fn_kwargs={"turn": turn}),
                data.map(lambda row, turn: row, fn_kwargs={"turn": turn}),
            )

    env = {"HFPATCH_ENABLE": "map-resume"}
    [said] = re.findall("hfpatch: (.*)", jobs.run(job, env=env, folder=jobs.folder / "a").output)
    assert re.fullmatch(
        r"map-resume does nothing for the map of \S+stamp: .*os.getpid.*HFPATCH_SHARE=trust\.", said
    )
    assert (
        "hfpatch:"
        not in jobs.run(job, env={**env, "HFPATCH_SHARE": "trust"}, folder=jobs.folder / "b").output
    )
