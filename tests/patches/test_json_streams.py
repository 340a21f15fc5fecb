"""newer-data: a `Json` value comes out of a stream as it went in, whatever steps lie between."""

import itertools
import json

import pytest
from jobs import release

pytestmark = [
    pytest.mark.skipif(not (2, 14) <= release() < (4, 7), reason="is not patched"),
    pytest.mark.slow,
]


def altering_pipelines(depth):
    """Each sequence of `depth` steps, read in each way, that does not give the values back."""
    import datasets

    values = ["12", {"a": 1}, {"b": "[1]"}, None, ["x", 2], '"q"', "", 0.3, True, "null", "plain"]
    one = {"_type": "Json"}
    turn = {"feature": {"c": one}, "_type": "List"}
    features = datasets.Features.from_dict({"x": one, "t": turn, "n": {"dtype": "int64", "_type": "Value"}})
    texts = [None if value is None else json.dumps(value) for value in values]
    columns = {"x": texts, "t": [[{"c": None}, {"c": text}] for text in texts], "n": range(len(values))}
    source = datasets.Dataset.from_dict(columns, features=features)

    def check(row):
        value = values[row["n"]]
        assert json.dumps([row["x"], row["t"]]) == json.dumps([value, [{"c": None}, {"c": value}]]), row
        return row

    def check_all(batch):
        return [check(dict(zip(batch, each))) for each in zip(*batch.values())]

    def through(kind):
        return lambda s: s.with_format(kind).map(lambda rows: rows, features=features).with_format(None)

    def joined(join, first, second):
        return lambda s: join([first(s), second(source.to_iterable_dataset())])

    def typed(stream):
        return stream.map(check, features=features)

    def same(stream):
        return stream

    steps = {
        "filter": lambda s: s.filter(lambda row: bool(check(row))),
        "batched filter": lambda s: s.filter(lambda rows: list(map(bool, check_all(rows))), batched=True),
        "map": typed,
        "map, cast": lambda s: s.map(check).cast(features),
        "rename": lambda s: s.rename_column("x", "y").rename_columns({"y": "x"}),
        "remove": lambda s: s.map(lambda _: {"m": 1}, features=wider).remove_columns("m"),
        "select": lambda s: s.select_columns(["x", "t", "n"]),
        "shuffle": lambda s: s.shuffle(seed=1, buffer_size=3),
        "arrow": through("arrow"),
        "before a source": joined(datasets.concatenate_datasets, same, same),
        "before a map": joined(datasets.concatenate_datasets, same, typed),
        "interleave": joined(datasets.interleave_datasets, same, same),
    }
    wider = datasets.Features({**features, "m": datasets.Value("int64")})

    def decoded(table):
        return [check(features.decode_example(row)) for row in table.to_pylist()]

    readers = {
        "rows": lambda s: list(map(check, s)),
        "batches": lambda s: [row for batch in s.iter(4) for row in check_all(batch)],
        "a map": lambda s: list(s.map(check)),
        "tables": lambda s: [row for table in s.with_format("arrow") for row in decoded(table)],
    }
    failed = []
    for names in itertools.product(steps, repeat=depth):
        for way, read in readers.items():
            try:
                stream = source.to_iterable_dataset(2)
                for name in names:
                    stream = steps[name](stream)
                assert {row["n"] for row in read(stream)} == set(range(len(values))) or "interleave" in names
            except Exception as error:
                failed.append(f"{names} {way}: {error!r:.200}")
    return failed


@pytest.mark.parametrize(
    "depth", [pytest.param(1, marks=pytest.mark.brief), 2, pytest.param(3, marks=pytest.mark.long)]
)
def test_no_sequence_of_steps_alters_a_value(jobs, depth):
    assert jobs.start(altering_pipelines, depth=depth).wait(900).value == []


def test_a_stream_resumes_where_it_was(jobs):
    def job():
        import datasets

        features = datasets.Features.from_dict({"x": {"_type": "Json"}})
        source = datasets.Dataset.from_dict({"x": [json.dumps(str(n)) for n in range(9)]}, features=features)

        def make():
            stream = source.to_iterable_dataset(2).filter(lambda row: row["x"] != "2")
            return stream.rename_column("x", "y").shuffle(seed=1, buffer_size=3)

        first, second = make(), make()
        rows = iter(first)
        before = list(itertools.islice(rows, 3))
        second.load_state_dict(first.state_dict())
        return [row["y"] for row in before + list(second)], [row["y"] for row in make()]

    if release() < (2, 20):
        pytest.skip("has no state")
    resumed, whole = jobs.run(job, env={"HFPATCH_ENABLE": "stream-shuffle"}).value
    assert resumed == whole and sorted(whole) == list("01345678")
