"""mixed-json: JSON whose fields change type comes back as it was written."""

import gzip
import itertools
import json
import os

import pytest
from jobs import release

from hfpatch._commands.scenarios import harness

pytestmark = [
    pytest.mark.skipif(not (2, 14) <= release() < (4, 7), reason="is not patched"),
    pytest.mark.slow,
]

CALL = {"name": "add", "arguments": {"a": 1, "b": [0.3, None]}}
PLAIN = [{"id": f"a{n}", "n": n, "turns": [{"role": "user", "content": "Grüß"}]} for n in range(4)]
MIXED = [
    {"id": 2, "n": 4, "turns": [{"role": "user", "content": [{"type": "text", "text": "[1]"}]}]},
    {"id": None, "n": 5, "turns": [{"role": "tool", "content": CALL}, {"role": "user", "content": None}]},
    {"id": "x", "n": 6, "turns": []},
]
ROWS = [*PLAIN, *MIXED]


def write(folder, name, rows):
    (folder / name).write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def loaded(jobs, names, stock=False, **options):
    job = f"""
        import hfpatch, datasets, json, pathlib
        files = [{str(jobs.folder)!r} + "/" + name for name in {names!r}]
        options = dict({options!r}, split="train", cache_dir={str(jobs.folder / "cache")!r})
        try:
            found = list(datasets.load_dataset("json", data_files=files, **options))
        except Exception as error:
            found = [type(error).__name__, str(error)]
        pathlib.Path("result").write_text(json.dumps(found))
    """
    return jobs.run(job, stock=stock).value


@pytest.mark.brief
def test_the_rows_survive_workers_a_filter_a_save_and_an_export(jobs):
    def job(folder):
        import datasets

        files = [str(folder / "plain.jsonl"), str(folder / "mixed.jsonl")]
        data = datasets.load_dataset("json", data_files=files, split="train", num_proc=2)
        mapped = data.map(lambda row: {"turns": row["turns"], "count": len(row["turns"])}, num_proc=2)
        kept = mapped.filter(lambda row: row["n"] != 1).remove_columns("count")
        kept.save_to_disk(str(folder / "saved"))
        kept.to_json(str(folder / "out.jsonl"))
        exported = list(map(json.loads, (folder / "out.jsonl").read_text().splitlines()))
        return list(data), list(datasets.load_from_disk(str(folder / "saved"))), exported

    write(jobs.folder, "plain.jsonl", PLAIN), write(jobs.folder, "mixed.jsonl", MIXED)
    assert jobs.start(job, stock=True).wait(check=False).code == 1
    rows, saved, exported = jobs.run(job).value
    kept = [row for row in ROWS if row["n"] != 1]
    assert (rows, saved, exported) == (ROWS, kept, kept)


@pytest.mark.parametrize("form", ["array", "field", "gzip", "indented"])
def test_each_form_of_file_gives_the_rows(jobs, form):
    lines = "\n".join(map(json.dumps, ROWS))
    texts = {"array": json.dumps(ROWS), "field": json.dumps({"data": ROWS}), "gzip": lines}
    text = texts.get(form, "\n".join(json.dumps(row, indent=2) for row in ROWS)).encode()
    name = "rows.json.gz" if form == "gzip" else "rows.json"
    (jobs.folder / name).write_bytes(gzip.compress(text) if form == "gzip" else text)
    options = {"field": "data"} if form == "field" else {}
    assert loaded(jobs, [name], **options) == ROWS


@pytest.mark.brief
def test_a_stream_goes_on_where_stock_fails_and_can_be_resumed_there(jobs):
    def job(folder):
        import datasets

        def make():
            files = [
                str(folder / name) for name in ("plain.jsonl", "late.jsonl", "mixed.jsonl", "last.jsonl")
            ]
            return datasets.load_dataset(
                "json", data_files=files, split="train", streaming=True, chunksize=200
            )

        first, second = make(), make()
        whole = list(first)
        if not hasattr(first, "state_dict"):
            return whole, whole, list(make().shuffle(seed=1, buffer_size=2).map(dict))
        before = list(itertools.islice(first, 10))
        second.load_state_dict(first.state_dict())
        return whole, before + list(second), list(make().shuffle(seed=1, buffer_size=2).map(dict))

    late = [*PLAIN, {**PLAIN[0], "n": 9}, *MIXED]
    for name, rows in {"plain": PLAIN, "late": late, "mixed": MIXED, "last": PLAIN}.items():
        write(jobs.folder, f"{name}.jsonl", rows)
    assert jobs.start(job, stock=True).wait(check=False).code == 1
    whole, resumed, shuffled = jobs.run(job).value
    assert whole == resumed == [*PLAIN, *late, *MIXED, *PLAIN]
    assert sorted(map(json.dumps, shuffled)) == sorted(map(json.dumps, whole))


@pytest.mark.brief
def test_files_that_workers_have_typed_apart_are_loaded_and_found_by_a_new_builder(jobs):
    def job(folder):
        import datasets

        files = [str(folder / name) for name in ("lists.jsonl", "texts.jsonl")]
        loads = [
            datasets.load_dataset("json", data_files=files, split="train", num_proc=n) for n in (2, None)
        ]
        datasets.load_dataset("json", data_files=files, download_mode="force_redownload")
        datasets.load_dataset_builder("json", data_files=files[::-1]).download_and_prepare()
        loads.append(datasets.load_dataset_builder("json", data_files=files[::-1]).as_dataset("train"))
        return [[row["x"] for row in each] for each in loads]

    write(jobs.folder, "lists.jsonl", [{"x": [5]}]), write(jobs.folder, "texts.jsonl", [{"x": "12"}])
    assert jobs.start(job, stock=True).wait(check=False).code == 1
    assert jobs.run(job).value == [[[5], "12"], [[5], "12"], ["12", [5]]]


def test_the_build_is_kept_follows_its_files_and_is_not_in_stocks_way(jobs):
    def builds():
        return {path: path.stat().st_ino for path in (jobs.folder / "cache").rglob("*.arrow")}

    names = ["plain.jsonl", "other.jsonl"]
    write(jobs.folder, "plain.jsonl", PLAIN), write(jobs.folder, "other.jsonl", MIXED[:1])
    failure = loaded(jobs, names, stock=True)
    assert loaded(jobs, names) == [*PLAIN, MIXED[0]]
    first = builds()
    assert loaded(jobs, names) == [*PLAIN, MIXED[0]] and builds() == first
    assert loaded(jobs, names, stock=True) == failure and isinstance(failure[0], str)
    assert not list((jobs.folder / "cache/json").rglob("dataset_info.json"))  # Stock looks there offline.
    write(jobs.folder, "other.jsonl", MIXED)
    assert loaded(jobs, names) == ROWS


def test_ranks_that_load_together_get_one_build(jobs):
    def job(folder):
        import datasets

        def rank(_):
            harness.gather(folder / "ready", 3, 30)
            files = [str(folder / "plain.jsonl"), str(folder / "mixed.jsonl")]
            data = datasets.load_dataset("json", data_files=files, split="train")
            return len(data), os.stat(data.cache_files[0]["filename"]).st_ino

        return harness.ranks(3, rank)

    write(jobs.folder, "plain.jsonl", PLAIN), write(jobs.folder, "mixed.jsonl", MIXED)
    first, *others = jobs.run(job).value
    assert first[0] == len(ROWS) and others == [first] * 2


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"id": [1]}\n{"id": "cut', "bad.jsonl cannot be read after row 1: Unterminated string"),
        ('{"id": [1]}\n{"id": 1, "more": 2}', "Row 2 of FOLDER/bad.jsonl has the field 'more'"),
        ('{"id": [1]}\n[2]', "Row 2 of FOLDER/bad.jsonl is not an object"),
        ('{"id": [1]}\n{"n": 1, "n": 2}', "has the field 'n' twice"),
        (
            '{"id": [1]}\n{"id": "\\ud800"}',
            "Row 2 of FOLDER/bad.jsonl has half of a surrogate pair in its field 'id'",
        ),
    ],
)
def test_bad_input_keeps_stocks_error_and_gains_its_place(jobs, text, said):
    write(jobs.folder, "plain.jsonl", PLAIN)
    (jobs.folder / "bad.jsonl").write_text(text)
    names = ["plain.jsonl", "bad.jsonl"]
    (kind, message), stock = loaded(jobs, names), loaded(jobs, names, stock=True)
    assert kind == stock[0] and said.replace("FOLDER", str(jobs.folder)) in message


def test_a_stream_that_is_cut_off_keeps_stocks_error_and_gains_its_place(jobs):
    (jobs.folder / "bad.jsonl").write_text('{"id": [1]}\n{"id": 1}\n{"id": "cut')
    (kind, message), stock = (loaded(jobs, ["bad.jsonl"], each, streaming=True) for each in (False, True))
    assert kind == stock[0] and "bad.jsonl cannot be read after row 2" in message


@pytest.mark.brief
def test_a_stream_whose_features_were_inferred_fails_and_alters_no_row(jobs):
    def job(folder):
        import datasets

        rows = datasets.load_dataset(
            "json", data_files=str(folder / "a.jsonl"), split="train", streaming=True
        )
        errors = []
        for each in (datasets.concatenate_datasets([rows.map(dict)] * 2), rows._resolve_features().map(dict)):
            try:
                list(each)
            except Exception as error:
                errors.append(type(error).__name__)
        return errors, len(list(rows))

    write(jobs.folder, "a.jsonl", [{"x": "a", "n": 1}] * 1100 + [{"x": [1], "n": 2.7}])
    errors, count = jobs.run(job).value
    assert errors == ["ArrowInvalid"] * 2 and count == 1101
