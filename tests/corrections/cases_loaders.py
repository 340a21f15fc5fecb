"""Loads that give wrong, stale or too few rows."""

import gzip
import json
import os
import subprocess
import sys
import tarfile
import time
from pathlib import Path

from corrections import case
from hfpatch._commands.scenarios import security
from hfpatch._engine import gates

BIG = 2**60 + 1


def rows(loader, files, split="train", **options):
    import datasets

    return list(datasets.load_dataset(loader, data_files=files, split=split, **options))


def of_json(text, **options):
    Path("rows.json").write_bytes(text.encode())
    return rows("json", "rows.json", **options)


def after_replacing(name, pack, load):
    for number in (1, 2):
        time.sleep(0.03)  # A file's times move in ticks.
        Path(name).write_bytes(pack(f'{{"x": {number}}}\n'))
        loaded = load()
    return loaded


@case("replaced-compressed-file", gives=[{"x": 2}], since=(2, 4))
def replaced_gzip():
    name = "rows.jsonl.gz"
    return after_replacing(name, lambda text: gzip.compress(text.encode()), lambda: rows("json", name))


@case("replaced-tar", gives='{"x": 2}\n')
def replaced_tar():
    import datasets

    def load():
        return Path(datasets.DownloadManager().extract(os.path.abspath("rows.tar")), "rows").read_text()

    return after_replacing("rows.tar", lambda text: security.tar_of([("rows", tarfile.REGTYPE, text)]), load)


def folder_with_a_card():
    configs = [{"config_name": name, "data_files": f"{name}*.jsonl"} for name in "ab"]
    os.mkdir("folder")
    Path("folder/README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\n")
    Path("folder/a.jsonl").write_text('{"x": 0}\n')
    return lambda: rows(os.path.abspath("folder"), None, name="b", cache_dir="cache")


@case("changed-card-files", gives=[{"x": 2}], since=(2, 14))
def rewritten_file_of_a_card():
    return after_replacing("folder/b.jsonl", str.encode, folder_with_a_card())


@case("changed-card-files", gives=[{"x": 1}], since=(2, 14))
def removed_file_of_a_card():
    load = folder_with_a_card()
    Path("folder/b1.jsonl").write_text('{"x": 1}\n')
    Path("folder/b2.jsonl").write_text('{"x": 2}\n')
    load()
    os.remove("folder/b2.jsonl")
    return load()


@case("card-revisions", gives=[1, 2], since=(2, 14))
def new_commit_under_a_card():

    from hfpatch._commands.scenarios import hub

    card, found = b"---\nconfigs: [{config_name: default, data_files: a.jsonl}]\n---\n", []
    with hub.listening(repository := hub.Repository()) as url:
        script = f"""
import hfpatch
from hfpatch._commands.scenarios import hub
print(hub.reach({url!r}).load_dataset(hub.ID, split="train", cache_dir="cache")[0]["x"])"""
        for number in (1, 2):  # The Hub's address is read when `datasets` is imported.
            repository.push({"README.md": card, "a.jsonl": b'{"x": %d}\n' % number})
            found.append(int(subprocess.check_output([sys.executable, "-c", script])))
    return found


def drops_nulls():
    return gates.loaded("pyarrow") < (27,)


@case("json-null-lists", gives=[{"a": [None, None]}, {"a": [None, 1]}], shows=drops_nulls)
def lists_that_start_with_null():
    return of_json('{"a": [null, null]}\n{"a": [null, 1]}\n')


@case(
    "json-null-lists",
    gives=[{"a": {"b": [None, None]}, "c": 1}, {"a": {"b": [None]}, "c": 2}],
    shows=drops_nulls,
)
def nested_lists_of_nulls():
    return of_json('{"a": {"b": [null, null]}, "c": 1}\n{"a": {"b": [null]}, "c": 2}\n')


@case("json-array-numbers", gives=[{"x": 0.3}], since=(2, 5))
def float_in_an_array():
    return of_json('[{"x": 0.3}]')


@case("json-array-numbers", gives=[{"x": BIG}, {"x": None}], since=(2, 5))
def integer_in_an_array():
    return of_json(f'[{{"x": {BIG}}}, {{"x": null}}]')


@case("json-field-numbers", gives=[{"x": 1e-12, "y": BIG}, {"x": 0.3, "y": None}])
def numbers_in_a_field():
    return of_json(f'{{"data": [{{"x": 1e-12, "y": {BIG}}}, {{"x": 0.3, "y": null}}]}}', field="data")


@case("json-array-decimals", gives=[{"x": [1e-12, 0.25000000000125]}], since=(4, 7))
def decimals_in_an_array():
    return of_json('[{"x": [1e-12, 0.25000000000125]}]')


@case("json-array-decimals", gives=[1e-12], since=(4, 7))
def exponent_late_in_an_array():
    return [row["x"] for row in of_json(json.dumps([{"x": 0.5, "y": "y" * 2**19}, {"x": 1e-12}]))[1:]]


@case("json-epoch-columns", gives="1700000000", since=(2, 5))
def epoch_in_an_array():
    return str(of_json('[{"created_at": 1700000000}]')[0]["created_at"])


@case("json-null-objects", gives=[{"a": None}, {"a": '{"b":1}'}], since=(4, 1))
def null_among_objects():
    import datasets

    return of_json('{"a": null}\n{"a": {"b": 1}}\n', features=datasets.Features(a=datasets.Value("string")))


@case("json-byte-order-mark", gives=[{"s": {"a": 1}}, {"s": {"b": 2}}], since=(4, 7))
def lines_with_a_mark():
    return of_json('\ufeff{"s": {"a": 1}}\n{"s": {"b": 2}}\n')


@case("json-first-row", gives=[{"a": 1, "b": None}, {"a": 3, "b": 2}], since=(2, 5))
def late_key_in_an_array():
    return of_json('[{"a": 1}, {"a": 3, "b": 2}]')


@case("json-differing-keys", gives=[{"a": 1, "b": None}, {"a": None, "b": 2}])
def lines_with_differing_keys():
    return of_json('{"a": 1}\n{"b": 2}\n')


@case("json-first-row", gives=[{"a": 1, "b": None}, {"a": 3, "b": 2}])
def late_key_in_a_field():
    return of_json('{"data": [{"a": 1}, {"a": 3, "b": 2}]}', field="data")


@case("json-missing-columns", gives=[[{"a": 1, "b": ["x"]}, {"a": 2, "b": None}], [{"a": 2, "b": None}]])
def file_that_lacks_a_column():
    Path("1.jsonl").write_text('{"a": 1, "b": ["x"]}\n')
    Path("2.jsonl").write_text('{"a": 2}\n')
    files = {"train": ["1.jsonl", "2.jsonl"], "test": "2.jsonl"}
    return [rows("json", files, split) for split in files]


@case("webdataset-dotted-folders", gives=[["./1", "a"], ["./2", "b"]], since=(2, 16))
def samples_under_a_dot():
    members = [("./1.txt", tarfile.REGTYPE, "a"), ("./2.txt", tarfile.REGTYPE, "b")]
    Path("rows.tar").write_bytes(security.tar_of(members))
    return [[row["__key__"], row.get("txt")] for row in rows("webdataset", "rows.tar")]


@case("linked-files", gives=[{"x": 1}, {"x": 2}], shows=lambda: gates.loaded("fsspec") >= (2023, 10))
def pattern_of_links():
    for number in (1, 2):
        Path(f"blob{number}").write_text(f'{{"x": {number}}}\n')
        os.symlink(f"blob{number}", f"{number}.jsonl")
    return rows("json", "*.jsonl")


@case("hidden-files", gives=[[{"x": 1}, {"x": 2}]] * 2, since=(2, 4))
def file_with_a_dot():
    Path(".1.jsonl").write_text('{"x": 1}\n')
    Path("more").mkdir()
    Path("more/.2.jsonl").write_text('{"x": 2}\n')
    return [rows("json", [".1.jsonl", "more/.2.jsonl"], streaming=streaming) for streaming in (False, True)]


@case("text-last-paragraph", gives=["a\nb", "c\n"])
def last_paragraph():
    import itertools

    import datasets

    Path("rows.txt").write_text("a\nb\n\nc\n")
    builder = datasets.load_dataset_builder("text", data_files="rows.txt", sample_by="paragraph")
    [split] = builder._split_generators(datasets.DownloadManager())
    tables = itertools.islice(builder._generate_tables(**split.gen_kwargs), 50)  # Stock's never end.
    return [text for _, table in tables for text in table["text"].to_pylist()]


def drops_options():
    return gates.loaded("pandas") >= (2,) and gates.loaded("pandas")[1] < 3


@case("csv-options", gives=[{"a": 1, "b": 2}], shows=drops_options)
def bad_line_in_a_csv():
    Path("rows.csv").write_text("a,b\n1,2\n3,4,5\n")
    return rows("csv", "rows.csv", on_bad_lines="skip")


@case("download-modes", gives="0o660", needs=("aiohttp",))
def download_under_a_umask():
    import datasets

    from hfpatch._commands.scenarios import hub

    os.umask(0o007)
    datasets.config.HF_DATASETS_OFFLINE = datasets.config.HF_HUB_OFFLINE = False
    with hub.listening(hub.Repository()) as url:
        file = datasets.DownloadManager().download(f"{url}/datasets/{hub.ID}/resolve/main/train.jsonl")
    return oct(os.stat(file).st_mode & 0o777)
