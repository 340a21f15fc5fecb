"""The cures for newer dependencies and data, where stock works in part and must be matched."""

import json

import pytest
from jobs import needs, release

from hfpatch._commands.scenarios import hub

pytestmark = pytest.mark.brief


@needs("datasets", 2, 6)
def test_a_list_of_fixed_length_is_read_as_stock_reads_it_where_stock_can(jobs):
    def job(folder):
        import datasets
        import pyarrow.parquet

        def load(name, table, card=None):
            (folder / name).mkdir()
            pyarrow.parquet.write_table(table, folder / name / "data.parquet")
            if card:
                about = {"dataset_info": {"features": [{"name": "v", "list": card, "length": 2}]}}
                (folder / name / "README.md").write_text(f"---\n{json.dumps(about)}\n---\n")
            return datasets.load_dataset(str(folder / name), split="train")

        def column(rows, item, length=-1):
            return pyarrow.table({"v": pyarrow.array(rows, pyarrow.list_(item, length))})

        dicts = column([[{"k": 1}, {"k": 2}]], pyarrow.struct({"k": pyarrow.int32()}), 2)
        seen = []
        for call in (
            lambda: load("null", column([[1, 2], None], pyarrow.float32()), "float32"),
            lambda: load("fixed", column([[1, 2]], pyarrow.float32(), 2), "float32"),
            lambda: datasets.Dataset(dicts),
            lambda: load("card", dicts, [{"name": "k", "dtype": "int32"}]),
            lambda: load("plain", dicts),
        ):
            try:
                seen.append([list((data := call())["v"]), repr(data.features)])
            except Exception:
                seen.append(None)
        return seen

    stock, patched = jobs.both(job)
    assert [rows for rows, _ in patched] == [[[1, 2], None], [[1, 2]], *[[[{"k": 1}, {"k": 2}]]] * 3]
    assert any(stock) and all(theirs in (None, ours) for theirs, ours in zip(stock, patched))


@pytest.mark.skipif(release() >= (4, 7), reason="has the feature")
def test_text_that_looks_like_json_stays_text_through_a_map(jobs):
    def job():
        import datasets

        features = datasets.Features.from_dict({"v": {"_type": "Json"}})
        data = datasets.Dataset.from_dict({"v": ['"12"', '"[1]"', "12"]}, features=features)
        return [row["v"] for row in data.map(lambda row: {"v": row["v"]})]

    assert jobs.run(job).value == ["12", "[1]", 12]


@pytest.mark.brief
@pytest.mark.skipif(not (2, 4) <= release() < (4, 7), reason="has the feature, or loads no file offline")
def test_json_values_keep_their_own_keys_from_a_file_and_a_jobs_own_json_feature_is_left_alone(jobs):
    def job(folder):
        import dataclasses

        import datasets
        import pyarrow

        values = [{"a": 1}, {"b": 2, "d": 1.5}, "12", None, [1, "a"]]
        (folder / "a.jsonl").write_text("".join(json.dumps({"v": v, "n": 1}) + "\n" for v in values))
        described = {"v": {"_type": "Json"}, "n": {"_type": "Value", "dtype": "int64"}}
        features = datasets.Features.from_dict(described)
        data = datasets.Dataset.from_json(str(folder / "a.jsonl"), features=features)
        assert data[:]["v"] == values

        # An old pyarrow reads a Parquet file's JSON as bytes.
        about = json.dumps({"info": {"features": {"v": described["v"]}}})
        if hasattr(pyarrow, "json_"):
            texts = datasets.Dataset.from_dict({"v": ["123", "abc"]})
            assert texts.cast_column("v", features["v"])[:]["v"] == ["123", "abc"]
        else:
            table = pyarrow.table({"v": [b"[1]", None]}).replace_schema_metadata({"huggingface": about})
            assert datasets.Dataset(table).to_dict()["v"] == [[1], None]

        @dataclasses.dataclass
        class Json(datasets.TranslationVariableLanguages):
            _type: str = dataclasses.field(default="Json", init=False)

            def __call__(self):
                return pyarrow.string()

            def encode_example(self, value):
                return json.dumps(value)

        vars(datasets.features.features).get("_FEATURE_TYPES", vars(datasets.features.features))["Json"] = (
            Json
        )
        own = datasets.Dataset.from_dict({"v": [[2]]}, features=datasets.Features(v=Json()))
        return own.data["v"].to_pylist()

    assert jobs.run(job).value == ["[2]"]


@pytest.mark.skipif(release() >= (5, 1), reason="is not patched")
def test_a_split_record_with_an_unknown_field_opens(jobs):
    def job():
        import contextlib

        import datasets

        with contextlib.suppress(TypeError):
            record = {"name": "train", "dataset_name": "d", "num_examples": 3, "a_later_field": [1]}
            return datasets.SplitDict.from_split_dict([record])["train"].num_examples

    assert jobs.both(job) == [None, 3]


@needs("pandas", 3)
@needs("datasets", 2, 3)
def test_the_strings_of_pandas_3_behave_as_those_of_pandas_2(jobs):
    def job(folder, is_strict):
        import datasets
        import pandas

        def load(kind, text):
            (folder / kind).write_text(text)
            return datasets.load_dataset(kind, data_files=str(folder / kind), split="train")

        def cast(values, feature):
            data = datasets.Dataset.from_pandas(pandas.DataFrame({"v": values}))
            return data.cast_column("v", feature).data["v"].to_pylist()

        parts = [load("csv", "v,n\na,1\nb,2\n"), load("json", '{"v": "c", "n": 3}\n')]
        seen = []
        for call in (
            lambda: cast(["1", "2", "3"], datasets.ClassLabel(names=list("12345"))),
            lambda: cast(["yes", None], datasets.ClassLabel(names=["no", "yes"])),
            lambda: cast(
                ["1", "0", "-100"][: 2 if is_strict else 3], datasets.ClassLabel(names=["no", "yes"])
            ),
            lambda: cast(["a.png"], datasets.Image(decode=False)),
            lambda: cast(["a.wav"], datasets.Audio(decode=False)),
            lambda: list(datasets.concatenate_datasets([parts[0].select([1, 0]), parts[1]])["v"]),
            lambda: list(datasets.interleave_datasets(parts[::-1])["v"]),
            lambda: datasets.concatenate_datasets(parts[:1] * 2).features["v"].dtype,
        ):
            try:
                seen.append(call())
            except Exception:
                seen.append("fails")
        return seen

    stock, patched = jobs.both(job, is_strict=release() >= (5, 2))
    assert stock[2] in ([1, 0], [1, 0, -100])
    files = [[{"bytes": None, "path": name}] for name in ("a.png", "a.wav")]
    assert patched == [stock[0], [1, None], stock[2], *files, ["b", "a", "c"], ["c", "a"], "large_string"]
    assert stock[5] == "fails"


@needs("datasets", 2, 16)
def test_a_dataset_that_the_hub_has_renamed_is_found_offline_by_its_former_name(jobs):
    def online(folder):
        with hub.serving() as datasets:
            return list(datasets.load_dataset("former_name", split="train", cache_dir=str(folder)))

    def offline(folder):
        import datasets

        return list(datasets.load_dataset("former_name", split="train", cache_dir=str(folder)))

    assert jobs.run(online).value == jobs.run(offline).value == hub.ROWS


def test_the_hooked_helpers_take_their_arguments_by_name(jobs):
    def job():
        import datasets
        import pyarrow

        kind = datasets.Value("int32")
        cast = datasets.table.cast_array_to_feature(pyarrow.array([1]), feature=kind)
        return datasets.features.features.decode_nested_example(schema=kind, obj=1), cast.to_pylist()

    assert jobs.both(job) == [[1, [1]]] * 2
