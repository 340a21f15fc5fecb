"""Data for other releases to read: ``write FOLDER`` with one release, then ``read FOLDER`` with another.

`read` prints one JSON object: for each case and way of reading it, what it failed with, or null.
"""

import json
import sys
import tempfile
import traceback
from pathlib import Path

import hfpatch  # noqa: F401

# isort: split
import datasets
from datasets import ClassLabel, Value

INT, LABEL = Value("int32"), ClassLabel(names=["no", "yes"])
ODD = [{"a": 1}, [1, "b", None], "text", {"b": {"c": [0.5]}}]


def cases():
    """Each is a feature and its rows."""
    yield "label", LABEL, [0, 1, 1, 0]
    yield "grid", datasets.Array2D((1, 2), "int32"), [[[1, 2]], [[3, 4]]] * 2
    List, Large, Json = (getattr(datasets, name, None) for name in ("List", "LargeList", "Json"))
    pairs = [[{"k": 1, "l": 0}, {"k": 2, "l": 1}], [{"k": 3, "l": 1}, {"k": 4, "l": 1}]] * 2
    if Large and datasets.__version__ >= "3":
        yield "large", Large(INT), [[1], [], None, [2, 3]]
        yield "large_labels", Large(LABEL), [[1], [], [0], [0, 1]]
        yield "large_dicts", Large({"k": INT, "l": LABEL}), pairs
    if List:
        yield "list", List(INT), [[1], [], None, [2, 3]]
        yield "fixed", List(LABEL, length=2), [[0, 1], [1, 1]] * 2
        yield "dicts", List({"k": INT, "l": LABEL}), pairs
        yield "fixed_dicts", List({"k": INT, "l": LABEL}, length=2), pairs
        yield "nested", {"a": List(Large(List(INT)))}, [{"a": [[[1], []], []]}, {"a": []}] * 2
        yield "dicts_in_large", Large({"d": List({"k": INT})}), [[{"d": [{"k": 1}]}], []] * 2
    if Json:
        yield "json", Json(), ODD
        yield "json_list", List(Json()), [ODD, [], ODD[:1], ODD[1:]]
        turns = [{"role": "user", "calls": None}, {"role": "tool", "calls": {"name": "f"}}]
        yield "json_after_none", List({"role": Value("string"), "calls": Json()}), [turns, turns[::-1]] * 2
        yield "json_nulls", Json(), [None, 1.5, {"a": None}, 'quoted "text"']
        yield "json_like_text", Json(), ['"12"', '"[1]"', '"null"', "plain"]
        yield "json_inside", Large({"j": Json(), "k": INT}), [[{"j": value, "k": 1}] for value in ODD]


def column(dataset):
    return [row["v"] for row in dataset]


def write(folder):
    for name, feature, rows in cases():
        features = datasets.Features({"v": feature, "n": INT})
        data = datasets.Dataset.from_dict({"v": rows, "n": [0, 1, 2, 3]}, features=features)
        case = folder / name
        data.save_to_disk(str(case / "saved"))
        datasets.DatasetDict(train=data).save_to_disk(str(case / "splits"))
        (case / "card").mkdir(exist_ok=True)
        data.to_parquet(str(case / "card/train.parquet"))
        built = datasets.load_dataset("parquet", data_files=str(case / "card/train.parquet"), split="train")
        built.save_to_disk(str(case / "built"))
        if hasattr(features, "_to_yaml_list"):
            header = json.dumps({"dataset_info": built.info._to_yaml_dict()})
            (case / "card/README.md").write_text(f"---\n{header}\n---\n")
        (case / "rows.json").write_text(json.dumps(column(datasets.load_from_disk(str(case / "saved")))))
    return {}


def ways(case, scratch):
    def saved():
        return datasets.load_from_disk(str(case / "saved"))

    def mapped(function, **options):
        return saved().map(function, cache_file_name=tempfile.mktemp(".arrow", dir=scratch), **options)

    def again(data):
        data.save_to_disk(str(scratch / "again"))
        return datasets.load_from_disk(str(scratch / "again"))

    def cast():
        features = datasets.Features({**saved().features, "n": Value("int64")})
        return saved().cast(features, cache_file_name=str(scratch / "cast.arrow"))

    def json_file():
        saved().to_json(str(scratch / "out.jsonl"), batch_size=3, num_proc=2)
        return map(json.loads, (scratch / "out.jsonl").read_text().splitlines())

    def exports():
        return {
            "to_json": json_file,
            "to_dict": lambda: [{"v": value} for value in saved().to_dict()["v"]],
            "to_pandas": lambda: saved().to_pandas().to_dict("records"),
            "batches": lambda: [
                {"v": v} for b in saved().to_pandas(batch_size=3, batched=True) for v in b["v"]
            ],
            **({"to_list": lambda: saved().to_list()} if hasattr(datasets.Dataset, "to_list") else {}),
        }

    parquet, [arrow] = str(case / "card/train.parquet"), (case / "saved").glob("data*.arrow")
    return {
        "saved": saved,
        "splits": lambda: datasets.load_from_disk(str(case / "splits"))["train"],
        "built": lambda: datasets.load_from_disk(str(case / "built")),
        "arrow": lambda: datasets.Dataset.from_file(str(arrow)),
        "parquet": lambda: datasets.load_dataset("parquet", data_files=parquet, split="train"),
        "card": lambda: datasets.load_dataset(str(case / "card"), split="train"),
        "map": lambda: mapped(lambda row: {"v": row["v"]}),
        "map_other": lambda: mapped(lambda row: {"m": row["n"]}),
        "map_batches": lambda: mapped(lambda batch: {"v": batch["v"]}, batched=True, batch_size=3),
        "cast": cast,
        **(exports() if case.name.startswith("json") else {}),
        "again": lambda: again(saved().select([0, 2, 1, 3], keep_in_memory=True).select([0, 2, 1, 3])),
    }


def read(folder):
    results = {}
    for case in sorted(folder.iterdir()):
        right = json.loads((case / "rows.json").read_text())
        with tempfile.TemporaryDirectory() as scratch:
            for way, load in ways(case, Path(scratch)).items():
                try:
                    found = column(load())
                    problem = None if found == right else f"wrong rows: {found}"
                except Exception as error:
                    traceback.print_exc()
                    problem = f"{type(error).__name__}: {error}"[:300]
                results[f"{case.name}/{way}"] = problem
    return results


if __name__ == "__main__":
    print("\n" + json.dumps({"write": write, "read": read}[sys.argv[1]](Path(sys.argv[2]).resolve())))
