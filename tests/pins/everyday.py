"""Everyday calls with known right values, for any release. Run it in an empty folder.

It prints one JSON object: for each call that this release has, what it failed with, or null.
"""

import collections
import dataclasses
import functools
import gzip
import io
import json
import os
import pickle
import re
import signal
import sqlite3
import sys
import tarfile
import traceback
import wave
import zipfile
from importlib import metadata, util
from pathlib import Path

import hfpatch  # noqa: F401

RELEASE = tuple(map(int, re.findall(r"\d+", metadata.version("datasets"))))
ROWS = [{"x": x, "text": f"row {x}", "label": x % 2} for x in range(8)]
COLUMNS = {name: [row[name] for row in ROWS] for name in ROWS[0]}
XS = COLUMNS["x"]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
CSV = "x,text,label\n" + "".join("{x},{text},{label}\n".format(**row) for row in ROWS)
GRID = [[1, 2], [3, 4]]
CALLS = {}


def call(*since, before=(99,), needs="datasets"):
    def register(function):
        if since <= RELEASE < before and util.find_spec(needs):
            CALLS[function.__name__] = function

    return register


def same(found, right):
    assert found == right, f"{found!r} != {right!r}"


def rows(dataset):
    return [dict(row) for row in dataset]


def xs(dataset):
    return [row["x"] for row in dataset]


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode() if isinstance(content, str) else content)
    return os.path.abspath(path)


def load(*args, **options):
    return datasets.load_dataset(*args, split="train", **options)


def memory():
    return datasets.Dataset.from_dict(COLUMNS)


def disk(dataset=None):
    (memory() if dataset is None else dataset).save_to_disk("saved")
    return datasets.load_from_disk("saved")


def stream():
    return load("json", data_files=write("a.jsonl", LINES), streaming=True)


def labelled():
    return memory().cast_column("label", datasets.ClassLabel(names=["no", "yes"]))


def grids():
    features = datasets.Features({"a": datasets.Array2D((2, 2), "int32")})
    return datasets.Dataset.from_dict({"a": [GRID, GRID]}, features=features)


def png():
    import PIL.Image

    PIL.Image.new("RGB", (3, 2), (9, 8, 7)).save(data := io.BytesIO(), "PNG")
    return data.getvalue()


def images():
    features = datasets.Features({"image": datasets.Image()})
    return datasets.Dataset.from_dict({"image": [write("a.png", png())]}, features=features)


def table():
    import pyarrow

    return pyarrow.table(COLUMNS)


def parquet():
    import pyarrow.parquet

    pyarrow.parquet.write_table(table(), "a.parquet")
    return os.path.abspath("a.parquet")


# Loaders


@call()
def load_json_lines():
    same(rows(load("json", data_files=write("a.jsonl", LINES))), ROWS)


@call()
def load_json_field():
    same(rows(load("json", data_files=write("a.json", json.dumps({"data": ROWS})), field="data")), ROWS)


@call(2, 9)
def load_json_array():
    same(rows(load("json", data_files=write("a.json", json.dumps(ROWS, indent=1)))), ROWS)


@call()
def load_csv():
    same(rows(load("csv", data_files=write("a.csv", CSV))), ROWS)


@call()
def load_csv_with_options():
    path = write("a.tsv", CSV.replace(",", "\t"))
    same(rows(load("csv", data_files=path, delimiter="\t", skiprows=[1], usecols=["x"]))[0], {"x": 1})


@call()
def load_csv_with_features():
    same(rows(load("csv", data_files=write("a.csv", CSV), features=memory().features)), ROWS)


@call()
def load_text():
    same(rows(load("text", data_files=write("a.txt", "a\nb\n"))), [{"text": "a"}, {"text": "b"}])


@call()
def load_parquet():
    same(rows(load("parquet", data_files=parquet())), ROWS)


@call(before=(5, 1))  # Then stock refuses to unpickle.
def load_pandas():
    table().to_pandas().to_pickle("a.pkl")
    same(rows(load("pandas", data_files=os.path.abspath("a.pkl"))), ROWS)


@call(2, 13)
def load_arrow():
    same(rows(load("arrow", data_files=os.path.abspath(disk().cache_files[0]["filename"]))), ROWS)


@call(3, 1)
def load_xml():
    features = datasets.Features({"xml": datasets.Value("string")})
    same(rows(load("xml", data_files=write("a.xml", "<a/>"), features=features)), [{"xml": "<a/>"}])


@call(2, 16)
def load_webdataset():
    with tarfile.open("a.tar", "w") as archive:
        archive.add(write("0.txt", "zero"), "0.txt")
    same(load("webdataset", data_files=os.path.abspath("a.tar"))[0]["txt"], "zero")


@call(4, 1, needs="h5py")
def load_hdf5():
    import h5py

    with h5py.File("a.h5", "w") as file:
        file["x"] = XS
    same(xs(load("hdf5", data_files=os.path.abspath("a.h5"))), XS)


@call(needs="PIL")
def load_imagefolder():
    for name in ("cat", "dog"):
        write(f"pets/{name}/a.png", png())
    loaded = load("imagefolder", data_dir=os.path.abspath("pets"))
    same(sorted((row["label"], row["image"].size) for row in loaded), [(0, (3, 2)), (1, (3, 2))])


@call(2, 5, needs="PIL")
def load_imagefolder_with_metadata():
    write("pets/a.png", png())
    write("pets/metadata.csv", "file_name,text\na.png,a cat\n")
    same(load("imagefolder", data_dir=os.path.abspath("pets"))[0]["text"], "a cat")


@call(2, 5, needs="torchcodec" if RELEASE >= (4,) else "soundfile")
def load_audiofolder():
    with wave.open(write("sounds/a.wav", ""), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(16))
    loaded = load("audiofolder", data_dir=os.path.abspath("sounds"))
    same(Path(loaded.cast_column("audio", datasets.Audio(decode=False))[0]["audio"]["path"]).name, "a.wav")


@call()
def load_gzip():
    same(rows(load("json", data_files=write("a.jsonl.gz", gzip.compress(LINES.encode())))), ROWS)


@call()
def load_zip():
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a.jsonl", LINES)
    same(rows(load("json", data_files=os.path.abspath("a.zip"))), ROWS)


@call()
def load_folder():
    write("corpus/train.jsonl", LINES)
    write("corpus/test.jsonl", LINES * 2)
    same(datasets.load_dataset(os.path.abspath("corpus")).num_rows, {"train": 8, "test": 16})


@call()
def load_folder_of_splits():
    write("corpus/train/a.jsonl", LINES)
    write("corpus/train/deep/b.jsonl", LINES)
    write("corpus/test/c.jsonl", LINES)
    same(datasets.load_dataset(os.path.abspath("corpus")).num_rows, {"train": 16, "test": 8})


@call()
def load_folder_without_splits():
    write("corpus/a.jsonl", LINES)
    write("corpus/deep/b.jsonl", LINES)
    same(rows(load(os.path.abspath("corpus"))), ROWS * 2)


@call()
def load_glob():
    write("parts/a.jsonl", LINES)
    write("parts/b.jsonl", LINES)
    same(rows(load("json", data_files="parts/*.jsonl")), ROWS * 2)


@call()
def load_slices_and_again():
    for _ in range(2):
        same(xs(datasets.load_dataset("json", data_files=write("a", LINES), split="train[25%:50%]")), [2, 3])


@call(2, 7)
def load_in_parallel():
    same(rows(load("json", data_files=[write(name, LINES) for name in "ab"], num_proc=2)), ROWS * 2)


@call(2, 5)
def from_generator():
    def generate():
        yield from ROWS

    same(rows(datasets.Dataset.from_generator(generate)), ROWS)


@call(2, 5)
def from_list():
    same(rows(datasets.Dataset.from_list(ROWS)), ROWS)


@call()
def from_pandas():
    import pandas

    same(rows(datasets.Dataset.from_pandas(pandas.DataFrame(COLUMNS))), ROWS)


@call()
def from_numpy():
    import numpy

    made = datasets.Dataset.from_dict({"a": numpy.array([GRID]), "b": [numpy.array([0.5])]})
    same(rows(made), [{"a": GRID, "b": [0.5]}])


# Streaming


@call()
def stream_json():
    same(rows(stream()), ROWS)


@call()
def stream_csv():
    same(rows(load("csv", data_files=write("a.csv", CSV), streaming=True)), ROWS)


@call()
def stream_parquet():
    same(rows(load("parquet", data_files=parquet(), streaming=True)), ROWS)


@call()
def stream_gzip():
    path = write("a.txt.gz", gzip.compress(b"a\n"))
    same(rows(load("text", data_files=path, streaming=True)), [{"text": "a"}])


@call()
def stream_zip():
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a.jsonl", LINES)
    same(rows(load("json", data_files=os.path.abspath("a.zip"), streaming=True)), ROWS)


@call(2, 1)
def stream_transforms():
    mapped = stream().map(lambda row: {"x": row["x"] * 2}).filter(lambda row: row["x"] > 2)
    same(xs(mapped.skip(1).take(2)), [6, 8])
    same(sorted(xs(stream().shuffle(seed=0, buffer_size=4))), XS)


@call(2, 10)
def to_iterable():
    same(rows(memory().to_iterable_dataset(num_shards=2)), ROWS)


# Transforms


@call()
def map_rows():
    same(xs(disk().map(lambda row, i: {"x": row["x"] + i}, with_indices=True)), list(range(0, 16, 2)))


@call()
def map_batches():
    data = disk()
    same(xs(data.map(lambda b: {"x": b["x"] * 2}, batched=True, remove_columns=data.column_names)), XS * 2)


@call()
def map_in_parallel():
    same(xs(disk().map(lambda row: {"x": -row["x"]}, num_proc=2)), [-x for x in XS])


@call()
def map_is_cached():
    def twice(value):
        return sum(value for _ in range(2))

    data = disk()
    files = [data.map(lambda row: {"x": twice(row["x"])}).cache_files for _ in range(2)]
    same(files[0], files[1])
    same(xs(data.map(lambda row: {"x": twice(row["x"]) + 1})), list(range(1, 17, 2)))


@call()
def map_follows_its_helper():
    data, script = disk(), {"__name__": "__main__"}
    for offset in (1, 2):
        exec(f"def helper(x): return x + {offset}\ndef add(row): return {{'x': helper(row['x'])}}", script)
        same(data.map(script["add"])[0]["x"], offset)


@call()
def map_with_objects():
    @dataclasses.dataclass
    class Settings:
        offset: int = 1

        def add(self, row, pattern, counts):
            return {"x": row["x"] + self.offset + counts["a"] + len(pattern.findall(row["text"]))}

    function = functools.partial(Settings().add, pattern=re.compile("o"), counts=collections.Counter("a"))
    same(xs(disk().map(function, num_proc=2)), [x + 3 for x in XS])


@call()
def map_to_numpy():
    import numpy

    same(disk().map(lambda row: {"a": numpy.array(GRID) * row["x"]})[1]["a"], GRID)


@call()
def map_nested():
    value = {"list": [{"k": 1}], "dict": {"k": [0.5]}}
    same(disk().map(lambda row: {"y": value})[0]["y"], value)


@call()
def filter_rows():
    same(xs(disk().filter(lambda row: row["label"], num_proc=2).filter(lambda row: row["x"] > 3)), [5, 7])


@call()
def sort_shuffle_select():
    same(xs(disk().shuffle(seed=1).sort("x", reverse=True).select([0, 2]).flatten_indices()), [7, 5])


@call()
def sort_text():
    same(xs(memory().shuffle(seed=1).sort("text")), XS)


@call()
def split():
    parts = disk().train_test_split(test_size=2, seed=0)
    same((len(parts["test"]), sorted(xs(parts["train"]) + xs(parts["test"]))), (2, XS))


@call(2, 3)
def split_stratified():
    parts = labelled().train_test_split(test_size=2, seed=0, stratify_by_column="label")
    same(sorted(parts["test"]["label"]), [0, 1])


@call()
def shard():
    same(xs(memory().shard(2, 1, contiguous=True)), XS[4:])


@call()
def columns():
    changed = disk().rename_column("x", "y").remove_columns("text").add_column("z", XS)
    same(changed.add_item({"y": 8, "label": 0, "z": 9})[8], {"y": 8, "label": 0, "z": 9})
    same(sorted(memory().unique("label")), [0, 1])


@call()
def flatten():
    same(rows(datasets.Dataset.from_dict({"a": [{"b": 1}]}).flatten()), [{"a.b": 1}])


@call()
def casts():
    cast = disk().cast_column("x", datasets.Value("float32"))
    same((cast.features["x"].dtype, xs(cast)), ("float32", XS))
    same(labelled().features["label"].int2str(1), "yes")
    same(list(memory().class_encode_column("text")["text"]), XS)


@call()
def cast_lists():
    lists = datasets.Dataset.from_dict({"a": [[1, 2], [3, 4]]})
    for length in (-1, 2):
        same(list(lists.cast_column("a", datasets.Sequence(datasets.Value("int8"), length))["a"]), GRID)


@call()
def dates():
    import datetime

    when = datetime.datetime(2020, 1, 2, 3)
    same(disk(datasets.Dataset.from_dict({"t": [when]}))[0], {"t": when})


@call()
def array2d():
    same(disk(grids()).map(lambda row: row)[0], {"a": GRID})
    same(grids()[:2], {"a": [GRID, GRID]})


@call()
def array2d_formats():
    same(grids().with_format("numpy")[0]["a"].tolist(), GRID)
    same(grids().to_pandas()["a"][1].tolist(), GRID)


@call()
def array2d_in_parallel():
    same(rows(pickle.loads(pickle.dumps(grids())).map(lambda row: row, num_proc=2)), [{"a": GRID}] * 2)


@call(needs="PIL")
def image():
    same(disk(images()).map(lambda row: {"image": row["image"].resize((6, 4))})[0]["image"].size, (6, 4))


@call(2, 8, needs="PIL")
def image_as_numpy():
    same(images().with_format("numpy")[0]["image"][0, 0].tolist(), [9, 8, 7])


@call()
def concatenate():
    same(rows(datasets.concatenate_datasets([memory(), disk(), memory().select([1])])), [*ROWS * 2, ROWS[1]])
    other = datasets.Dataset.from_dict({"y": XS})
    same(datasets.concatenate_datasets([memory(), other], axis=1)[1], {**ROWS[1], "y": 1})


@call()
def interleave():
    same(xs(datasets.interleave_datasets([memory(), memory()])), sorted(XS * 2))
    mixed = datasets.interleave_datasets([memory(), memory()], probabilities=[0.5, 0.5], seed=0)
    same(set(xs(mixed)), set(XS))


# Formats, exports and saves


@call()
def format_numpy():
    data = memory().add_column("list", [[x, x] for x in XS]).with_format("numpy")
    same((data[:]["x"].tolist(), data[1]["list"].tolist(), data[1]["text"]), (XS, [1, 1], "row 1"))
    same(data[:2]["list"].tolist(), [[0, 0], [1, 1]])


@call()
def format_numpy_ragged():
    data = datasets.Dataset.from_dict({"a": [[1], [2, 3]], "b": [0.5, None]}).with_format("numpy")[:]
    same(([each.tolist() for each in data["a"]], str(data["b"][1])), ([[1], [2, 3]], "nan"))


@call()
def format_pandas():
    same(memory().with_format("pandas")[:].to_dict("records"), ROWS)


@call(2, 14)
def map_pandas():
    same(xs(memory().with_format("pandas").map(lambda frame: frame, batched=True).with_format(None)), XS)


@call()
def format_arrow():
    same(memory().with_format("arrow")[:].to_pydict(), COLUMNS)


@call(needs="torch")
def format_torch():
    same(memory().with_format("torch", columns=["x"])[:]["x"].tolist(), XS)
    same(grids().with_format("torch")[0]["a"].tolist(), GRID)


@call(2, 19, needs="polars")
def format_polars():
    same(memory().with_format("polars")[:].to_dicts(), ROWS)


@call(needs="jax")
def format_jax():
    same(memory().with_format("jax", columns=["x"])[:]["x"].tolist(), XS)


@call(needs="tensorflow")
def format_tensorflow():
    same(memory().with_format("tensorflow", columns=["x"])[:]["x"].numpy().tolist(), XS)


@call()
def format_transform():
    same(memory().with_transform(lambda batch: {"x": [-x for x in batch["x"]]})[1], {"x": -1})


@call()
def to_csv():
    memory().to_csv("a.csv", index=False)
    same(Path("a.csv").read_text(), CSV)


@call()
def to_json():
    memory().to_json("a.jsonl")
    same([json.loads(line) for line in Path("a.jsonl").read_text().splitlines()], ROWS)


@call()
def to_parquet():
    labelled().to_parquet("a.parquet")
    same(rows(datasets.Dataset.from_parquet("a.parquet")), ROWS)


@call()
def to_dict_and_pandas():
    same((dict(memory().to_dict()), memory().to_pandas().to_dict("records")), (COLUMNS, ROWS))


@call(2, 6, needs="sqlalchemy")
def sql():
    memory().to_sql("rows", sqlite3.connect("a.db"))
    same(rows(datasets.Dataset.from_sql("SELECT x, text, label FROM rows", "sqlite:///a.db")), ROWS)


@call()
def save_and_load():
    loaded = disk(labelled())
    same((rows(loaded), loaded.features), (ROWS, labelled().features))


@call(2, 8)
def save_shards():
    memory().save_to_disk("saved", num_shards=2, num_proc=2)
    same(rows(datasets.load_from_disk("saved")), ROWS)


@call()
def save_splits():
    loaded = disk(datasets.DatasetDict(train=memory(), test=memory().select([1])))
    same(rows(loaded.map(lambda row: row)["test"]), [ROWS[1]])


def attempt(function):
    try:
        signal.alarm(60)
        function()
    except BaseException as error:
        traceback.print_exc()
        return f"{type(error).__name__}: {error}"[:300]
    finally:
        signal.alarm(0)


if __name__ == "__main__":
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("it hangs"))
    home, results = os.getcwd(), {}
    broken = attempt(lambda: __import__("datasets"))
    datasets = sys.modules.get("datasets")
    for name in sys.argv[1:] or CALLS:
        os.mkdir(os.path.join(home, name))
        os.chdir(os.path.join(home, name))
        results[name] = broken or attempt(CALLS[name])
    print("\n" + json.dumps(results))
