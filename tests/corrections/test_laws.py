"""A correction mends data and nothing else, acts on bytes and not on times, and says what it changes."""

import gzip
import json
import os
import random
import shutil
import tarfile

import pytest
from jobs import needs, release

from hfpatch._commands.scenarios import hub, security

pytestmark = [needs("datasets"), pytest.mark.slow]


def warnings_in(output):
    return [line for line in output.splitlines() if " changes the " in line]


def split_scores(folder):
    import datasets

    if not (file := folder / "scores.json").exists():
        file.write_text(json.dumps([{"text": "private", "score": [0.3, 0.7][n % 2]} for n in range(20)]))
    rows = datasets.load_dataset("json", data_files=str(file), split="train", cache_dir=str(folder / "cache"))
    return len(rows.filter(lambda row: row["score"] > 0.3))


@pytest.mark.brief
@pytest.mark.skipif(not (2, 20) <= release() < (4, 7), reason="reads these floats right")
def test_every_job_whose_rows_have_moved_gets_one_warning_that_says_how(jobs):
    assert jobs.run(split_scores, stock=True).value == 20
    for ended in (jobs.run(split_scores), jobs.run(split_scores)):
        [warning] = warnings_in(ended.output)
        assert ended.value == 10 and "private" not in warning
        parts = (
            "load of the column 'score'",
            "scores.json",
            "job.py:",
            "has 0.3,",
            "0.30000000000000004",
            "once more",
        )
        assert all(part in warning for part in parts), warning


def load_numbers(folder):
    import datasets

    def load(splits, **options):
        files = {}
        for split, values in splits.items():
            for value in values:
                (file := folder / f"{len(list(folder.iterdir()))}.json").write_text(
                    json.dumps([{"s": value}])
                )
                files.setdefault(split, []).append(str(file))
        try:
            return [
                rows[:]["s"] for rows in datasets.load_dataset("json", data_files=files, **options).values()
            ]
        except Exception as error:
            return type(error).__name__

    whole = datasets.Features(s=datasets.Value("int64"))
    near = 3.0000000000000004
    return [
        load({"train": [1, near]}),
        load({"train": [1], "test": [1e-12]}),
        load({"train": [near]}, features=whole),
    ]


@pytest.mark.brief
@needs("datasets", 2, 20)
def test_an_exact_number_fails_no_load(jobs):
    stock, patched = jobs.both(load_numbers)
    assert stock[2] == [[3]] and (stock[0] == [[1, 3]] or release() >= (4, 7))
    if release() < (4, 7) and stock[1] == "DatasetGenerationError":  # mixed-json then gives the rows.
        stock[1] = [[1.0], [1e-12]]
    assert patched == stock


def stage_and_load(folder, steps, size):
    """Each step copies the folder anew, with `x` in its last row and a time of its own."""
    import datasets

    found = []
    for x, when in steps:
        shutil.rmtree(staged := folder / "staged", ignore_errors=True), staged.mkdir()
        configs = [{"config_name": "default", "data_files": "rows.jsonl"}]
        (staged / "README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\n")
        rows = [*[{"x": 0, "text": "a" * 2**10}] * (size // 2**10), {"x": x, "text": ""}]
        (staged / "rows.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        os.utime(staged / "rows.jsonl", (when, when))
        rows = datasets.load_dataset(str(staged), split="train", cache_dir=str(folder / "cache"))
        found.append([rows[-1]["x"], rows._fingerprint])
    return found


@needs("datasets", 2, 14)
@pytest.mark.parametrize(
    ("size", "begins_on_stock", "other"),
    [pytest.param(1, True, 2, marks=pytest.mark.brief), (1, False, 2), (2**23, False, 2), (2**23, True, 22)],
)
def test_a_staged_copy_keeps_its_build_and_other_bytes_get_their_own(jobs, size, begins_on_stock, other):
    def run(*steps, stock=False):
        return jobs.run(stage_and_load, steps=steps, size=size, stock=stock)

    [first] = run((1, 1e9), stock=begins_on_stock).value
    shutil.copytree(jobs.folder / "cache", jobs.folder / "as built")
    ended = run((1, 4e9), (1, 1.5e9))
    assert ended.value == [first, first] and not warnings_in(ended.output)

    shutil.rmtree(jobs.folder / "cache"), (jobs.folder / "as built").rename(jobs.folder / "cache")
    assert run((other, 1e9), stock=True).value[0][0] == 1
    ended = run((other, 1e9), (other, 4e9), (1, 1e9))
    assert [x for x, _ in ended.value] == [other, other, 1] and len(warnings_in(ended.output)) == 1
    assert ended.value[0] == ended.value[1] and ended.value[2] == first


def replace_archive(folder, steps, name, size):
    import datasets

    found = []
    for x, when in steps:
        text = json.dumps(
            {"x": x, "text": random.Random(0).getrandbits(size * 8).to_bytes(size, "big").hex()}
        )
        data = security.tar_of([("rows.jsonl", tarfile.REGTYPE, text)])
        (file := folder / name).write_bytes(
            data if name == "rows.tar" else gzip.compress(text.encode(), 1, mtime=0)
        )
        os.utime(file, (when, when))
        rows = datasets.load_dataset(
            "json", data_files=str(file), split="train", cache_dir=str(folder / "cache")
        )
        found.append([rows[0]["x"], rows._fingerprint])
    return found


@pytest.mark.skipif(not (2, 4) <= release() < (2, 19), reason="its loaders do not extract these")
@pytest.mark.parametrize(
    ("name", "size"), [pytest.param("rows.jsonl.gz", 1, marks=pytest.mark.brief), ("rows.tar", 2**22)]
)
def test_an_archive_is_extracted_again_for_its_bytes_whatever_its_time(jobs, name, size):
    def run(*steps, stock=False):
        return jobs.run(replace_archive, steps=steps, name=name, size=size, stock=stock)

    stock = run((1, 1.5e9), (1, 1.6e9), (2, 4e9), stock=True).value
    assert [x for x, _ in stock] == [1, 1, 1]
    ended = run((1, 1.6e9))
    assert ended.value == stock[1:2] and not warnings_in(ended.output)
    assert [x for x, _ in run((2, 4e9), (3, 1e9), (4, 1e9), (1, 1e9)).value] == [2, 3, 4, 1]


def load_revisions(folder):
    def push(x, reference, words=""):
        configs = [{"config_name": "default", "data_files": [{"split": "train", "path": "data/train-*"}]}]
        card = f"---\nconfigs: {json.dumps(configs)}\n---\n{words}".encode()
        repository.push({"README.md": card, "data/train-0.jsonl": b'{"x": %d}\n' % x}, reference)

    def load(**options):
        rows = datasets.load_dataset(hub.ID, split="train", **options)
        return rows[0]["x"], rows._fingerprint

    repository = hub.Repository()
    push(1, "main"), push(0, "v1")
    with hub.serving(repository=repository) as datasets:
        found = [load(), load(revision="v1")]
        push(1, "main", "Only the card has changed.")
        found.append(load())
        push(2, "main")
        return [*found, load()]


@pytest.mark.brief
@needs("datasets", 2, 14)
def test_each_revision_of_a_cards_config_has_its_own_rows(jobs):
    stock, patched = jobs.both(load_revisions)
    assert [x for x, _ in patched] == [1, 0, 1, 2]
    if release() < (2, 16):
        assert [x for x, _ in stock] == [1] * 4 and patched[0] == patched[2] == stock[0]


def cast_digits():
    import datasets
    import pyarrow

    def cast(values):
        rows = datasets.Dataset(pyarrow.table({"y": pyarrow.array(values, "large_string")}))
        return rows.cast(datasets.Features(y=datasets.ClassLabel(names=["1", "2", "3"])), batch_size=1)[:][
            "y"
        ]

    resample = datasets.Dataset.from_dict({"y": ["ant", "bee", "cat"]}).select([2, 2, 0])
    return cast(["0", "1", "2"]), resample.class_encode_column("y")[:]["y"], cast(["1", "2", "3"])


@pytest.mark.brief
@pytest.mark.skipif(not (2, 3) <= release() < (5, 2), reason="has no such cast, or reads names by itself")
def test_labels_keep_stocks_numbers_with_a_warning(jobs):
    stock, ended = jobs.run(cast_digits, stock=True).value, jobs.run(cast_digits)
    assert ended.value == stock and stock[0] == [0, 1, 2] and stock[2] == [1, 2, 3]
    assert ended.output.count("reads the large string '1'") == 1


def export_small_integers(folder):
    import datasets

    rows = datasets.Dataset.from_dict({"small": [5, None], "large": [2**60 + 1, None]})
    rows.to_csv(str(folder / "out"))
    return (folder / "out").read_text().splitlines()[1]


@pytest.mark.skipif(release() >= (5, 0, 1), reason="writes integers by itself")
def test_only_the_integers_that_would_lose_digits_are_written_otherwise(jobs):
    assert jobs.both(export_small_integers) == [f"5.0,{float(2**60)}", f"5.0,{2**60 + 1}"]


def resume_at_an_epochs_end():
    import datasets
    from torchdata.stateful_dataloader import StatefulDataLoader

    def make():
        rows = datasets.Dataset.from_dict({"x": range(10)}).to_iterable_dataset(2)
        return rows, StatefulDataLoader(rows, num_workers=0)

    list(loader := make()[1])
    rows, resumed = make()
    resumed.load_state_dict(loader.state_dict())
    return [rows.set_epoch(epoch) or len(list(resumed)) for epoch in (1, 2, 3)]


@needs("torchdata")
@needs("datasets", 2, 20)
def test_a_loader_that_was_saved_at_an_epochs_end_has_all_rows_in_the_next(jobs):
    assert jobs.both(resume_at_an_epochs_end) == [[0] * 3 if release() < (3, 4) else [10] * 3, [10] * 3]


def count_then_read():
    """Also the calls that a `StatefulDataLoader` makes at an epoch's end."""
    import datasets

    def resumed(count):
        first, second = (datasets.Dataset.from_dict({"x": range(8)}).to_iterable_dataset(2) for _ in "ab")
        list(zip(range(count), first))
        second.load_state_dict(first.state_dict())
        return second

    middle, end, peeked = resumed(6), resumed(9), resumed(5)
    next(iter(peeked)), peeked.set_epoch(2)
    end.set_epoch(1), iter(end)
    return len(list(middle)), len(list(middle)), len(list(end)), len(list(peeked))


@pytest.mark.brief
@needs("datasets", 2, 20)
def test_a_pass_that_only_counts_does_not_use_up_a_loaded_state(jobs):
    stock, patched = jobs.both(count_then_read)
    assert stock[:3] == [2, 2, 0 if release() < (3, 4) else 8] and patched == [2, 2, 8, stock[3]]


def load_card(folder, files, more=""):
    import datasets

    (data := folder / "data").mkdir(exist_ok=True)
    configs = [{"config_name": name, "data_files": f"{name}*"} for name in "ab"]
    (data / "README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n{more}---\n")
    for name, text in files.items():
        (data / name).write_text(text)
    return len(datasets.load_dataset(str(data), "b", split="train", cache_dir=str(folder / "cache")))


@needs("datasets", 2, 14)
@needs("pillow")
def test_an_image_that_is_added_to_a_build_of_stocks_is_seen(jobs):
    assert (
        jobs.run(load_card, files=dict.fromkeys(("a.png", "b1.png", "b2.png"), "pixels"), stock=True).value
        == 2
    )
    assert jobs.run(load_card, files={}).value == 2
    assert jobs.run(load_card, files={"b3.png": "pixels"}).value == 3


@needs("datasets", 2, 14)
def test_a_rebuild_passes_over_the_cards_counts_and_never_fails_a_load_that_stock_serves(jobs):
    counts = [{"config_name": "b", "splits": [{"name": "train", "num_bytes": 8, "num_examples": 1}]}]
    more, row = f"dataset_info: {json.dumps(counts)}\n", '{"x": 1}\n'
    assert jobs.run(load_card, files={"a.jsonl": row, "b.jsonl": row}, more=more, stock=True).value == 1
    assert jobs.run(load_card, files={"b.jsonl": row * 2}, more=more).value == 2
    ended = jobs.run(load_card, files={"b.jsonl": "{torn"}, more=more)
    assert ended.value == 1 and "a new build fails" in ended.output and not warnings_in(ended.output)


def load_compressed_scores(folder):
    import datasets

    if not (file := folder / "scores.json.gz").exists():
        file.write_bytes(gzip.compress(b'{"rows": [{"s": 0.5}, {"s": 1e-12}]}'))
    options = {"field": "rows", "split": "train", "cache_dir": str(folder / "cache")}
    return datasets.load_dataset("json", data_files=str(file), **options)[1]["s"]


@needs("datasets", 2, 20)
def test_a_fault_that_shows_only_in_the_build_is_said_to_later_jobs_too(jobs):
    for ended in (jobs.run(load_compressed_scores), jobs.run(load_compressed_scores)):
        assert ended.value == 1e-12 and len(warnings_in(ended.output)) == 1


def load_written(folder, files, when=0, **options):
    """The folder's name ends as a split's files do, and a `.gz` has `when` in its header."""
    import datasets

    (data := folder / "qa-train").mkdir(exist_ok=True)
    splits = [{"split": name, "path": f"{name}*"} for name in ("train", "test")]
    (data / "README.md").write_text(
        f"---\nconfigs: {json.dumps([{'config_name': 'default', 'data_files': splits}])}\n---\n"
    )
    for name, text in files.items():
        (data / name).write_bytes(
            gzip.compress(text.encode(), mtime=when) if ".gz" in name else text.encode()
        )
    rows = datasets.load_dataset(str(data), cache_dir=str(folder / "cache"), **options)["train"]
    return list(rows["x"]), rows._fingerprint


@needs("datasets", 2, 14)
def test_a_sharded_build_of_compressed_files_stays_warm_while_its_rows_are_the_same(jobs):
    files = {f"{name}{n}.jsonl.gz": f'{{"x": {n}}}\n' for name in ("train", "test") for n in (1, 2)}
    stock = jobs.run(load_written, files=files, num_proc=2, stock=True).value
    for when in (0, 1):
        ended = jobs.run(load_written, files=files, when=when)
        assert ended.value == stock and "hfpatch:" not in ended.output

    files["train1.jsonl.gz"] = '{"x": 7}\n'
    ended = jobs.run(load_written, files=files, download_mode="force_redownload")
    assert ended.value == [[7, 2], stock[1]] and not warnings_in(ended.output)


@needs("datasets", 2, 20)
def test_a_build_that_was_corrected_for_its_floats_follows_its_files(jobs):
    for first in (1, 2):
        files = dict.fromkeys(
            ("train.json", "test.json"), json.dumps([{"x": x} for x in (first, 0.3, 1e-12)])
        )
        assert jobs.run(load_written, files=files).value[0] == [first, 0.3, 1e-12]


@needs("datasets", 2, 14)
def test_a_forced_build_starts_from_the_features_of_stocks_build(jobs):
    jobs.run(load_written, files={"train.csv": "x\n1.5\n", "test.csv": "x\n2.5\n"}, stock=True)
    forced = jobs.run(load_written, files={"train.csv": "x\n1\n"}, download_mode="force_redownload").value
    assert repr(forced[0]) == "[1.0]" and jobs.run(load_written, files={}).value == forced


@needs("datasets", 2, 14)
def test_a_change_that_a_cast_to_the_old_type_would_hide_is_seen(jobs):
    for value in (True, 1234):
        files = dict.fromkeys(("train.jsonl", "test.jsonl"), json.dumps({"x": value}))
        assert jobs.run(load_written, files=files).value[0] == [value]
