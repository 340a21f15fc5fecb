"""Calls that fail or hang on stock, and have one right answer."""

import errno
import functools
import glob
import json
import os
import shutil
import signal
import ssl
import tarfile
from pathlib import Path

from corrections import case
from corrections.samples import column, saved, table
from hfpatch._commands.scenarios import security

CHATS = [
    {"id": "a1", "turns": [{"role": "user", "content": "Hello"}]},
    {"id": 2, "turns": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]},
]


def _load(loader, files, **options):
    import datasets

    return datasets.load_dataset(loader, data_files=files, cache_dir="cache", **{"split": "train", **options})


def _lines(name, rows):
    Path(name).write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return name


def _parquet():
    table(x=[1], y=[2]).to_parquet("rows.parquet")
    return "rows.parquet"


def _error(function):
    try:
        return function()
    except Exception as error:
        return type(error).__name__


@case("json-mixed-types", gives=CHATS, since=(2, 14))
def load_chats_of_mixed_types():
    return list(_load("json", _lines("chats.jsonl", CHATS)))


@case("json-late-types", gives=[["b"], "a"], since=(4, 7))
def load_a_second_file_of_another_type():
    return column(_load("json", [_lines("1.jsonl", [{"x": ["b"]}]), _lines("2.jsonl", [{"x": "a"}])]))


@case("json-array-of-strings", gives=["a", "b"], since=(2, 14))
def load_an_array_of_strings():
    Path("texts.json").write_text('["a", "b"]')
    return column(_load("json", "texts.json"), "text")


@case("json-array-with-mark", gives=[1, 2], since=(2, 14))
def load_an_array_with_a_byte_order_mark():
    Path("rows.json").write_text('[{"x": 1}, {"x": 2}]', "utf-8-sig")
    return column(_load("json", "rows.json"))


@case("lost-arrow-file", gives=[[1, 2], 1], since=(2, 14))
def load_after_a_purge():
    rows = _load("json", _lines("rows.jsonl", [{"x": 1}, {"x": 2}]))
    rows.map(dict)
    os.remove(rows.cache_files[0]["filename"])
    return column(_load("json", "rows.jsonl")), len(glob.glob("cache/**/cache-*.arrow", recursive=True))


@case("some-files", gives=[[1], "NonMatchingSplitsSizesError"], since=(2, 14))
def load_some_files_of_a_card():
    import datasets

    os.mkdir("data")
    splits = "  splits:\n  - name: train\n    num_examples: 3\n    num_bytes: 24\n"
    Path("data/README.md").write_text(f"---\ndataset_info:\n{splits}---\n")
    _lines("data/train-0.jsonl", [{"x": 1}]), _lines("data/train-1.jsonl", [{"x": 2}])
    load = functools.partial(datasets.load_dataset, "./data", split="train", cache_dir="cache")
    return column(load(data_files="train-0.jsonl")), _error(load)


@case("split-slice-too-long", gives=[[1, 2], [1, 2], [2]])
def slice_more_than_the_split_has():
    _lines("rows.jsonl", [{"x": 1}, {"x": 2}])
    return [column(_load("json", "rows.jsonl", split=f"train[{cut}]")) for cut in (":1000", "-9:", "1:3")]


@case("parquet-columns", gives=[{"y": 2}])
def load_one_parquet_column():
    return list(_load("parquet", _parquet(), columns=["y"]))


@case("parquet-fewer-columns", gives=[{"y": 2}])
def load_one_parquet_column_of_the_features():
    return list(_load("parquet", _parquet(), columns=["y"], features=table(x=[1], y=[2]).features))


@case("arrow-file-format", gives=[[1, 2], True], since=(2, 13))
def load_arrows_file_format():
    import pyarrow

    rows = pyarrow.table({"x": [1, 2]})
    with pyarrow.ipc.new_file("rows.arrow", rows.schema) as writer:
        writer.write_table(rows, max_chunksize=1)
    whole = Path("rows.arrow").read_bytes()
    Path("cut.arrow").write_bytes(whole[: whole.rindex(b"\xff" * 4 + bytes(4))])  # It has no index.
    return column(_load("arrow", "rows.arrow")), isinstance(_error(lambda: _load("arrow", "cut.arrow")), str)


@case("stream-pandas-filter", gives=[0], since=(3, 3))
def filter_frames_by_a_mask_with_a_gap():
    rows = table(x=range(3), s=["a", None, "b"]).to_iterable_dataset().with_format("pandas")
    kept = rows.filter(lambda batch: batch["s"].map({"a": True, "b": False}), batched=True)
    return column(kept.with_format(None))


@case("stream-arrow-filter", gives=[3, 4], since=(3, 3))
def filter_tables_and_take_some():
    rows = table(x=range(8)).to_iterable_dataset().with_format("arrow")
    kept = rows.filter(lambda batch: [x > 2 for x in batch["x"].to_pylist()], batched=True)
    return column(kept.take(2).with_format(None))


@case("cache-folder-missing", gives=[[1], [1]])
def load_again_after_a_map_of_a_deleted_build():
    rows = _load("json", _lines("rows.jsonl", [{"x": 1}]))
    shutil.rmtree(os.path.dirname(rows.cache_files[0]["filename"]))
    _error(lambda: rows.map(dict))
    return column(rows.map(dict, cache_file_name="new/cache.arrow")), column(_load("json", "rows.jsonl"))


@case("webdataset-missing-field", gives=[False] * 6 + [True], since=(2, 16), needs=("PIL",))
def load_a_sample_without_its_image():
    names = [f"{number}.{ending}" for number in range(7) for ending in ("txt", "png")][:-1]
    Path("rows.tar").write_bytes(security.tar_of([(name, tarfile.REGTYPE, "a") for name in names]))
    return _load("webdataset", "rows.tar").data["png"].is_null().to_pylist()


@case("webdataset-upper-case", gives=[["A"], ["a"]], since=(2, 20))
def load_a_field_with_a_capital():
    Path("rows.tar").write_bytes(security.tar_of([(f"1.{name}.txt", tarfile.REGTYPE, name) for name in "Aa"]))
    rows = _load("webdataset", "rows.tar")
    return column(rows, "A.txt"), column(rows, "a.txt")


@case("json-feature-missing", gives=[{"x": None, "y": 1}])
def load_json_that_lacks_a_feature():
    import datasets

    features = datasets.Features({"x": datasets.ClassLabel(names=["a"]), "y": datasets.Value("int64")})
    return list(_load("json", _lines("rows.jsonl", [{"y": 1}]), features=features))


@case("metadata-null-name", gives=[False, True], since=(3, 4), needs=("PIL",))
def load_metadata_with_a_null_name():
    import datasets
    import PIL.Image

    os.mkdir("images")
    PIL.Image.new("L", (1, 1)).save("images/a.png")
    _lines("images/metadata.jsonl", [{"file_name": "a.png", "x": 1}, {"file_name": None, "x": 2}])
    rows = datasets.load_dataset("imagefolder", data_dir="images", split="train", cache_dir="cache")
    return [image is None for image in column(rows, "image")]


@case("zero-workers", gives=[[2], "ValueError"])
def filter_with_no_workers():
    rows = table(x=[1, 2])
    return column(rows.filter(lambda row: row["x"] > 1, num_proc=0)), _error(
        lambda: rows.map(dict, num_proc=-1)
    )


class _Client:
    def __init__(self):
        self.context, self.seen = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), []

    def keeps(self, row):
        self.seen.append(row["x"])
        return row["x"] > 1


@case("lone-worker", gives=[[2], [1, 2]])
def filter_with_one_worker_and_a_connection():
    client = _Client()
    return column(saved(table(x=[1, 2])).filter(client.keeps, num_proc=1)), client.seen


@case("save-empty-media", gives=True, since=(2, 8), needs=("PIL",))
def save_no_images():
    import datasets

    features = datasets.Features({"x": datasets.Image()})
    datasets.Dataset.from_dict({"x": []}, features=features).save_to_disk("saved")
    return os.path.exists("saved/state.json")


def _keeps_its_loop():
    import fsspec.asyn

    return not hasattr(fsspec.asyn, "reset_after_fork")


@case("save-remote-workers", gives=[0, 1, 2, 3], since=(2, 8), shows=_keeps_its_loop)
def save_to_a_remote_store_with_workers():
    import datasets
    import fsspec.asyn

    if datasets.__version__.split(".")[:2] >= ["4", "8"]:  # Its workers are spawned, and know no such store.
        return column(saved(table(x=range(4))))

    class Store(fsspec.asyn.AsyncFileSystem):
        """Like s3fs, it does its work on fsspec's event loop. It waits 5 s for that."""

        protocol = "store"

        async def _path(self, path):
            return os.path.abspath(self._strip_protocol(path))

        def _open(self, path, mode="rb", **options):
            signal.signal(signal.SIGALRM, give_up), signal.alarm(5)
            local = fsspec.asyn.sync(self.loop, self._path, path)
            signal.alarm(0)
            return open(local, mode)

        def makedirs(self, path, exist_ok=False):
            os.makedirs(self._strip_protocol(path), exist_ok=True)

    def give_up(*_):
        raise TimeoutError("the event loop never answered")

    fsspec.register_implementation("store", Store)
    os.mkdir("saved")  # A real store needs no folder, and 2.8 makes none.
    table(x=range(4)).save_to_disk("store://saved", num_proc=2)
    return column(datasets.load_from_disk("saved"))


def _drop_batch(number):
    return lambda batch: {} if batch["x"][0] == number else {"y": batch["x"]}


@case("batch-no-columns", gives=[[2, 3, 4, 5], [0, 1, 4, 5], [], True])
def map_with_a_batch_of_no_columns():
    rows, options = table(x=range(6)), {"batched": True, "batch_size": 2, "remove_columns": ["x"]}
    kept = [column(rows.map(_drop_batch(number), **options), "y") for number in (0, 2)]
    by_rows = _error(
        lambda: rows.map(lambda row: {"y": 1} if row["x"] else {}, remove_columns=["x"], writer_batch_size=1)
    )
    return *kept, rows.map(lambda batch: {}, **options).column_names, isinstance(by_rows, str)


@case("failed-close", gives=["InterruptedError", 0])
def map_whose_file_cannot_be_closed():
    from datasets import arrow_writer

    class Interrupted:
        def __init__(self, stream):
            self._stream = stream

        def __getattr__(self, name):
            return getattr(self._stream, name)

        def close(self):
            if not self._stream.closed:
                self._stream.close()
                raise InterruptedError(errno.EINTR, "Interrupted system call")

    def make(writer, *args, **options):
        stock(writer, *args, **options)
        writer.stream = Interrupted(writer.stream)

    rows, stock = saved(table(x=[1])), arrow_writer.ArrowWriter.__init__
    before = set(os.listdir("saved"))
    arrow_writer.ArrowWriter.__init__ = make
    return _error(lambda: rows.map(dict)), len(set(os.listdir("saved")) - before)


@case("bfloat16", gives=[[0.5, 2.0]], needs=("torch",))
def map_to_a_bfloat16_tensor():
    import torch

    return column(table(x=[1]).map(lambda row: {"y": torch.tensor([0.5, 2], dtype=torch.bfloat16)}), "y")


@case("card-label-ids", gives=["no", "yes"], since=(2, 6))
def read_labels_with_ids_as_strings():
    import datasets

    described = [{"name": "x", "dtype": {"class_label": {"names": {"0": "no", "1": "yes"}}}}]
    return datasets.Features._from_yaml_list(described)["x"].names
