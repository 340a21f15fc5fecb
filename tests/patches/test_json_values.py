"""The `Json` feature that newer-data supplies keeps its values through later steps."""

import pytest
from jobs import needs, release

pytestmark = [pytest.mark.brief, pytest.mark.skipif(not (2, 14) <= release() < (4, 7), reason="is stock's")]

VALUES = ["a", [1], {"k": None}, None]


def steps(values):
    import datasets

    described = {"t": {"feature": {"c": {"_type": "Json"}}, "_type": "List"}, "x": {"_type": "Json"}}
    columns = {"t": [[{"c": value}] for value in values], "x": values}
    data = datasets.Dataset.from_dict(columns, features=datasets.Features.from_dict(described))
    filtered = data.remove_columns("t").to_iterable_dataset(2).filter(lambda row: True)
    flat = data.map(lambda row: {"t": [{"c": str(each["c"]), "weight": 1} for each in row["t"]]})
    return [row["x"] for row in filtered], [row["t"][0]["c"] for row in flat]


def test_values_do_not_become_their_text_in_a_filtered_stream_or_a_column_of_another_type(jobs):
    assert jobs.start(steps, stock=True, values=VALUES).wait(check=False).code == 1
    assert jobs.run(steps, values=VALUES).value == [VALUES, list(map(str, VALUES))]


@needs("datasets", 2, 21)
def test_values_stay_through_batch(jobs):
    def job(values):
        import datasets

        features = datasets.Features.from_dict({"x": {"_type": "Json"}})
        data = datasets.Dataset.from_dict({"x": values}, features=features)
        batched = [data.with_format(kind).batch(3) for kind in (None, "pandas", "arrow")]
        return [[row["x"] for row in each.with_format(None)] for each in batched]

    assert jobs.run(job, values=VALUES).value == [[VALUES[:3], VALUES[3:]]] * 3


def test_text_that_is_not_decoded_stays_through_a_map_in_the_numpy_format(jobs):
    def job():
        import datasets

        features = datasets.Features.from_dict({"x": {"_type": "Json", "decode": False}})
        data = datasets.Dataset.from_dict({"x": ["[1]", '"a"']}, features=features).with_format("numpy")
        maps = [data.map(lambda rows: {"x": rows["x"]}, batched=batched) for batched in (False, True)]
        return [[row["x"] for row in each.with_format(None)] for each in maps]

    assert jobs.run(job).value == [["[1]", '"a"']] * 2
