"""Symbolic links add rows to a load, and never take away or double what stock finds."""

import random
from pathlib import Path

import pytest
from jobs import needs, release

pytestmark = [
    needs("datasets", 2, 14),
    pytest.mark.skipif(release() >= (3, 3), reason="follows links by itself"),
]


def find_files(folder, seeds):
    """For generated folders and several ways to name them: the loader, and the files of each split."""
    import datasets

    def found(*arguments, **options):
        try:
            builder = datasets.load_dataset_builder(*arguments, **options)
        except (FileNotFoundError, ValueError):
            return None
        files = {
            str(split): [[str(Path(file).relative_to(folder)), Path(file).resolve().name] for file in each]
            for split, each in builder.config.data_files.items()
        }
        return [builder.name, files]

    rows = "rows more train train2 test dev x/rows x/train test/rows data/train-00000-of-00001 .store/rows"
    others = "train.py eval.py LICENSE metadata.csv test.csv vocab.txt train_log.out latest a.png"
    answers = {}
    for seed in seeds:
        chance, data, real = random.Random(seed), folder / str(seed) / "d", []
        names = [f"{name}.jsonl" for name in chance.sample(rows.split(), chance.randint(1, 4))]
        for number, name in enumerate(names + chance.sample(others.split(), chance.randint(0, 2))):
            (file := data / name).parent.mkdir(parents=True, exist_ok=True)
            kind = chance.choice(["file", "file", "link", "alias" if real else "link"])
            target = {"file": file, "link": data.parent / f"blob{number}", "alias": real and real[-1]}[kind]
            target.write_text('{"a": 1}\n')
            real.append(file) if kind == "file" else file.symlink_to(target)
        ways = {
            "folder": lambda data=data: found(str(data)),
            "data_dir": lambda data=data: found("json", data_dir=str(data)),
            "*": lambda data=data: found("json", data_files=f"{data}/*"),
            "**": lambda data=data: found("json", data_files=f"{data}/**"),
        }
        for name, way in ways.items():
            answers[f"{seed} {name}"] = way()
        assert ways["folder"]() == answers[f"{seed} folder"], seed
    return answers


def are_rows(answer):
    """Whether a build would work."""
    splits = answer[1].values() if answer else [[]]
    return all(files and all(name.endswith(".jsonl") for name, _ in files) for files in splits)


def keeps(stock, patched):
    if not are_rows(patched) or patched[0] != stock[0]:
        return False
    for split, files in stock[1].items():
        ours = patched[1].get(split, [])
        added = [target for name, target in ours if [name, target] not in files]
        if [file for file in ours if file in files] != files or set(added) & {each[1] for each in files}:
            return False
    return True


@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 600), marks=pytest.mark.long)])
def test_generated_folders_keep_stocks_loader_splits_and_files(jobs, seeds):
    pytest.importorskip("fsspec", minversion="2023.10.0")
    folders = {way: jobs.folder / way for way in ("stock", "patch")}
    started = [
        jobs.start(find_files, stock=way == "stock", folder=folder, seeds=list(seeds))
        for way, folder in folders.items()
    ]
    stock, patched = (job.wait(500).value for job in started)
    working = [key for key in stock if are_rows(stock[key])]
    assert {key: (stock[key], patched[key]) for key in working if not keeps(stock[key], patched[key])} == {}
    assert sum(stock[key] != patched[key] for key in working) > len(seeds) / 10  # Links were read.


def load_beside_a_link(folder):
    import datasets

    if not (folder / "1.txt").exists():
        (folder / "1.txt").write_text("row\n")
        (folder / "latest.txt").symlink_to("1.txt")
    return list(datasets.load_dataset("text", data_files=str(folder / "*.txt"), split="train"))


@pytest.mark.brief
def test_a_link_to_a_file_of_the_same_pattern_doubles_no_rows(jobs):
    stock, patched = jobs.both(load_beside_a_link)
    assert stock == patched


def resolve_beside_a_link(folder):
    from datasets.data_files import resolve_pattern

    (folder / "1.txt").write_text("row\n")
    (folder / "latest.txt").symlink_to("1.txt")
    return [Path(file).name for file in resolve_pattern("*.txt", str(folder))]


@pytest.mark.brief
def test_a_job_that_resolves_a_pattern_itself_gets_no_double(jobs):
    pytest.importorskip("fsspec", minversion="2023.10.0")
    assert jobs.run(resolve_beside_a_link).value == ["1.txt"]


def load_with_links(folder):
    import datasets

    for number, name in enumerate(("v1/rows.jsonl", ".store/more.jsonl")):
        (file := folder / "data" / name).parent.mkdir(parents=True)
        file.write_text(f'{{"a": {number}}}\n')
    links = {"latest.jsonl": "v1/rows.jsonl", "v1/all.json": "rows.jsonl", "more.jsonl": ".store/more.jsonl"}
    for name, target in links.items():
        (folder / "data" / name).symlink_to(target)
    return sorted(datasets.load_dataset(str(folder / "data"), split="train")["a"])


@pytest.mark.brief
def test_a_link_from_another_folder_doubles_no_rows(jobs):
    pytest.importorskip("fsspec", minversion="2023.10.0")
    assert jobs.run(load_with_links).value == [0, 1]


def load_layout(folder, layout, patterns=None):
    """A number in the layout is a file with that row, and a text is a link."""
    import datasets

    for name, content in layout.items():
        (file := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            file.symlink_to(content)
        else:
            file.write_text(f'{{"a": {content}}}\n')
    files = patterns and [str(folder / pattern) for pattern in patterns]
    loaded = datasets.load_dataset("json" if files else str(folder / "d"), data_files=files)
    assert {type(file) for rows in loaded.values() for file in rows.info.download_checksums} == {str}
    return {split: sorted(rows["a"]) for split, rows in loaded.items()}


@pytest.mark.brief
@pytest.mark.parametrize(
    ("layout", "patterns", "rows"),
    [
        ({"d/train.jsonl": 1, "d/training.jsonl": "train.jsonl"}, None, [1]),
        ({"d/1.jsonl": 1, "d/latest": "1.jsonl"}, ["d/*"], [1]),
        ({"a/1.jsonl": 1, "b/1.jsonl": "../a/1.jsonl", "b/2.jsonl": 2}, ["a/*", "b/*"], [1, 2]),
        ({"blob": 1, "d/1.jsonl": "../blob", "d/latest.jsonl": "1.jsonl"}, None, [1]),
        ({"blob": 1, "d/1.jsonl": "../blob", "d/2.jsonl": "../blob"}, None, [1, 1]),
    ],
)
def test_a_link_to_a_file_of_the_same_split_doubles_no_rows(jobs, layout, patterns, rows):
    pytest.importorskip("fsspec", minversion="2023.10.0")
    assert jobs.run(load_layout, layout=layout, patterns=patterns).value == {"train": rows}


@pytest.mark.brief
@pytest.mark.parametrize(
    ("layout", "splits"),
    [
        ({"d/rows.jsonl": 1, "blob": 2, "d/test.jsonl": "../blob"}, {"train": [1]}),
        ({"d/1.jsonl": 1, "d/2.jsonl": 2, "d/train.jsonl": "2.jsonl"}, {"train": [1, 2]}),
        ({"d/train.jsonl": 1, "blob": 2, "d/test.jsonl": "../blob"}, {"train": [1], "test": [2]}),
        ({"d/LICENSE": 1, "blob": 2, "d/test.jsonl": "../blob"}, {"test": [2]}),
    ],
)
def test_a_link_takes_no_split_or_file_away(jobs, layout, splits):
    pytest.importorskip("fsspec", minversion="2023.10.0")
    assert jobs.run(load_layout, layout=layout).value == splits


def load_a_config_beside_a_link(folder):
    import datasets

    if not (rows := folder / "d" / "x" / "rows.jsonl").exists():
        rows.parent.mkdir(parents=True)
        rows.write_text('{"a": 1}\n')
        (folder / "blob").write_text('{"a": 2}\n')
        rows.with_name("test.jsonl").symlink_to("../../blob")
        (folder / "d" / "README.md").write_text("---\nconfigs:\n- config_name: x\n  data_dir: x\n---\n")
    loaded = datasets.load_dataset(str(folder / "d"))
    return {split: [list(rows["a"]), rows._fingerprint] for split, rows in loaded.items()}


@pytest.mark.brief
def test_a_config_whose_links_are_skipped_keeps_its_fingerprint(jobs):
    pytest.importorskip("fsspec", minversion="2023.10.0")
    stock, patched = jobs.both(load_a_config_beside_a_link)
    assert stock == patched


@pytest.mark.parametrize(
    ("link", "patterns"),
    [
        pytest.param("eval.py", None, marks=pytest.mark.brief),
        ("test.csv", None),
        ("vocab.txt", ["d/*"]),
        ("metadata.csv", ["d/*"]),
        ("LICENSE", ["d/*"]),
    ],
)
def test_a_link_of_another_format_is_skipped_with_a_warning(jobs, link, patterns):
    pytest.importorskip("fsspec", minversion="2023.10.0")
    layout = {"d/train.jsonl": 1, "blob": 2, f"d/{link}": "../blob"}
    ended = jobs.run(load_layout, layout=layout, patterns=patterns)
    assert ended.value == {"train": [1]} and "are skipped" in ended.output


def test_a_linked_script_beside_a_script_makes_no_split(jobs):
    pytest.importorskip("fsspec", minversion="2023.10.0")
    layout = {"d/train.jsonl": 1, "d/train.py": 3, "blob": 2, "d/eval.py": "../blob"}
    assert jobs.run(load_layout, layout=layout).value == {"train": [1]}


def load_thrice_beside_links(folder):
    import datasets

    (data := folder / "d").mkdir()
    (data / "train.jsonl").write_text('{"a": 1}\n')
    (folder / "blob").write_text('{"a": 2}\n')
    for name in ("train.py", "train2.jsonl", "test.jsonl"):
        (data / name).symlink_to("../blob")
    loads = [datasets.load_dataset(str(data)) for _ in range(3)]
    return [{split: list(rows["a"]) for split, rows in loaded.items()} for loaded in loads]


def test_each_load_of_a_folder_skips_the_same_links(jobs):
    pytest.importorskip("fsspec", minversion="2023.10.0")
    assert jobs.run(load_thrice_beside_links).value == [{"train": [1]}] * 3


def find_beside_links(folder, layouts):
    """A name after an `@` is a link."""
    import zipfile

    import datasets

    answers = {}
    for number, layout in enumerate(layouts):
        if not (data := folder / str(number) / "d").exists():
            for name in layout.split():
                (file := data / name.lstrip("@")).parent.mkdir(parents=True, exist_ok=True)
                if name.startswith("@"):
                    file.symlink_to(data.parent / file.name)
                with zipfile.ZipFile(file, "w") as archive:  # Only an archive is opened.
                    archive.writestr("rows.jsonl", '{"a": 1}\n')
        builder = datasets.load_dataset_builder(str(data))
        found = builder.config.data_files
        splits = {str(split): [Path(file).name for file in found[split]] for split in found}
        answers[layout] = [builder.name, splits]
    return answers


def test_links_that_would_change_the_loader_or_fail_it_are_skipped(jobs):
    layouts = [
        "train.zip @eval.py",
        "1.jsonl 2.jsonl requirements.txt @vocab.txt @merges.txt",
        "1.parquet notes.txt @vocab.txt",
        "train.csv @test.tsv",
        "1.csv @2.tsv",
        "a.png metadata.csv @metadata.jsonl",
        "1.parquet cover.png @metadata.csv",
        "train/a.png @test/metadata.csv",
        "train/a.png test/b.png @metadata.csv",
        "train/a.png train/metadata.csv @test/b.png",
        "metadata.csv @a.png",
    ]
    stock, patched = jobs.both(find_beside_links, layouts=layouts)
    assert stock == patched


def test_a_folder_made_wholly_of_links_keeps_its_metadata(jobs):
    pytest.importorskip("fsspec", minversion="2023.10.0")
    [found] = jobs.run(find_beside_links, layouts=["@train/a.png @metadata.csv"]).value.values()
    assert found == ["imagefolder", {"train": ["a.png", "metadata.csv"]}]
