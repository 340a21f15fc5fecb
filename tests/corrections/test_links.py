"""Symbolic links are read where stock finds no data. Every other load is stock's, with a warning."""

import os
import random
import shutil
from pathlib import Path

import pytest
from jobs import needs, release

pytestmark = [
    pytest.mark.slow,
    needs("datasets", 2, 14),
    needs("fsspec", 2023, 10),
    pytest.mark.skipif(release() >= (3, 3), reason="follows links by itself"),
]


def find_files(folder, seeds, as_copies=False):
    """For generated folders and several ways to name them: the loader, and the files of each split."""
    import datasets

    def found(*arguments, **options):
        try:
            builder = datasets.load_dataset_builder(*arguments, **options)
        except (FileNotFoundError, ValueError):
            return None
        splits = {
            str(split): [str(Path(file).relative_to(folder)) for file in files]
            for split, files in builder.config.data_files.items()
        }
        return [builder.name, splits] if any(splits.values()) else None

    rows = "rows more train train2 test dev x/rows x/train test/rows data/train-00000-of-00001 .store/rows"
    others = "train.py eval.py LICENSE LICENSE.txt metadata.csv test.csv vocab.txt train_log.out latest a.png"
    answers = {}
    for seed in seeds:
        chance, data, real = random.Random(seed), folder / str(seed) / "d", []
        names = [f"{name}.jsonl" for name in chance.sample(rows.split(), chance.randint(1, 4))]
        for number, name in enumerate(names + chance.sample(others.split(), chance.randint(0, 2))):
            (file := data / name).parent.mkdir(parents=True, exist_ok=True)
            kind = chance.choice(["file", "link", "alias" if real else "link"])
            target = {"file": file, "link": data.parent / f"blob{number}", "alias": real and real[-1]}[kind]
            target.write_text('{"a": 1}\n')
            if kind == "file":
                real.append(file)
            elif as_copies:
                shutil.copy(target, file)
            else:
                file.symlink_to(target)
        answers[f"{seed} folder"] = found(str(data))
        answers[f"{seed} data_dir"] = found("json", data_dir=str(data))
        for pattern in ("*", "**"):
            answers[f"{seed} {pattern}"] = found("json", data_files=f"{data}/{pattern}")
        assert found(str(data)) == answers[f"{seed} folder"], seed
    return answers


@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 600), marks=pytest.mark.long)])
def test_a_generated_folder_gives_stocks_files_or_else_those_of_a_copy(jobs, seeds):
    started = [
        jobs.start(
            find_files,
            stock=way != "patch",
            folder=jobs.folder / way,
            seeds=list(seeds),
            as_copies=way == "copy",
        )
        for way in ("stock", "copy", "patch")
    ]
    stock, copied, patched = (job.wait(500).value for job in started)
    assert patched == {key: stock[key] or copied[key] for key in stock}
    assert sum(stock[key] != patched[key] for key in stock) > len(seeds) / 10  # Links were read.
    assert sum(copied[key] != patched[key] for key in stock) > len(seeds) / 10  # Links were skipped.


def load_layouts(folder, layouts):
    """A name after an `@` is a link. The column of each file is the first letter of its name."""
    import datasets

    def rows(load, *arguments, **options):
        try:
            loaded = load(*arguments, **options)
            if not isinstance(loaded, dict):
                return list(loaded)
            return {split: list(each) for split, each in loaded.items()}
        except Exception as error:
            return type(error).__name__

    answers = []
    for number, (layout, card) in enumerate(layouts):
        (data := folder / str(number) / "d").mkdir(parents=True)
        for index, name in enumerate(layout.split()):
            (file := data / name.lstrip("@")).parent.mkdir(exist_ok=True)
            if name.startswith("@"):
                file.symlink_to(data.parent / f"blob{index}")
            file.write_text(f'{{"{file.name[0]}": {index}}}\n')
        if card:
            (data / "README.md").write_text(f"---\n{card}\n---\n")
        answers.append(
            {
                "built": rows(datasets.load_dataset, str(data)),
                "streamed": rows(datasets.load_dataset, str(data), streaming=True),
                "from_json": rows(datasets.Dataset.from_json, f"{data}/*.jsonl"),
                "configs": rows(datasets.get_dataset_config_names, str(data)),
            }
        )
    return answers


@pytest.mark.brief
def test_a_folder_whose_data_files_are_all_links_loads(jobs):
    card = "configs:\n- config_name: x\n  data_files: 't*.jsonl'"
    layouts = [("@train.jsonl @test.jsonl LICENSE", ""), ("@t1.jsonl @t2.jsonl", card)]
    stock, (guessed, named) = jobs.both(load_layouts, layouts=layouts)
    assert all(isinstance(error, str) for answer in stock for error in answer.values())
    assert guessed["built"] == guessed["streamed"] == {"train": [{"t": 0}], "test": [{"t": 1}]}
    assert named["built"] == named["streamed"] == {"train": [{"t": 0}, {"t": 1}]}
    assert (named["from_json"], named["configs"]) == ([{"t": 0}, {"t": 1}], ["x"])


@pytest.mark.brief
def test_a_link_beside_other_data_changes_no_load_and_is_warned_of(jobs):
    sizes = "dataset_info:\n  splits:\n  - name: train\n    num_examples: 1\n    num_bytes: 8"
    layouts = [
        ("a.jsonl @b.jsonl", ""),  # It has other columns.
        ("a1.jsonl @a2.jsonl", sizes),  # The card's sizes leave it out.
        ("a.jsonl @test.jsonl", ""),  # It would take `train` away.
        ("train.jsonl @test.csv", ""),  # It has another loader.
    ]
    stock = jobs.run(load_layouts, layouts=layouts, folder=jobs.folder / "stock", stock=True).value
    patched = jobs.run(load_layouts, layouts=layouts)
    assert patched.value == stock
    assert [len(answer["built"]["train"]) for answer in stock] == [1] * 4
    assert f"{jobs.folder}/0/d/b.jsonl are skipped" in patched.output


def load_by_name(folder):
    import datasets

    for name in ("1.txt", "blob"):
        (folder / name).write_text(f"{name}\n")
    (folder / "2.txt").symlink_to("blob")
    files = [str(folder / name) for name in ("1.txt", "2.txt")]
    return list(datasets.load_dataset("text", data_files=files, split="train")["text"])


def test_a_link_that_is_named_is_read_as_the_warning_says(jobs):
    ended = jobs.run(load_by_name)
    assert ended.value == ["1.txt", "blob"] and "are skipped" not in ended.output


def find_media(folder, layouts):
    """A name after an `@` is a link."""
    import datasets

    answers = []
    for number, layout in enumerate(layouts):
        data = folder / str(number) / "d"
        for name in layout.split():
            (file := data / name.lstrip("@")).parent.mkdir(parents=True, exist_ok=True)
            if name.startswith("@"):
                file.symlink_to(data.parent / file.name)
            file.write_text("file_name\n")
        builder = datasets.load_dataset_builder(str(data))
        found = builder.config.data_files
        answers.append([builder.name, {str(key): [Path(file).name for file in found[key]] for key in found}])
    return answers


def test_links_beside_media_or_metadata_change_no_loader_label_or_split(jobs):
    layouts = [
        "a.png metadata.csv @metadata.jsonl",
        "1.parquet cover.png @metadata.csv",
        "train/a.png @test/metadata.csv",
        "train/a.png test/b.png @metadata.csv",
        "train/a.png train/metadata.csv @test/b.png",
        "metadata.csv @a.png",
        "metadata.csv train/a.png @train/b.png",
        "cat/a.png dog/b.png @cover.png",
        "cat/a.wav dog/b.wav @ant/c.wav",
    ]
    stock, patched = jobs.both(find_media, layouts=layouts)
    assert stock == patched


def test_a_folder_made_wholly_of_links_keeps_its_metadata(jobs):
    [found] = jobs.run(find_media, layouts=["@train/a.png @metadata.csv"]).value
    assert found == ["imagefolder", {"train": ["a.png", "metadata.csv"]}]


SCRIPT = """
import datasets

class Config(datasets.BuilderConfig):
    def __init__(self, data_files=None, **options):
        super().__init__(**options)
        self.data_files = data_files and data_files["train"]

class Names(datasets.GeneratorBasedBuilder):
    BUILDER_CONFIG_CLASS = Config

    def _info(self):
        return datasets.DatasetInfo()

    def _split_generators(self, downloads):
        return [datasets.SplitGenerator("train")]

    def _generate_examples(self):
        yield from enumerate({"name": file[-5:]} for file in self.config.data_files)
"""


def load_by_script(folder, script):
    import datasets

    (folder / "names.py").write_text(script)
    (folder / "1.txt").write_text("1")
    (folder / "2.txt").symlink_to("1.txt")
    options = {"trust_remote_code": True} if hasattr(datasets.load, "resolve_trust_remote_code") else {}
    return list(datasets.load_dataset(f"{folder}/names.py", data_files=f"{folder}/*.txt", **options)["train"])


def test_a_script_may_keep_its_files_in_any_form(jobs):
    assert jobs.both(load_by_script, script=SCRIPT) == [[{"name": "1.txt"}]] * 2


def describe_a_config_of_links(folder):
    """The first config picks the loader, and with its links its splits would be of two formats."""
    import datasets

    (data := folder / "d").mkdir()
    for name in ("a.jsonl", "t.jsonl"):
        (data / name).write_text('{"a": 1}\n')
    for name in ("t1.csv", "t2.csv", "b.jsonl"):
        (data / name).symlink_to("a.jsonl")
    splits = "[{split: train, path: 'a*'}, {split: test, path: 't*'}]"
    configs = f"- {{config_name: a, data_files: {splits}}}\n- {{config_name: b, data_files: 'b*'}}"
    (data / "README.md").write_text(f"---\nconfigs:\n{configs}\n---\n")
    return datasets.load_dataset_builder(str(data), "b").info.config_name


def test_stocks_builder_stands_if_the_search_with_links_fails(jobs):
    assert jobs.both(describe_a_config_of_links) == ["b", "b"]


def load_each_target(folder, targets):
    """The card's config `b` is one link, whose targets are all older than any build."""
    import datasets

    if not (data := folder / "d").exists():
        data.mkdir()
        for file, number in [(data / "a.jsonl", 0), (folder / "1", 1), (folder / "2", 2)]:
            file.write_text(f'{{"a": {number}}}\n')
        configs = "[{config_name: a, data_files: 'a*'}, {config_name: b, data_files: 'b*'}]"
        info = "[{config_name: b, features: [{name: a, dtype: int64}]}]"
        (data / "README.md").write_text(f"---\nconfigs: {configs}\ndataset_info: {info}\n---\n")
    answers = []
    for target in targets:
        (data / "b.jsonl").unlink(missing_ok=True)
        (data / "b.jsonl").symlink_to(folder / target)
        try:
            rows = datasets.load_dataset(str(data), "b", split="train", cache_dir=str(folder / "cache"))
            answers.append([list(rows["a"]), rows._fingerprint])
        except ValueError:
            answers.append([[], None])
    return answers


def test_a_cards_config_follows_a_link_to_its_new_target(jobs):
    first, second, again = jobs.run(load_each_target, targets="121").value
    assert (first[0], second[0]) == ([1], [2]) and first[1] != second[1] and again == first


def test_the_build_that_stock_made_without_the_links_is_not_served(jobs):
    stock, patched = (jobs.run(load_each_target, targets="1", stock=way).value for way in (True, False))
    assert (stock[0][0], patched[0][0]) == ([], [1])


def load_with_a_target_missing(folder):
    """As in git-annex: the files of the card's config `b` become links, and then one is dropped."""
    import datasets

    def rows(*arguments, **options):
        try:
            return list(datasets.load_dataset(*arguments, split="train", **options)["a"])
        except Exception:
            return None

    (data := folder / "d").mkdir()
    for number, name in enumerate(["a", "b1", "b2"]):
        (data / f"{name}.jsonl").write_text(f'{{"a": {number}}}\n')
    configs = "[{config_name: a, data_files: 'a*'}, {config_name: b, data_files: 'b*'}]"
    (data / "README.md").write_text(f"---\nconfigs: {configs}\n---\n")
    assert rows(str(data), "b") == [1, 2]
    for name in ("b1.jsonl", "b2.jsonl"):
        (data / name).symlink_to((data / name).rename(folder / name))
    (folder / "b2.jsonl").unlink()
    return rows(str(data), "b"), rows("json", data_files=f"{data}/b*")


def test_a_broken_link_does_not_leave_a_part_of_the_rows(jobs):
    stock, patched = jobs.both(load_with_a_target_missing)
    assert patched == stock


def load_targets_of_one_age(folder):
    """Files from an archive or a package store often have one time."""
    import datasets

    (data := folder / "d").mkdir()
    answers = []
    for number in (1, 2):
        (target := folder / str(number)).write_text(f'{{"a": {number}}}\n')
        os.utime(target, (10**9, 10**9))
        (data / "a.jsonl").unlink(missing_ok=True)
        (data / "a.jsonl").symlink_to(target)
        loads = [{"path": str(data)}, {"path": "json", "data_files": f"{data}/*"}]
        answers.append([datasets.load_dataset(**load, split="train")[0]["a"] for load in loads])
    return answers


def test_a_link_is_followed_to_a_new_target_of_the_same_age(jobs):
    assert jobs.run(load_targets_of_one_age).value == [[1, 1], [2, 2]]


def load_a_folder_with_a_broken_link(folder):
    import datasets

    (data := folder / "d").mkdir()
    (folder / "1").write_text('{"a": 1}\n')
    for name in "12":
        (data / f"{name}.jsonl").symlink_to(folder / name)
    try:
        datasets.load_dataset(str(data))
    except Exception as error:
        return type(error).__name__


def test_a_broken_link_leaves_the_error_that_a_job_may_catch(jobs):
    stock, patched = jobs.both(load_a_folder_with_a_broken_link)
    assert patched == stock
