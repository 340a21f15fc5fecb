"""A build that stock got wrong is not served, and one that it got right is kept."""

import hashlib
import tarfile
from pathlib import Path

import pytest
from jobs import needs, release

from hfpatch._commands.scenarios import security

pytestmark = needs("datasets")

# By file: the first release that gets it wrong, the first that does not, its loader, and its content.
WRONG = {
    "nulls.jsonl": ((2, 0), (5, 2), "json", '{"a": [null, null]}\n{"a": [null, 1]}\n'),
    "keys.json": ((2, 5), (2, 12), "json", '[{"a": 1}, {"a": 2, "b": 3}]'),
    "floats.json": ((2, 20), (4, 7), "json", '[{"a": 0.3}]'),
    "decimals.json": ((4, 7), (6,), "json", '[{"a": 1e-12}]'),
    "integers.json": ((2, 20), (4, 7), "json", '[{"a": 1152921504606846977}, {"a": null}]'),
    "samples.tar": ((2, 16), (3, 0, 1), "webdataset", "./1.txt ./2.txt"),
}
RIGHT = {
    "lists.jsonl": ((2, 0), "json", '{"a": [1, null], "f": 0.3}\n{"a": [null, 1], "f": 1e-12}\n'),
    "array.json": ((2, 5), "json", '[{"a": 0.5}, {"a": null}, {"a": 2.0}]'),
    "integers.json": ((2, 5), "json", '[{"a": 1152921504606846977}, {"a": 1}]'),
    "rows.csv": ((2, 0), "csv", "a,b\n1,x\n"),
    "samples.tar": ((2, 16), "webdataset", "folder/1.txt folder/2.txt"),
}


def load(folder, files, cache="cache"):
    """By file: the rows, the fingerprint of a map of them, and the bytes of the build."""
    import datasets

    answers = {}
    for name, (loader, text) in files.items():
        if not (file := folder / name).exists():
            members = [(path, tarfile.REGTYPE, "text") for path in text.split()]
            file.write_bytes(security.tar_of(members) if loader == "webdataset" else text.encode())
        rows = datasets.load_dataset(
            loader, data_files=str(file), split="train", cache_dir=str(folder / cache)
        )
        digest = hashlib.sha1(Path(rows.cache_files[0]["filename"]).read_bytes()).hexdigest()
        answers[name] = [repr(list(rows)), rows.map(dict)._fingerprint, digest]
    return answers


@pytest.mark.brief
def test_a_build_that_stock_got_wrong_is_made_again(jobs):
    files = {name: each[2:] for name, each in WRONG.items() if each[0] <= release() < each[1]}
    if release("pyarrow") >= (27,):  # It reads these lists right.
        files.pop("nulls.jsonl", None)
    stock, first, again = (jobs.run(load, files=files, stock=way).value for way in (True, False, False))
    assert files and first == again
    for name in files:
        assert first[name][0] != stock[name][0] and first[name][1] != stock[name][1], name


@pytest.mark.brief
def test_a_build_that_stock_gets_right_keeps_its_bytes_and_fingerprint(jobs):
    files = {name: each[1:] for name, each in RIGHT.items() if release() >= each[0]}
    stock = jobs.run(load, files=files, stock=True).value
    assert jobs.run(load, files=files).value == stock
    cold = jobs.run(load, files=files, cache="other").value
    assert [each[::2] for each in cold.values()] == [each[::2] for each in stock.values()]


@pytest.mark.brief
@pytest.mark.skipif(not (2, 5) <= release() < (2, 12), reason="drops no keys")
def test_a_late_key_that_arrow_cannot_hold_is_still_left_out(jobs):
    lists, objects = "[" * 64 + "1" + "]" * 64, '{"a": ' * 400 + "1" + "}" * 400
    late = rf'"b": "\ud83d", "\ud83d": 3, "c": {lists}, "d": {objects}'
    files = {"keys.json": ("json", '[{"a": 1}, {"a": 2, ' + late + "}]")}
    assert jobs.run(load, files=files).value["keys.json"][0] == repr([{"a": 1}, {"a": 2}])


def load_a_large_late_key(folder):
    import datasets

    with (folder / "keys.json").open("w") as file:
        file.writelines(['{"rows": [{"a": 1}', *[f', {{"a": 2, "b": "{"x" * 2**20}"}}'] * 2100, "]}"])
    return datasets.load_dataset("json", data_files=file.name, field="rows", split="train").shape


@pytest.mark.long
@pytest.mark.skipif(not (2, 5) <= release() < (2, 12), reason="drops no keys")
def test_a_late_key_with_more_text_than_one_array_holds_is_kept(jobs):
    assert list(jobs.start(load_a_large_late_key).wait(300).value) == [2101, 2]


def export_an_empty_object(folder):
    import datasets

    (file := folder / "keys.json").write_text('[{"a": 1}, {"a": 2, "b": {}}]')
    rows = datasets.load_dataset("json", data_files=str(file), split="train")
    rows.to_parquet(str(folder / "rows.parquet"))
    return rows.column_names


@pytest.mark.brief
@pytest.mark.skipif(not (2, 5) <= release() < (2, 12), reason="drops no keys")
def test_a_late_key_with_empty_objects_fails_no_export(jobs):
    assert jobs.both(export_an_empty_object) == [["a"]] * 2


def load_zipped_arrays(folder):
    import zipfile

    import datasets

    with zipfile.ZipFile(folder / "rows.zip", "w") as archive:
        archive.writestr("1.json", '[{"a": 1}, {"a": 2, "b": 1}]')
        archive.writestr("2.json", '[{"a": 3}, {"a": 4, "c": 1}]')
    rows = datasets.load_dataset("json", data_files=str(folder / "rows.zip"), split="train")
    return sorted(rows["a"])


@pytest.mark.brief
@pytest.mark.skipif(not (2, 5) <= release() < (2, 12), reason="drops no keys")
def test_late_keys_that_differ_within_an_archive_fail_no_load(jobs):
    assert jobs.run(load_zipped_arrays).value == [1, 2, 3, 4]


def load_late_keys_as_numbers(folder):
    import datasets

    (file := folder / "keys.json").write_text('[{"a": 1}, {"a": 2, "b": "n/a", "c": 3}]')
    features = datasets.Features({key: datasets.Value("int64") for key in "abc"})
    return datasets.load_dataset("json", data_files=str(file), features=features, split="train")[1]


@pytest.mark.brief
@pytest.mark.skipif(not (2, 11) <= release() < (2, 12), reason="fails on stock, or drops no keys")
def test_a_late_key_that_does_not_fit_its_feature_stays_null(jobs):
    assert jobs.run(load_late_keys_as_numbers).value == {"a": 2, "b": None, "c": 3}


def load_late_keys_with_a_card(folder):
    import datasets

    (data := folder / "d").mkdir()
    (data / "keys.json").write_text('[{"a": 1}, {"a": 2, "b": 3}]')
    (data / "README.md").write_text("---\ndataset_info:\n  features:\n  - name: a\n    dtype: int64\n---\n")
    return list(datasets.load_dataset(str(data), split="train"))


@pytest.mark.brief
@pytest.mark.skipif(not (2, 6) <= release() < (2, 12), reason="reads no card, or drops no keys")
def test_a_late_key_that_the_card_lacks_fails_no_load(jobs):
    assert jobs.run(load_late_keys_with_a_card).value == [{"a": 1}, {"a": 2}]


def hash_stream(folder):
    import datasets

    files = datasets.download.StreamingDownloadManager().iter_files("rows.txt")
    return datasets.fingerprint.Hasher.hash(files)


@pytest.mark.brief
@pytest.mark.skipif(not (2, 4) <= release() < (2, 15), reason="skips no hidden files")
def test_the_files_of_a_stream_keep_their_fingerprint(jobs):
    assert jobs.run(hash_stream).value == jobs.run(hash_stream, stock=True).value


def load_package(folder):
    import datasets

    (folder / "package").mkdir(exist_ok=True)
    (folder / "package" / "__init__.py").write_text('"""Data."""\n')
    (folder / "package" / "rows.txt").write_text("row\n")
    for name in ("._rows.txt", ".rows.txt.crc"):  # as macOS and Spark leave them
        (folder / "package" / name).write_bytes(b"\0\5\xff")
    files = sorted(map(str, (folder / "package").iterdir()))
    return list(datasets.load_dataset("text", data_files=files, split="train"))


@pytest.mark.brief
@pytest.mark.skipif(not (2, 4) <= release() < (2, 15), reason="skips no hidden files")
def test_a_hidden_file_that_is_no_data_is_still_skipped(jobs):
    assert jobs.both(load_package) == [[{"text": "row"}]] * 2


def load_beside_notes(folder):
    import datasets

    (folder / "rows.jsonl").write_text('{"a": 1}\n')
    (folder / "__meta.jsonl").write_text('{"name": "notes"}\n')
    return list(datasets.load_dataset("json", data_files=str(folder / "*.jsonl"), split="train"))


@pytest.mark.brief
@pytest.mark.skipif(not (2, 4) <= release() < (2, 15), reason="skips no hidden files")
def test_a_file_with_underscores_that_a_pattern_takes_along_is_still_skipped(jobs):
    assert jobs.run(load_beside_notes).value == [{"a": 1}]


def load_a_listing(folder, rows):
    import datasets

    (folder / rows).parent.mkdir(exist_ok=True)
    (folder / rows).write_text('{"a": 1}\n')
    (folder / ".meta.json").write_text('{"name": "notes"}\n')
    files = [str(folder / ".meta.json"), str(folder / rows)]
    return list(datasets.load_dataset("json", data_files=files, split="train"))


@pytest.mark.skipif(not (2, 4) <= release() < (2, 15), reason="skips no hidden files")
@pytest.mark.parametrize(
    "rows", [pytest.param("rows.jsonl", marks=pytest.mark.brief), "part/rows.json", "part-0000"]
)
def test_a_hidden_file_beside_other_data_is_skipped_with_a_warning(jobs, rows):
    ended = jobs.run(load_a_listing, rows=rows)
    assert ended.value == [{"a": 1}] and "Rename any that hold rows" in ended.output


def generate_from_a_stream(folder):
    import datasets

    (folder / "1.jsonl").write_text('{"a": 1, "b": 2}\n')
    (folder / "2.jsonl").write_text('{"a": 1}\n')

    def rows():
        for row in datasets.load_dataset("json", data_files=str(folder / "*.jsonl"), streaming=True)["train"]:
            yield {"b": row.get("b", 7)}

    return list(datasets.Dataset.from_generator(rows))


@pytest.mark.brief
@pytest.mark.skipif(not (2, 5) <= release() < (3, 0, 1), reason="has no such build, or fills by itself")
def test_a_stream_that_is_read_during_a_build_keeps_its_keys(jobs):
    assert jobs.run(generate_from_a_stream).value == [{"b": 2}, {"b": 7}]


def load_singles(folder):
    import datasets

    if not (file := folder / "floats.json").exists():
        file.write_text('[{"a": 0.3}]')
    features = datasets.Features(a=datasets.Value("float32"))
    return datasets.load_dataset("json", data_files=str(file), features=features)["train"]._fingerprint


@pytest.mark.brief
@needs("datasets", 2, 20)
def test_floats_of_single_precision_keep_their_build(jobs):
    assert jobs.run(load_singles, stock=True).value == jobs.run(load_singles).value


def reopen(folder):
    import datasets

    (file := folder / "nulls.jsonl").write_text('{"a": [null, null]}\n{"a": [null, 1]}\n')
    datasets.load_dataset("json", data_files=str(file))
    return list(datasets.load_dataset_builder("json", data_files=str(file)).as_dataset("train"))


@pytest.mark.brief
def test_a_new_builder_finds_the_corrected_build(jobs):
    assert jobs.run(reopen).value == [{"a": [None, None]}, {"a": [None, 1]}]


def replace_and_load(folder, numbers):
    import time

    import datasets

    for number in numbers:
        time.sleep(0.03)  # A file's times move in ticks.
        (folder / "rows.tar").write_bytes(security.tar_of([("rows.txt", tarfile.REGTYPE, number)]))
        datasets.load_dataset("text", data_files=str(folder / "rows.tar"), cache_dir=str(folder / "cache"))
    loaded = datasets.load_dataset(
        "text", data_files=str(folder / "rows.tar"), cache_dir=str(folder / "cache")
    )
    return list(loaded["train"])


@pytest.mark.brief
@pytest.mark.skipif(not (2, 4) <= release() < (2, 19), reason="its loaders do not extract a tar")
def test_a_build_from_a_stale_extraction_is_made_again(jobs):
    assert jobs.run(replace_and_load, numbers=["1", "2"], stock=True).value == [{"text": "1"}]
    assert jobs.run(replace_and_load, numbers=[]).value == [{"text": "2"}]
