"""Runs trials on the `datasets` that is installed, each in a fork, and writes the file `results`."""

import csv
import hashlib
import io
import json
import multiprocessing
import os
import shutil
import sys
from pathlib import Path

import hfpatch  # noqa: F401

# isort: split
import datasets
import numpy
import pandas
import pyarrow
import pyarrow.parquet

from corrections.generated.generate import LABELS, trial

LIMIT_SECONDS = 30


def feature(kind):
    if isinstance(kind, str):
        return datasets.Value(kind)
    if kind[0] == "struct":
        return {name: feature(inner) for name, inner in kind[1].items()}
    if kind[0] == "array":
        return datasets.Array2D(kind[2], kind[1])
    if kind[0] == "label":
        return datasets.ClassLabel(names=LABELS)
    inner = feature(kind[1])
    if hasattr(datasets, "List"):
        return datasets.List(inner, length=kind[2])
    return [inner] if isinstance(inner, dict) else datasets.Sequence(inner, length=kind[2])


def features(kind):
    return datasets.Features({"a": feature(kind), "n": datasets.Value("int64")})


def table(trial, rows):
    """It is made by pyarrow alone, so that every release starts from the same values."""
    schema = features(trial.kind).arrow_schema
    kind, size = schema.field("a").type, trial.chunk_size
    is_array = isinstance(kind, pyarrow.ExtensionType)
    parts = [rows[start : start + size] for start in range(0, len(rows) or 1, size)]
    chunks = [pyarrow.array(part, kind.storage_type if is_array else kind) for part in parts]
    if is_array:
        chunks = [pyarrow.ExtensionArray.from_storage(kind, chunk) for chunk in chunks]
    numbers = pyarrow.array(range(len(rows)), "int64")
    return pyarrow.Table.from_arrays([pyarrow.chunked_array(chunks, kind), numbers], schema=schema)


def source(trial):
    rows = table(trial, trial.rows)
    with pyarrow.ipc.new_stream("source.arrow", rows.schema) as writer:
        writer.write_table(rows)
    data = datasets.Dataset.from_file("source.arrow")
    data._fingerprint = "source"  # Stock's has the file's time in it.
    return data if trial.selection is None else data.select(trial.selection)


def plain(value):
    """As Python values, with `None` for NaN."""
    if isinstance(value, dict):
        return {name: plain(inner) for name, inner in value.items()}
    if isinstance(value, (numpy.ndarray, numpy.generic)):
        return plain(value.tolist())
    if isinstance(value, list):
        return [plain(item) for item in value]
    return None if pandas.isna(value) else value


def stored(column):
    """The values of an Arrow column, read without the help of `datasets`."""
    column.validate(full=True)
    return [value for chunk in column.chunks for value in getattr(chunk, "storage", chunk).to_pylist()]


def kept(data):
    digest = hashlib.sha256(b"".join(Path(file["filename"]).read_bytes() for file in data.cache_files))
    values = stored(data.data.table["a"]) if data.column_names else []
    if data._indices is not None:
        values = [values[index] for index in data._indices[0].to_pylist()]
    return {"values": values, "bytes": digest.hexdigest(), "fingerprint": data._fingerprint}


def exported(data, method, size):
    getattr(data, method)("out", batch_size=size)
    written = Path("out").read_bytes()
    if method == "to_parquet":
        values = stored(pyarrow.parquet.read_table("out")["a"])
    elif method == "to_json":
        values = [json.loads(line)["a"] for line in written.splitlines()]
    else:
        values = [row["a"] for row in csv.DictReader(io.StringIO(written.decode()))]
    return {"values": values, "bytes": hashlib.sha256(written).hexdigest()}


def loaded(trial, name):
    rows = trial.selected()
    if name == "parquet":
        pyarrow.parquet.write_table(table(trial, rows), "in", row_group_size=trial.chunk_size)
    elif name == "json":
        Path("in").write_text("".join(json.dumps({"a": row, "n": 0}) + "\n" for row in rows))
    else:
        Path("in").write_text("a,n\n" + "".join(f"{'' if row is None else row},0\n" for row in rows), "utf-8")
    given = features(trial.kind) if trial.batch_size % 2 else None
    data = datasets.load_dataset(name, data_files="in", features=given, cache_dir="cache")["train"]
    return {"values": kept(data)["values"]}


def run(trial):
    name, size = trial.operation, trial.batch_size
    if name.startswith("load_"):
        return loaded(trial, name[len("load_") :])
    if name in ("encode", "infer"):
        columns = {"a": trial.selected(), "n": list(range(len(trial.selected())))}
        return kept(datasets.Dataset.from_dict(columns, features(trial.kind) if name == "encode" else None))
    data = source(trial)
    if name == "cast":
        return kept(data.cast(features(trial.target), batch_size=size))
    if name == "map_beside":
        return kept(data.map(lambda row: {"m": row["n"]}, writer_batch_size=size))
    if name == "map_rows":
        return kept(data.map(lambda row: {"a": row["a"]}, writer_batch_size=size))
    if name == "map_batches":
        return kept(data.map(lambda rows: {"a": rows["a"]}, batched=True, batch_size=size))
    if name == "flatten_indices":
        return kept(data.flatten_indices(writer_batch_size=size))
    if name == "save":
        data.save_to_disk("saved")
        return {
            key: value
            for key, value in kept(datasets.load_from_disk("saved")).items()
            if key != "fingerprint"
        }
    if name == "to_dict":
        return {"values": listed(data.to_dict()["a"])}
    if name.startswith("to_"):
        return exported(data, name, size)
    data = data.with_format(None if name == "python" else name)
    values = [value for start in range(0, len(data), size) for value in data[start : start + size]["a"]]
    return {"values": listed(values) if name == "python" else plain(values)}


def listed(values):
    """Before 2.12, the rows of an array with a free dimension are numpy's."""
    return [value.tolist() if isinstance(value, numpy.ndarray) else value for value in values]


def write_result(function, seed):
    os.chdir("trial")
    try:
        result = json.dumps(function(seed))
    except Exception as error:
        result = json.dumps({"error": type(error).__name__, "message": str(error)[:200]})
        if "SHOW_TRACEBACKS" in os.environ:
            sys.excepthook(*sys.exc_info())
    Path("result").write_text(result)


def in_a_fork(function, seed):
    """Stock aborts the process on some."""
    os.mkdir("trial")
    process = multiprocessing.get_context("fork").Process(target=write_result, args=(function, seed))
    process.start()
    process.join(LIMIT_SECONDS)
    process.kill()
    result = Path("trial/result")
    found = json.loads(result.read_text()) if result.exists() else {"error": "ended", "message": ""}
    shutil.rmtree("trial")
    return found


def main(function, seeds):
    datasets.disable_progress_bar()
    datasets.logging.set_verbosity_error()
    Path("results").write_text(json.dumps([in_a_fork(function, seed) for seed in seeds]))


if __name__ == "__main__":
    main(lambda seed: run(trial(seed)), map(int, sys.argv[1:]))
