"""The `Json` feature that newer-data supplies keeps its values through later steps."""

import pytest
from jobs import release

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
