"""Generated loads, labels, exports and streams, which have no one right value but stock's or the newest's.

Run as a module, it makes each seed's call in a fork, and writes the file `results`.
"""

import array
import contextlib
import csv
import gzip
import json
import logging
import os
import random
import sys
from pathlib import Path

NUMBERS = (1, 2, 0.5, 0.3, 0.7, 1e-12, 3.0000000000000004, 0.1234567890123, 1234567.1, 2**60 + 1, None)


def json_numbers(chance, datasets):
    form, wrap = chance.choice(("array", "field", "lines")), chance.choice((0, 0, 1, 2))
    pool, files, written = chance.sample(NUMBERS, chance.choice((2, 3, 5))), {}, {}
    for number in range(chance.choice((1, 1, 2, 3))):
        values = [chance.choice(pool) for _ in range(chance.choice((1, 1, 3)))]
        rows = [{"s": [value, [value], {"t": value}][wrap], "n": 1} for value in values]
        texts = {"array": json.dumps(rows), "field": json.dumps({"rows": rows})}
        Path(name := f"{number}.json").write_text(texts.get(form) or "\n".join(map(json.dumps, rows)))
        split = chance.choice(("train", "train", "test"))
        files.setdefault(split, []).append(name), written.setdefault(split, []).extend(rows)
    options = {"field": "rows"} if form == "field" else {}
    if not wrap and (kind := chance.choice((None, None, "int64", "float64", "float32"))):
        options["features"] = datasets.Features(s=datasets.Value(kind), n=datasets.Value("int64"))
        for row in (row for rows in written.values() for row in rows if kind == "float32" and row["s"]):
            row["s"] = array.array("f", [row["s"]])[0]
    loaded = datasets.load_dataset("json", data_files=files, cache_dir="cache", **options)
    return {split: list(rows) for split, rows in loaded.items()}, written


def csv_options(chance, datasets):
    Path("rows.csv").write_bytes(b"a,b\n1,x\n" + chance.choice((b"", b"", b"3,y,5\n", b"4,\xff\n")))
    options = {
        "on_bad_lines": chance.choice(("skip", "warn", "error", "ignore", None, False)),
        "encoding_errors": chance.choice(("strict", "ignore", "replace", "none such", None)),
    }
    return list(
        datasets.load_dataset("csv", data_files="rows.csv", cache_dir="cache", **options)["train"]
    ), None


def labels(chance, datasets):
    import pyarrow

    names = chance.choice(
        (["1", "2", "3"], ["1", "0"], ["cat", "dog"], ["0", "1"], ["10", "20"], ["cat", "0"])
    )
    values = [chance.choice([*names, *chance.choice(([], [], ["0"], ["-1"]))]) for _ in range(4)]
    rows = datasets.Dataset(pyarrow.table({"y": pyarrow.array(values, "large_string")}))
    features = datasets.Features(y=datasets.ClassLabel(names=names))
    return rows.cast(features, batch_size=chance.choice((1, 1000)))[:]["y"], None


def resamples(chance, datasets):
    rows = datasets.Dataset.from_dict({"y": ["ant", "bee", "cat", "dog"]}).select(
        chance.choices(range(4), k=4)
    )
    return [sorted(rows.unique("y")), rows.class_encode_column("y")[:]["y"]], None


def exports(chance, datasets):
    values = [chance.choice((1, 5, None, None, 2**60 + 1)) for _ in range(3)]
    rows = datasets.Dataset.from_dict({"id": [0, *values], "n": [1, None, 1, 1]})
    getattr(rows, method := chance.choice(("to_json", "to_csv")))("out", batch_size=chance.choice((2, 100)))
    lines = Path("out").read_text().splitlines()
    ids = [row["id"] for row in (map(json.loads, lines) if method == "to_json" else csv.DictReader(lines))]
    return [
        None if each in (None, "") else int(each) if str(each).isdigit() else float(each) for each in ids
    ], None


def replaced_files(chance, datasets):
    has_card, contents = chance.random() < 0.5, [chance.choice((1, 2, 30)) for _ in range(3)]
    os.mkdir("data")
    configs = [{"config_name": "a", "data_files": "a.jsonl"}, {"config_name": "b", "data_files": "b.jsonl"}]
    Path("data/README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\n")
    Path("data/a.jsonl").write_text('{"x": 0}\n')
    found = []
    for number in contents:
        line = f'{{"x": {number}}}\n'.encode()
        file = Path("data/b.jsonl" if has_card else "rows.jsonl.gz")
        file.write_bytes(line if has_card else gzip.compress(line))
        os.utime(file, (when := chance.choice((1e9, 4e9)) + len(found), when))
        source = (
            {"path": os.path.abspath("data"), "name": "b"}
            if has_card
            else {"path": "json", "data_files": str(file)}
        )
        found.append(datasets.load_dataset(**source, cache_dir="cache")["train"][0]["x"])
    return found, contents


def stream_options(chance, datasets):
    rows = datasets.Dataset.from_dict({"ids": [[number, 2] for number in range(4)]}).to_iterable_dataset(2)
    rows = rows.with_format("numpy") if chance.random() < 0.5 else rows
    step = chance.choice(("map", "batches", "filter"))
    if step == "map":
        rows = rows.map(lambda row: {"ids": row["ids"] + [100]})
    elif step == "batches":
        rows = rows.map(dict, batched=True, batch_size=chance.choice((3, 9)), drop_last_batch=True)
    else:
        options = chance.choice(({}, {"least": 2}, {"unknown": 1}))
        rows = rows.filter(lambda row, least=0: row["ids"][0] >= least, fn_kwargs=options)
    return sorted([int(each) for each in row["ids"]] for row in rows.shuffle(seed=0)), None


def resumes(chance, datasets):
    def stream(shards, sources):
        parts = [
            datasets.Dataset.from_dict({"x": range(8)}).to_iterable_dataset(shards) for _ in range(sources)
        ]
        return datasets.interleave_datasets(parts) if sources > 1 else parts[0]

    shape = chance.choice((1, 4)), chance.choice((1, 3))
    rows = iter(first := stream(*shape))
    for _ in range(chance.choice((2, 6))):
        next(rows)
    second = stream(*chance.choice((shape, shape, (1, shape[1]), (shape[0], max(shape[1] - 1, 1)))))
    second.load_state_dict(first.state_dict())
    return [[row["x"] for row in second] for _ in range(2)], None


# Each gives its result, and the values in its input if the ledger has an unfixed fault for it.
CALLS = (json_numbers,) * 5 + (
    csv_options,
    labels,
    labels,
    resamples,
    exports,
    replaced_files,
    stream_options,
    resumes,
)
UNFIXED = {
    json_numbers: ("json-field-numbers", "json-array-decimals"),
    replaced_files: ("changed-card-files",),
}


def call_of(seed):
    return CALLS[seed % len(CALLS)]


def run(seed):
    import datasets

    said = []
    logging.getLogger("hfpatch").addFilter(lambda record: said.append(record.getMessage()))
    with contextlib.suppress(AttributeError):
        datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    values, written = call_of(seed)(random.Random(seed), datasets)
    return {"values": values, "written": written, "said": said}


if __name__ == "__main__":
    from corrections.generated import operations

    operations.main(run, map(int, sys.argv[1:]))
