"""What an old `datasets` does among newer dependencies and data. Each passes where the two fit."""

from __future__ import annotations

import json
from pathlib import Path

from hfpatch._commands.scenarios import harness, hub
from hfpatch._commands.scenarios.harness import Result, Scenario, expect

_GRID = [[1, 2], [3, 4]]


def joined_arrays(folder: Path) -> Result:
    import datasets

    features = datasets.Features({"a": datasets.Array2D((2, 2), "int32")})
    data = datasets.Dataset.from_dict({"a": [_GRID]}, features=features)
    return expect(datasets.concatenate_datasets([data, data])[1], {"a": _GRID})


def numpy_format(folder: Path) -> Result:
    return expect(harness.numbers(folder).with_format("numpy")[:2]["x"].tolist(), [0, 1])


def csv_and_json(folder: Path) -> Result:
    import datasets

    (folder / "a.csv").write_text("x\n1\n")
    datasets.load_dataset("csv", data_files=str(folder / "a.csv"))["train"].to_json(str(folder / "a.json"))
    return expect(json.loads((folder / "a.json").read_text()), {"x": 1})


def folder_of_splits(folder: Path) -> Result:
    import datasets

    (folder / "corpus").mkdir()
    for split in ("train", "test"):
        (folder / f"corpus/my-{split}.jsonl").write_text('{"x": 1}\n')
    return expect(sorted(datasets.load_dataset(str(folder / "corpus"))), ["test", "train"])


def format_beside_torchvision(folder: Path) -> Result:
    import torchvision  # noqa: F401

    return numpy_format(folder)


def hashed_function(folder: Path) -> Result:
    data = harness.numbers(folder)
    first, second = (data.map(lambda row: {"y": row["x"] + 1}, num_proc=2) for _ in range(2))
    return expect((first[1]["y"], first.cache_files), (2, second.cache_files))


def short_id(folder: Path) -> Result:
    with hub.serving() as datasets:
        return expect(list(datasets.load_dataset("numbers", split="train")), hub.ROWS)


def newer_features(folder: Path) -> Result:
    import datasets
    import pyarrow

    rows = [{"pairs": [{"k": 1}, {"k": 2}], "odd": {"a": [None]}}]
    pairs = {"feature": {"k": {"dtype": "int64", "_type": "Value"}}, "_type": "List"}
    about = json.dumps({"info": {"features": {"pairs": pairs, "odd": {"_type": "Json"}}}})
    odd = pyarrow.array([json.dumps(rows[0]["odd"])], getattr(pyarrow, "json_", pyarrow.string)())
    table = pyarrow.table({"pairs": [rows[0]["pairs"]], "odd": odd}, metadata={"huggingface": about})
    with pyarrow.ipc.new_stream(str(folder / "a.arrow"), table.schema) as writer:
        writer.write_table(table)
    return expect(list(datasets.Dataset.from_file(str(folder / "a.arrow"))), rows)


SCENARIOS = (
    Scenario("newer-pyarrow", "import, join and read Array2D", joined_arrays),
    Scenario("newer-numpy", "the numpy format", numpy_format),
    Scenario("newer-pandas", "load a CSV file, export JSON", csv_and_json),
    Scenario("newer-fsspec", "load a folder of splits", folder_of_splits),
    Scenario(
        "newer-torchvision",
        "a format beside torchvision",
        format_beside_torchvision,
        ("datasets", "torchvision"),
    ),
    Scenario("newer-python", "hash and send a function", hashed_function),
    Scenario("newer-hub", "an id with no namespace", short_id, since=(2, 5)),
    Scenario("newer-data", "List and Json features", newer_features),
)
