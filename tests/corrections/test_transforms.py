"""Right transforms stay as they are on stock, and a wrong cache of stock's is not served."""

import copy
import hashlib
import shutil

import pytest
from jobs import needs, release

from hfpatch._table import PATCHES

pytestmark = [pytest.mark.brief, needs("datasets")]


def right_calls(folder):
    import datasets
    from datasets import Dataset, concatenate_datasets, interleave_datasets

    Dataset.from_dict({"x": [3, 1, 2, 0], "y": list("abab")}).save_to_disk(str(folder / "rows"))
    rows, other = datasets.load_from_disk(str(folder / "rows")), Dataset.from_dict({"z": [1, 2, 3, 4]})
    arrow = rows.with_format("arrow")
    made = [
        rows.map(lambda batch: {"z": batch["x"]}, batched=True, batch_size=2),
        rows.filter(lambda row: row["x"] > 1),
        arrow.filter(lambda batch: [True] * len(batch), batched=True),
        rows.select([3, 2, 1, 0]).sort("x"),
        rows.select([3, 2, 1, 0]).class_encode_column("y"),
        concatenate_datasets([rows, rows]).map(lambda row: {"z": 1}),
        concatenate_datasets([rows, other], axis=1).map(lambda row: {"w": 1}),
        concatenate_datasets([other, rows]),
        interleave_datasets([rows, rows], [0.5, 0.5], seed=0),
    ]
    made[0].save_to_disk(str(folder / "copy"))
    files = {
        str(file.relative_to(folder)): hashlib.sha256(file.read_bytes()).hexdigest()
        for file in folder.rglob("*.arrow")
    }
    return [[each._fingerprint, each.with_format(None)[:]] for each in made], files


def test_right_calls_keep_their_bytes_and_fingerprints(jobs):
    only = {"HFPATCH_DISABLE": ",".join(set(PATCHES) - {"right-rows"})}
    results = []
    for options in ({"stock": True}, {"env": only}):  # In one folder, since some fingerprints hold its path.
        results.append(jobs.run(right_calls, folder=jobs.folder / "data", **options).value)
        shutil.rmtree(jobs.folder / "data")
    assert results[0] == results[1]


def wrong_calls(folder):
    """Each is followed by a `map`, which has a cache of its own."""
    import datasets

    if not (folder / "x").exists():
        for name in "xy":
            datasets.Dataset.from_dict({name: list(range(6))}).save_to_disk(str(folder / name))
    rows, other = (datasets.load_from_disk(str(folder / name)) for name in "xy")

    def mapped(dataset):
        return dataset.with_format("numpy").map(copy.copy).with_format(None)[:]["x"]

    mapped(datasets.concatenate_datasets([rows, other], axis=1))
    return {
        "filter": mapped(rows.filter(lambda row: row["x"] % 2, batch_size=2)),
        "sort": mapped(rows.select([5, 0] * 4).sort("x")),
        "axis": len(datasets.concatenate_datasets([rows, other]).with_format("numpy").map(copy.copy)),
    }


@pytest.mark.skipif(release() >= (5, 2), reason="stock gets these right")
def test_a_wrong_cache_is_not_served(jobs):
    right = {"filter": [1, 3, 5], "sort": [0] * 4 + [5] * 4, "axis": 12}
    assert jobs.run(wrong_calls, stock=True).value != right
    assert jobs.run(wrong_calls).value == right


def uncured_calls():
    import datasets

    rows = datasets.Dataset.from_dict({"x": [1, 2]})
    datasets.interleave_datasets([rows.select([]), rows], [0.9, 0.1], seed=0)
    return list(rows.to_iterable_dataset().map(lambda batch: {"y": batch["x"] * 2}, batched=True))


@pytest.mark.skipif(not (3, 3) <= release() < (5, 0, 1), reason="stock raises an error")
def test_what_upstream_refuses_goes_on_with_a_warning(jobs):
    ended = jobs.run(uncured_calls)
    assert ended.value == [{"x": 1, "y": 1}, {"x": 2, "y": 2}]
    assert "an empty dataset was interleaved" in ended.output
    assert "columns of different lengths" in ended.output


def test_a_filter_that_keeps_every_row_is_called_as_on_stock(jobs):
    def job():
        import datasets

        sizes, rows = [], datasets.Dataset.from_dict({"x": [1, 2]}).with_format("arrow")
        rows.filter(lambda batch: sizes.append(len(batch)) or [True] * len(batch), batched=True)
        return sizes

    stock, patched = jobs.both(job)
    assert patched == stock


@pytest.mark.skipif(release() >= (5, 2), reason="stock gets this right")
def test_the_cache_of_another_jobs_axis_gets_a_warning(jobs):
    def job(folder):
        import datasets

        axis = int((folder / "x").exists())
        for name in () if axis else "xy":
            datasets.Dataset.from_dict({name: [1, 2]}).save_to_disk(str(folder / name))
        parts = [datasets.load_from_disk(str(folder / name)) for name in "xy"]
        return len(datasets.concatenate_datasets(parts, axis=axis).map(lambda row: {"z": 1}))

    assert "was served" not in jobs.run(job).output
    second = jobs.run(job)  # Some old releases hash the input with the function, and so find no cache.
    assert second.output.count("a map of 2 rows was served 4") == (second.value == 4)
