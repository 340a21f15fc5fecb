"""failed-calls, where a case of the ledger cannot show enough: memory, races and errors that must stay."""

import os
import resource

import pytest
from jobs import needs, release

from hfpatch._commands.scenarios import harness

pytestmark = [needs("datasets"), pytest.mark.slow]


@pytest.mark.skipif(not (2, 16) <= release() < (5, 0, 1), reason="stock hashes otherwise")
def test_a_table_of_many_chunks_keeps_its_fingerprint_in_little_memory(jobs):
    def job():
        import datasets
        import pyarrow

        whole = pyarrow.table({"x": [f"{n:4}" * 330 for n in range(400)], "y": [[n] for n in range(400)]})
        chunks = pyarrow.concat_tables([whole.slice(n, 1) for n in reversed(range(400))])
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        fingerprint = datasets.Dataset(chunks)._fingerprint
        return fingerprint, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024

    (fingerprint, megabytes), (ours, our_megabytes) = jobs.both(job)
    assert ours == fingerprint and megabytes > 300 and our_megabytes < 50


def lose_a_shard(folder, edits):
    import datasets

    def rows():
        harness.tally(folder / "builds")
        yield from ({"x": f"{(folder / 'source').read_text()}{n}" * 99} for n in range(3000))

    def rank(_):
        harness.gather(folder / "ready", 3, 30)
        try:
            return len(datasets.Dataset.from_generator(rows))
        except FileNotFoundError:
            return "lost"

    (folder / "source").write_text("a")
    datasets.config.MAX_SHARD_SIZE = 10_000
    files = [each["filename"] for each in datasets.Dataset.from_generator(rows).cache_files]
    inodes = [os.stat(file).st_ino for file in files[1:]]
    os.remove(files[0])
    (folder / "source").write_text("b" if edits else "a")
    found = harness.ranks(3, rank)
    assert len(files) > 1 and inodes == [os.stat(file).st_ino for file in files[1:]]
    assert not [name for name in os.listdir(os.path.dirname(files[1])) if "hfpatch" in name]
    return found, harness.tally(folder / "builds", 0)


@needs("datasets", 2, 14)
def test_a_lost_shard_is_built_once_for_all_ranks(jobs):
    assert jobs.both(lose_a_shard, edits=False) == [[["lost"] * 3, 1], [[3000] * 3, 2]]


@needs("datasets", 2, 14)
def test_rows_of_a_changed_source_are_not_mixed_into_a_build(jobs):
    ended = jobs.run(lose_a_shard, edits=True)
    assert ended.value[0] == ["lost"] * 3 and "has changed. Delete that folder" in ended.output


@needs("datasets", 2, 14)
def test_new_rows_are_not_put_beside_the_transforms_of_lost_ones(jobs):
    def job(folder):
        import datasets

        def rows():
            yield {"x": (folder / "source").read_text()}

        (folder / "source").write_text("old")
        data = datasets.Dataset.from_generator(rows)
        data.map(dict), os.remove(data.cache_files[0]["filename"])
        (folder / "source").write_text("new")
        try:
            return list(datasets.Dataset.from_generator(rows).map(dict))
        except FileNotFoundError:
            return "lost"

    assert jobs.both(job) == ["lost", "lost"]


def test_an_error_of_the_function_is_not_tried_again(jobs):
    def job(folder):
        import datasets

        def fail(row):
            harness.tally(folder / "calls")
            raise TypeError("cannot pickle my lunch")

        try:
            datasets.Dataset.from_dict({"x": [1]}).map(fail, num_proc=1)
        except TypeError as error:
            return str(error), harness.tally(folder / "calls", 0)

    assert jobs.both(job) == [["cannot pickle my lunch", 1]] * 2


@pytest.mark.long
@needs("datasets", 2, 4)
def test_a_row_group_over_2_gb_gives_its_rows(jobs):
    def job(folder):
        import datasets
        import pyarrow.parquet

        chunks = [pyarrow.array([[{"text": f"{n:02}" * 2**19}]] * 100) for n in range(21)]
        path = str(folder / "large.parquet")
        pyarrow.parquet.write_table(pyarrow.table({"x": pyarrow.chunked_array(chunks)}), path)
        del chunks
        small = pyarrow.array([[{"text": "99"}]] * 100)  # Stock has given these before it fails.
        pyarrow.parquet.write_table(pyarrow.table({"x": small}), first := str(folder / "first.parquet"))
        try:
            data = datasets.load_dataset(
                "parquet", data_files=[first, path], split="train", cache_dir=str(folder)
            )
        except Exception as error:
            return type(error).__name__
        return len(data), [int(data[row]["x"][0]["text"][:2]) for row in range(0, len(data), 100)]

    assert isinstance(jobs.run(job, stock=True).value, str)
    assert jobs.run(job).value == [2200, [99, *range(21)]]
