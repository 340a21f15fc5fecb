"""exact-values leaves right calls alone, and does not serve a wrong cast from the cache."""

import copy
import hashlib
import pickle

import pytest
from jobs import needs, release

pytestmark = needs("datasets")


def test_right_calls_keep_their_bytes_and_fingerprints(jobs):
    def job(folder):
        import datasets
        from datasets import Array2D, ClassLabel, Features, Sequence, Value
        from datasets.fingerprint import Hasher
        from datasets.table import cast_table_to_features, table_cast

        def features(number):
            described = {"ids": Sequence(Value(number)), "meta": {"n": Value(number)}, "y": ClassLabel(2)}
            return Features({**described, "grid": Array2D((1, 2), "int32")})

        rows = {"ids": [[1, 2], [], [3]], "meta": [{"n": 1}] * 3, "y": [0, 1, 0], "grid": [[[1, 2]]] * 3}
        made = datasets.Dataset.from_dict(rows, features("int64"))
        made.save_to_disk(str(folder / "saved"))
        data = datasets.load_from_disk(str(folder / "saved"))
        data._fingerprint = "saved"  # In old releases it has the path and time of the file in it.
        results = [made, data.cast(features("int32"), batch_size=2)]
        data.remove_columns("grid").to_json(str(folder / "out.json"))
        data.to_csv(str(folder / "out.csv"))
        files = sorted(path for path in folder.rglob("*") if path.suffix in (".arrow", ".csv", ".json"))
        named = (cast_table_to_features, table_cast)
        return {
            "fingerprints": [result._fingerprint for result in results],
            "files": {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in files},
            "hashes": [Hasher.hash(each) for each in (*named, data.features.encode_batch, data.features)],
            "pickled": pickle.loads(pickle.dumps(cast_table_to_features)) is cast_table_to_features,
        }

    stock, patched = jobs.both(job)
    assert patched == stock


@pytest.mark.brief
def test_a_wrong_cast_is_not_served_from_the_cache(jobs):
    def job(folder):
        import datasets
        import pyarrow

        # The first goes wrong on stock before 2.15, and the second from 2.17.
        pairs = pyarrow.array([[0, 9], [1, 2], [3, 4]], pyarrow.list_(pyarrow.int64(), 2))
        is_old = tuple(map(int, datasets.__version__.split(".")[:2])) < (2, 17)
        rows = pyarrow.table({"a": pairs if is_old else [[9], [1, 2], [3, 4], [5]]})
        if not (folder / "in.arrow").exists():
            with pyarrow.ipc.new_stream(str(folder / "in.arrow"), rows.schema) as writer:
                writer.write_table(rows)
        data = datasets.Dataset.from_file(str(folder / "in.arrow")).select([1, 2])
        features = datasets.Features({"a": datasets.Sequence(datasets.Value("int64"), -1 if is_old else 2)})
        cast = data.cast(features)
        named = data.cast(features, cache_file_name=str(folder / "named.arrow"))
        return [cast[:]["a"], cast.map(lambda row: {"b": row["a"]})[:]["b"], named[:]["a"]]

    right, stock = [[1, 2], [3, 4]], jobs.run(job, stock=True).value
    if stock[0] == right:
        pytest.skip("this release and its pyarrow get both casts right")
    patched = jobs.run(job)
    assert patched.value == [right, right, stock[2]]
    assert patched.output.count("named.arrow holds a cast") == 1


def test_a_cast_that_cannot_be_made_raises_stocks_error_and_what_is_left_is_said(jobs):
    def job(folder):
        import datasets
        from datasets import Features, Sequence, Value

        data, errors = datasets.Dataset.from_dict({"a": [["x"], None], "b": [{"k": 1}, None]}), []
        for name, feature in (
            ("a", Sequence(Value("int32"))),
            ("a", Value("int32")),
            ("b", {"j": Value("int8")}),
        ):
            try:
                data.cast(Features({**data.features, name: feature}))
            except Exception as error:
                errors.append(type(error).__name__)
        datasets.Dataset.from_dict({"id": [2**60 + 1, None]}).with_format("numpy")[:]
        return errors

    started = [jobs.start(job, stock=True), jobs.start(job)]
    stock, patched = (each.wait() for each in started)
    assert patched.value == stock.value and len(stock.value) == 3
    assert patched.output.count("may lose digits") == 1


def test_ordinary_batches_get_only_the_quick_look(jobs):
    def job():
        import datasets
        from datasets import Features, Sequence, Value

        from hfpatch._fixes.values import nested_casts

        data, looks = datasets.Dataset.from_dict({"a": [[1], [2, 3]], "b": [{"c": ["x"]}] * 2}), []
        closer = nested_casts._cast
        nested_casts._cast = lambda *args: looks.append(1) or closer(*args)
        data.map(lambda batch: {"input_ids": batch["a"]}, batched=True, batch_size=1)
        data.cast(Features({**data.features, "a": Sequence(Value("int32"))}), batch_size=1)
        return len(looks)

    assert jobs.run(job).value == 0


@pytest.mark.skipif(release() >= (2, 19), reason="stock keeps the type")
def test_values_that_become_text_stay_so_with_a_warning(jobs):
    def job():
        import datasets

        data = datasets.Dataset.from_dict({"a": ["no", "maybe"]})
        return data.map(lambda row: {"a": row["a"] != "no" and "maybe"}, writer_batch_size=1)[:]["a"]

    ended = jobs.run(job)
    assert ended.value == ["false", "maybe"]
    assert ended.output.count("into text") == 1


@needs("pillow")
@pytest.mark.skipif(not (2, 8) <= release() < (2, 17), reason="other releases embed all files or none")
def test_a_saved_sequence_of_images_keeps_its_paths_with_a_warning(jobs):
    def job(folder):
        import datasets
        import PIL.Image

        PIL.Image.new("L", (1, 1)).save(path := str(folder / "a.png"))
        features = datasets.Features({"a": datasets.Sequence(datasets.Image(decode=False))})
        datasets.Dataset.from_dict({"a": [[path]]}, features).save_to_disk(str(folder / "saved"))
        return datasets.load_from_disk(str(folder / "saved"))[0]["a"] == [{"bytes": None, "path": path}]

    ended = jobs.run(job)
    assert ended.value and ended.output.count("saves only the paths") == 1


@pytest.mark.skipif(not (2, 17) <= release() < (4, 1), reason="other releases write this map soundly")
def test_a_corrupt_cache_of_a_map_gets_a_warning(jobs):
    def job(folder):
        import datasets
        from datasets import Features, Sequence, Value

        if not (folder / "in").exists():
            datasets.Dataset.from_dict({"a": [[1, 2], [3], [4], None]}).save_to_disk(str(folder / "in"))
        data = datasets.load_from_disk(str(folder / "in")).with_format("arrow")
        features = Features({"a": Sequence(Value("int32"))})
        mapped = data.map(copy.copy, batched=True, batch_size=2, features=features)
        try:
            return mapped.data.table.validate(full=True) is None
        except ValueError:
            return False

    is_sound = jobs.run(job, stock=True).value
    assert jobs.run(job).output.count("is corrupt") == (0 if is_sound else 1)


def test_a_cast_that_only_looks_suspect_keeps_its_fingerprint(jobs):
    def job():
        import datasets
        from datasets import Features, Sequence, Value

        data = datasets.Dataset.from_dict({"a": [[1.0], None, [float("nan")], [3.0], [4.0]]})
        features = Features({"a": Sequence(Value("float32"))})
        return data.select([3, 0, 4, 2]).cast(features, batch_size=2)._fingerprint

    stock, patched = jobs.both(job)
    assert patched == stock
