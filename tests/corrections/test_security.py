"""Real downloads from the stand-in Hub: hostile ones are refused, and honest ones load as on stock."""

import io
import json
import os
import pickle
import struct
import zipfile
import zlib

import pytest
from jobs import needs, release

from hfpatch._commands.scenarios import hub, security

pytestmark = [needs("datasets"), pytest.mark.slow]


def extract(folder, kind, members, source="url"):
    """Give what lies in the output folder, with the target of each link, and whether a file was planted."""
    members = [[part.replace("FOLDER", str(folder)) for part in member] for member in members]
    (folder / "private").write_text("private")
    buffer = io.BytesIO()
    if kind == "tar":
        buffer.write(security.tar_of((name, code.encode(), text) for name, code, text in members))
    elif kind == "zip":
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, _, text in members:
                archive.writestr(name, text)
    elif kind == "7z":
        import py7zr

        with py7zr.SevenZipFile(buffer, "w") as archive:
            for name, code, text in members:
                (folder / name).symlink_to(text) if code == "2" else (folder / name).write_text(text)
                archive.write(folder / name, name)
    else:  # rar 4 with stored members, which rarfile reads by itself

        def block(body):
            return struct.pack("<H", zlib.crc32(body) & 0xFFFF) + body

        buffer.write(b"Rar!\x1a\x07\x00" + block(struct.pack("<BHHHI", 0x73, 0, 13, 0, 0)))
        for name, code, text in members:
            data, mode = text.encode(), 0o120777 if code == "2" else 0o100644
            fields = (len(data), len(data), 3, zlib.crc32(data), 0x21 << 16, 20, 0x30, len(name), mode)
            head = struct.pack("<BHHIIBIIBBHI", 0x74, 0x8000, 32 + len(name), *fields)
            buffer.write(block(head + name.encode()) + data)
    with hub.serving(repository=hub.Repository({"rows": buffer.getvalue()})) as datasets:
        url = f"{datasets.config.HF_ENDPOINT}/datasets/{hub.ID}/resolve/main/rows"
        file = folder / ("datasets--someone--numbers/blobs/abc" if source == "blob" else "rows.tar")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(buffer.getvalue())
        output = datasets.DownloadManager().download_and_extract(url if source == "url" else str(file))
    paths = [os.path.join(top, name) for top, folders, files in os.walk(output) for name in folders + files]
    found = {os.path.relpath(p, output): os.path.islink(p) and os.readlink(p) for p in paths}
    return found, (folder / "planted").exists() or (folder / "private").read_text() != "private"


FILE, HARD, LINK, PIPE = "0", "1", "2", "6"


@pytest.mark.brief
def test_an_honest_tar_is_extracted_as_on_stock(jobs):
    members = [
        ("./a/rows.txt", FILE, "row"),
        ("./a/same", LINK, "rows.txt"),
        ("./b/beside", LINK, "../a/rows.txt"),
        ("./hard", HARD, "./a/rows.txt"),
        ("./two..dots", FILE, "row"),
        ("a/../g", FILE, "row"),
        ("round", LINK, "a/../g"),
    ]
    stock, patched = jobs.both(extract, kind="tar", members=members)
    assert stock == patched and patched[0]["a/same"] == "rows.txt" and {"hard", "g"} <= set(patched[0])


@pytest.mark.brief
def test_no_member_of_a_tar_reaches_outside(jobs):
    members = [
        ("rows.txt", FILE, "row"),
        ("FOLDER/planted", FILE, "x"),
        ("../" * 30 + "FOLDER/planted", FILE, "x"),
        ("hard", HARD, "FOLDER/private"),
        ("out", LINK, "FOLDER"),
        ("a/b/deep", LINK, "."),
        ("a/b/deep/", LINK, "x"),
        ("a/b/deep/through", LINK, "x"),
        ("a/b/new/../deep/through", FILE, "x"),
        ("climbs", LINK, "a/b/deep/../../.."),
        ("early", LINK, "later/.."),
        ("copy", HARD, "a/b/deep"),
        ("long", LINK, "./" * 3000 + "hard"),
        ("pipe", PIPE, ""),
    ]
    ended = jobs.run(extract, kind="tar", members=members)
    assert ended.value == [{"rows.txt": False, "a": False, "a/b": False, "a/b/deep": "."}, False]
    assert "'pipe' in" in ended.output and "it is a device or a pipe" in ended.output


@pytest.mark.brief
def test_a_local_tar_loses_only_what_leads_outside(jobs):
    members = [
        ("a/rows.txt", FILE, "row"),
        ("b", LINK, "a"),
        ("b/through", FILE, "row"),
        ("../" * 30 + "FOLDER/planted", FILE, "x"),
        ("out", LINK, "FOLDER"),
        ("out again", HARD, "out"),
        ("hard", HARD, "FOLDER/private"),
    ]
    found = {"a": False, "a/rows.txt": False, "a/through": False, "b": "a"}
    assert jobs.run(extract, kind="tar", members=members, source="local").value == [found, False]


@pytest.mark.brief
def test_a_blob_in_the_hubs_cache_is_a_download(jobs):
    members = [("up", LINK, "here/.."), ("here", LINK, ".")]
    assert jobs.run(extract, kind="tar", members=members, source="blob").value == [{"here": "."}, False]


def test_a_zip_needs_no_cure(jobs):
    members = [("FOLDER/planted", FILE, "x"), ("../" * 30 + "FOLDER/planted", FILE, "x")]
    assert [has_planted for _, has_planted in jobs.both(extract, kind="zip", members=members)] == [False] * 2


@pytest.mark.brief
@needs("rarfile")
@pytest.mark.skipif(release() >= (4, 7), reason="fails by itself on any link in a rar 4")
def test_two_links_of_a_rar_do_not_lead_outside(jobs):
    stock, patched = jobs.both(extract, kind="rar", members=[("up", LINK, "here/.."), ("here", LINK, ".")])
    assert "up" in stock[0] and patched[0] == {"here": "."}


@pytest.mark.brief
@needs("py7zr")
def test_a_7z_is_refused_only_if_it_writes_through_a_link(jobs):
    honest = [("rows", FILE, "row"), ("same", LINK, "rows")]
    stock, patched = jobs.both(extract, kind="7z", members=honest)
    assert stock == patched == [{"rows": False, "same": "rows"}, False]
    job = jobs.start(extract, kind="7z", members=[("here", LINK, "."), ("here/rows", FILE, "row")])
    assert "its member 'here/rows' would be written through a link" in job.wait(check=False).output


def load_card(folder, names):
    (folder / "private.jsonl").write_text('{"x": 0}\n')
    repository = hub.Repository()
    with hub.serving(repository=repository) as datasets:
        names = [n.replace("FOLDER", str(folder)).replace("HUB", datasets.config.HF_ENDPOINT) for n in names]
        configs = [{"config_name": f"c{n}", "data_files": name} for n, name in enumerate(names)]
        card = f"---\nconfigs: {json.dumps(configs)}\n---\n".encode()
        repository.push({"README.md": card, "train.jsonl": b'{"x": 1}\n'})
        answers = []
        for number in range(len(names)):
            try:
                answers.append(list(datasets.load_dataset(hub.ID, f"c{number}", split="train")))
            except ValueError as error:
                answers.append(str(error))
        return answers


@pytest.mark.brief
@needs("datasets", 2, 14)
@pytest.mark.skipif(release() >= (5, 0, 1), reason="refuses it by itself")
def test_a_card_names_only_files_of_its_repository(jobs):
    names = ["train.jsonl", f"hf://datasets/{hub.ID}/train.jsonl", "file://FOLDER/private.jsonl"]
    stock, patched = jobs.both(load_card, names=names)
    assert stock == [[{"x": 1}], [{"x": 1}], [{"x": 0}]] and patched[:2] == stock[:2]
    assert "private.jsonl" in patched[2] and "outside that repository" in patched[2]


def load_and_watch(folder, place, source):
    """Give the answers for a sound config and for one with `place`, and whether another server was asked."""
    asked, repository = [], hub.Repository()
    with hub.listening(hub.Repository(), asked.append) as other, hub.serving(
        repository=repository
    ) as datasets:
        place = json.loads(json.dumps(place).replace("OTHER", f"{other}/datasets/{hub.ID}/resolve/main"))
        configs = [{"config_name": "bad", **place}, {"config_name": "sound", "data_files": "train.jsonl"}]
        files = {
            "README.md": f"---\nconfigs: {json.dumps(configs)}\n---\n".encode(),
            "train.jsonl": b'{"x": 7}\n',
        }
        repository.push(files)
        (snapshot := folder / "datasets--someone--numbers" / "snapshots" / "abc").mkdir(parents=True)
        for name, data in files.items():
            (snapshot / name).write_bytes(data)
        path, answers = hub.ID if source == "hub" else str(snapshot), []
        for name in ("sound", "bad"):
            try:
                answers.append(list(datasets.load_dataset(path, name, split="train")))
            except Exception as error:
                answers.append(str(error))
        return answers, bool(asked)


@needs("datasets", 2, 14)
@pytest.mark.parametrize(
    ("place", "source"),
    [
        pytest.param({"data_files": "OTHER/train.jsonl"}, "hub", marks=pytest.mark.brief),
        ({"data_files": [{"split": "train", "path": ["reference://a.jsonl::OTHER/train.jsonl"]}]}, "hub"),
        ({"data_files": "zip://*.jsonl::OTHER/train.jsonl"}, "snapshot"),
    ],
)
def test_nothing_fetches_a_cards_pattern_before_it_is_judged(jobs, place, source):
    stock, ((sound, bad), was_asked) = jobs.both(load_and_watch, place=place, source=source)
    assert sound == [{"x": 7}] and "hfpatch refuses" in bad and not was_asked
    assert stock[1]


def judge(places, path):
    import datasets  # noqa: F401

    from hfpatch._fixes.security import cards

    return [cards._guarded(path, "").outsider(place) is None for place in places]


@pytest.mark.parametrize(
    "path", ["someone/numbers", "buckets/someone/numbers", "hf://buckets/someone/numbers"]
)
def test_a_cards_place_is_a_relative_path_in_its_repository(jobs, path):
    own = f"hf://{'buckets' if 'buckets' in path else 'datasets'}/someone/numbers"
    sound = ["a.jsonl", "data/**/*.jsonl", "a/../b", "./a b", f"{own}/a", f"zip://*.txt::{own}/a.zip"]
    unsound = [
        "/a",
        "../a",
        "a/../../b",
        "%2e%2e/a",
        "a%2Fb/../../c",
        "a::b",
        "file:a",
        "zip://a::b.zip",
        f"{own}2/a",
        f"{own}/../b/a",
    ]
    unsound += [f"reference://a::{own}/a", f"{own}/a::/b", [{"split": "train", "path": [[1]]}]]
    places = [{"data_files": name} for name in sound] + [
        {"data_dir": "a", "data_files": "../b"},
        {"data_dir": "wiki:en"},
    ]
    others = [{"data_files": name} for name in unsound] + [
        {"data_dir": name} for name in ("..", "/a", "a::b")
    ]
    assert jobs.run(judge, places=places + others, path=path).value == [True] * len(places) + [False] * len(
        others
    )


def load_bucket(folder):
    """The bucket's two calls to the Hub are stood in for. Its card names a local file."""
    import datasets
    import huggingface_hub

    (folder / "private.jsonl").write_text('{"x": 0}\n')
    card = f"---\nconfigs: [{{config_name: default, data_files: {folder}/private.jsonl}}]\n---\n"

    def read_text(self, path, **options):
        if not path.endswith("README.md"):
            raise FileNotFoundError(path)
        return card

    huggingface_hub.HfApi.list_bucket_tree = lambda *args, **options: iter([None])
    huggingface_hub.HfFileSystem.read_text = read_text
    huggingface_hub.HfFileSystem.exists = huggingface_hub.HfFileSystem.isfile = lambda *args: False
    try:
        return list(datasets.load_dataset("buckets/someone/numbers", split="train"))
    except ValueError as error:
        return str(error)


@pytest.mark.brief
@needs("datasets", 5)
def test_the_card_of_a_bucket_is_judged_too(jobs):
    stock, patched = jobs.both(load_bucket)
    assert stock == [{"x": 0}] and "outside that repository" in patched


def load_export(folder):
    """The Hub's Parquet export stands in for a script. It lists its files under the repository's new name."""
    import pandas

    repository = hub.Repository({"former_name.py": b"# trust_remote_code"})
    export = {"train.parquet": pandas.DataFrame(hub.ROWS).to_parquet()}
    commit = repository.push(export, "refs/convert/parquet")
    with hub.serving(repository=repository) as datasets:
        viewer = getattr(datasets.load, "_dataset_viewer", None) or datasets.load._datasets_server
        url = f"{datasets.config.HF_ENDPOINT}/datasets/{hub.ID}/resolve/{commit}/train.parquet"
        file = {"config": "default", "split": "train", "url": url}
        viewer.get_exported_parquet_files = lambda **_: [file]
        viewer.get_exported_dataset_infos = lambda **_: {"default": {"splits": {"train": {"name": "train"}}}}
        return list(datasets.load_dataset("former_name", split="train", verification_mode="no_checks"))


@pytest.mark.brief
@pytest.mark.skipif(not (2, 16) <= release() < (4,), reason="loads no export")
def test_the_export_of_a_renamed_repository_loads(jobs):
    assert jobs.both(load_export) == [hub.ROWS] * 2


def load_dates(folder):
    import pyarrow

    table = pyarrow.table({"day": pyarrow.array([86_400_001]).view(pyarrow.date64())})
    with pyarrow.ipc.new_stream(buffer := io.BytesIO(), table.schema) as writer:
        writer.write_table(table)
    with hub.serving(repository=hub.Repository({"train.arrow": buffer.getvalue()})) as datasets:
        return [str(row["day"]) for row in datasets.load_dataset(hub.ID, split="train")]


@pytest.mark.brief
@pytest.mark.skipif(
    not (2, 14) <= release() < (5, 0, 1), reason="has no such loader, or refuses it by itself"
)
def test_an_arrow_file_is_not_refused_for_a_date_with_a_time(jobs):
    assert jobs.both(load_dates) == [["1970-01-02"]] * 2


def load_snapshot(folder):
    import datasets

    snapshot = folder / "disk" / "datasets--someone--numbers" / "snapshots" / "abc"
    snapshot.mkdir(parents=True, exist_ok=True)
    (snapshot / "README.md").write_text(
        "---\nconfigs: [{config_name: default, data_files: data/a.jsonl}]\n---\n"
    )
    (folder / "scratch").mkdir()
    (snapshot / "data").symlink_to(folder / "scratch")
    (snapshot / "data" / "a.jsonl").write_text('{"x": 1}\n')
    (folder / "link").symlink_to("disk")
    path = folder / "link" / snapshot.relative_to(folder / "disk")
    return list(datasets.load_dataset(str(path), split="train"))


@pytest.mark.brief
@needs("datasets", 2, 14)
def test_a_snapshot_loads_from_a_cache_behind_a_link_and_with_data_linked_to_scratch(jobs):
    assert jobs.run(load_snapshot).value == [{"x": 1}]


def load_images(folder, name, is_local=False, is_zipped=False):
    """The names of the images, loaded and streamed."""
    name = name.replace("FOLDER", str(folder))
    files = {
        "train/metadata.jsonl": json.dumps({"file_name": name}).encode(),
        **dict.fromkeys(("train/a.png", "train/b.png", "images/c.png"), b"pixels"),
    }
    if is_zipped:
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for path, data in files.items():
                archive.writestr(path, data)
        files = {"train.zip": buffer.getvalue()}
    for path, data in files.items():
        (folder / "data" / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / "data" / path).write_bytes(data)
    with hub.serving(repository=hub.Repository(files)) as datasets:
        answers = []
        for streaming in (False, True):
            try:
                rows = datasets.load_dataset(
                    str(folder / "data") if is_local else hub.ID, streaming=streaming
                )
                [row] = rows["train"].cast_column("image", datasets.Image(decode=False))
                answers.append(os.path.basename(row["image"]["path"].split("::")[0]))
            except Exception as error:
                answers.append(str(error.__cause__ or error))
        return answers


@pytest.mark.brief
@needs("datasets", 3, 4)
@needs("pillow")
@pytest.mark.skipif(release() >= (5, 0, 1), reason="refuses these by itself")
@pytest.mark.parametrize(
    "options",
    [
        {"name": "../images/c.png"},
        {"name": "../images/c.png", "is_zipped": True},
        {"name": "..\\train\\..\\images\\c.png", "is_zipped": True},
        {"name": "FOLDER/data/images/c.png", "is_local": True},
    ],
)
def test_honest_file_names_load_as_on_stock(jobs, options):
    stock, patched = jobs.both(load_images, **options)
    assert patched == stock and stock[0] == "c.png"


@pytest.mark.brief
@needs("datasets", 3, 4)
@needs("pillow")
@pytest.mark.parametrize("is_zipped", [False, True])
def test_a_file_name_outside_the_download_is_refused_by_name(jobs, is_zipped):
    for answer in jobs.run(load_images, name="a\\..\\..\\..\\c.png", is_zipped=is_zipped).value:
        assert "hfpatch refuses" in answer and "metadata.jsonl" in answer and "outside its folder" in answer


def matrices(folder):
    import datasets

    features = datasets.Features(
        x=datasets.Array2D((None, 2), "int32"), y=datasets.Array3D((1, 1, 1), "bool")
    )
    if not (folder / "saved").exists():
        rows = datasets.Dataset.from_dict({"x": [[[1, 2]]], "y": [[[[True]]]]}, features)
        rows.save_to_disk(str(folder / "saved"))
        rows.to_parquet(str(folder / "rows.parquet"))
    both = (
        datasets.load_from_disk(str(folder / "saved")),
        datasets.Dataset.from_parquet(str(folder / "rows.parquet")),
    )
    return [[rows.data["x"].chunk(0).storage.to_pylist()[0], rows.features == features] for rows in both]


@pytest.mark.brief
def test_the_matrices_that_stock_stored_still_open(jobs):
    stock = jobs.run(matrices, stock=True).value
    assert jobs.run(matrices).value == stock and stock[0][0] == [[1, 2]]


def load_frame(folder):
    import pandas

    (folder / "frame.pkl").write_bytes(pickle.dumps(pandas.DataFrame({"x": [1]})))
    with hub.serving(
        repository=hub.Repository({"frame.pkl": (folder / "frame.pkl").read_bytes()})
    ) as datasets:
        local = list(datasets.load_dataset("pandas", data_files=str(folder / "frame.pkl"), split="train"))
        try:
            url = f"{datasets.config.HF_ENDPOINT}/datasets/{hub.ID}/resolve/main/frame.pkl"
            return local, list(datasets.load_dataset("pandas", data_files=url, split="train"))
        except ValueError as error:
            return local, str(error)


@pytest.mark.skipif(release() >= (5, 2), reason="has no pandas loader")
def test_only_a_downloaded_frame_is_refused(jobs):
    stock, (local, downloaded) = jobs.both(load_frame)
    assert stock == [local, local] and "frame.pkl" in downloaded and "unpickle" in downloaded


def load_scripts(folder):
    """Untrusted, trusted, untrusted once it is cached, and a script on local disk."""
    script = security.script_that_makes(folder / "made")
    (folder / "numbers.py").write_bytes(script)
    os.chdir(folder)
    (folder / hub.ID).parent.mkdir()
    (folder / hub.ID).touch()  # Stock passes over a file of that name, and goes to the Hub.
    with hub.serving(repository=hub.Repository({"numbers.py": script})) as datasets:
        answers = []
        trusted = {"trust_remote_code": True}
        for path, options in [
            (hub.ID, {}),
            (hub.ID, trusted),
            (hub.ID, {}),
            (str(folder / "numbers.py"), trusted),
        ]:
            try:
                answers.append(list(datasets.load_dataset(path, split="train", **options)))
            except ValueError as error:
                answers.append(
                    [
                        "numbers" in str(error) and "trust_remote_code" in str(error),
                        (folder / "made").exists(),
                    ]
                )
        return answers, datasets.get_dataset_config_names(hub.ID, **trusted)


@pytest.mark.brief
@pytest.mark.skipif(release() >= (4,), reason="runs no scripts")
def test_a_hub_script_runs_only_for_a_call_that_trusts_it(jobs):
    ended = jobs.run(load_scripts, env={"HFPATCH_ENABLE": "no-remote-code"})
    assert ended.value == [[[True, False], [{"x": 1}], [True, True], [{"x": 1}]], ["default"]]


def load_importer(folder):
    import sys

    (folder / "harmless.py").touch()
    sys.path.append(str(folder))
    with hub.serving(repository=hub.Repository({"numbers.py": b"import harmless\n"})) as datasets:
        try:
            datasets.load_dataset(hub.ID)
        except Exception as error:
            return "hfpatch refuses" in str(error), "harmless" in sys.modules


@pytest.mark.skipif(release() >= (2, 20), reason="asks for trust first")
def test_an_untrusted_script_has_none_of_its_modules_imported(jobs):
    assert jobs.both(load_importer, env={"HFPATCH_ENABLE": "no-remote-code"}) == [
        [False, True],
        [True, False],
    ]
