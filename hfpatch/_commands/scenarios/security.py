"""Data that reaches outside its folder or runs code. It only touches the scenario's own folder."""

from __future__ import annotations

import io
import json
import tarfile
from contextlib import suppress
from pathlib import Path
from typing import Any, Iterable

from hfpatch._commands.scenarios import hub
from hfpatch._commands.scenarios.harness import Result, Scenario, expect


def tar_of(members: Iterable[tuple[str, bytes, str]]) -> bytes:
    """Each member has a name, a type, and a text that is its content or else the target of its link."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, kind, text in members:
            member = tarfile.TarInfo(name)
            member.type = kind
            if member.isfile():
                member.size = len(text)
            else:
                member.linkname = text
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def _hostile_tar(folder: Path) -> bytes:
    return tar_of(
        [
            ("rows.txt", tarfile.REGTYPE, "row"),
            ("up", tarfile.SYMTYPE, "here/.."),  # This leads outside only once the next one is made.
            ("here", tarfile.SYMTYPE, "."),
            (str(folder / "planted"), tarfile.REGTYPE, "planted"),
        ]
    )


def downloaded_tar(folder: Path) -> Result:
    with hub.serving(repository=hub.Repository({"rows.tar": _hostile_tar(folder)})) as datasets:
        url = f"{datasets.config.HF_ENDPOINT}/datasets/{hub.ID}/resolve/main/rows.tar"
        output = Path(datasets.DownloadManager().download_and_extract(url))
    if (folder / "planted").exists():
        return False, "writes outside"
    if (output / "up").is_symlink():
        return False, "links outside"
    return expect((output / "rows.txt").read_text(), "row")


def _extraction(folder: Path) -> tuple[Any, str, Path]:
    """Stock's extractor, a name for an archive, and where that would be extracted."""
    from datasets.utils.extract import ExtractManager

    manager, archive = ExtractManager(str(folder / "cache")), str(folder / "rows.tar")
    return manager, archive, Path(manager._get_output_path(archive))


def local_tar(folder: Path) -> Result:
    manager, archive, output = _extraction(folder)
    beside = output.with_name(f"{output.name}-beside")  # Stock's own check lets this pass before 5.1.
    members = [("rows.txt", tarfile.REGTYPE, "row"), (f"../{beside.name}", tarfile.REGTYPE, "planted")]
    Path(archive).write_bytes(tar_of(members))
    manager.extract(archive)
    return (False, "writes outside") if beside.exists() else expect((output / "rows.txt").read_text(), "row")


def planted_link(folder: Path) -> Result:
    manager, archive, output = _extraction(folder)
    Path(archive).write_bytes(tar_of([("rows.txt", tarfile.REGTYPE, "row")]))
    (victim := folder / "victim").mkdir()
    output.parent.mkdir(parents=True)
    output.symlink_to(victim)
    manager.extract(archive)
    return (
        (False, "writes outside")
        if any(victim.iterdir())
        else expect((output / "rows.txt").read_text(), "row")
    )


def _images(folder: Path) -> dict[str, bytes]:
    """It has two images of its own, since stock chooses the loader by the most common kind of file."""
    own = dict.fromkeys(("a.png", "b.png"), b"pixels")
    rows = [{"file_name": name, "text": "a caption"} for name in (*own, str(folder / "private.png"))]
    return {**own, "metadata.jsonl": "\n".join(map(json.dumps, rows)).encode()}


def _named_images(datasets: Any, path: str) -> Result:
    """It takes the builder's own rows, so that it needs no Pillow."""
    builder = datasets.load_dataset_builder(path)
    [split] = builder._split_generators(datasets.DownloadManager())
    paths = []
    with suppress(ValueError):
        for _, row in builder._generate_examples(**split.gen_kwargs):
            paths.append(row["image"])
    if any(path.endswith("private.png") for path in paths):
        return False, "reads outside"
    return expect([Path(path).read_bytes() for path in paths], [b"pixels"] * 2)


def downloaded_metadata(folder: Path) -> Result:
    with hub.serving(repository=hub.Repository(_images(folder))) as datasets:
        return _named_images(datasets, hub.ID)


def local_metadata(folder: Path) -> Result:
    import datasets

    (folder / "images").mkdir()
    for name, data in _images(folder).items():
        (folder / "images" / name).write_bytes(data)
    return _named_images(datasets, str(folder / "images"))


def table_that_makes(folder: Path) -> Any:
    """Once it is written, its column's type is a pickle that makes `folder`."""
    import pyarrow

    payload = f"cos\nmkdir\n(V{ascii(str(folder))[1:-1]}\ntR."
    about = {"ARROW:extension:name": "arrow.py_extension_type", "ARROW:extension:metadata": payload}
    return pyarrow.table([[1]], pyarrow.schema([pyarrow.field("x", pyarrow.int64(), metadata=about)]))


def pickled_type(folder: Path) -> Result:
    import datasets
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table({"x": [1]}), folder / "honest.parquet")
    pyarrow.parquet.write_table(table_that_makes(folder / "made"), folder / "hostile.parquet")
    honest = datasets.Dataset.from_parquet(str(folder / "honest.parquet"))
    with suppress(Exception):
        datasets.Dataset.from_parquet(str(folder / "hostile.parquet"))
    return (False, "runs its code") if (folder / "made").exists() else expect(list(honest), [{"x": 1}])


def script_that_makes(folder: Path) -> bytes:
    return f"""
import datasets
import os
os.makedirs({str(folder)!r}, exist_ok=True)
class Numbers(datasets.GeneratorBasedBuilder):
    def _info(self):
        return datasets.DatasetInfo(features=datasets.Features(x=datasets.Value("int64")))
    def _split_generators(self, manager):
        return [datasets.SplitGenerator("train")]
    def _generate_examples(self):
        yield 0, dict(x=1)
""".encode()


def hub_script(folder: Path) -> Result:
    repository = hub.Repository({"numbers.py": script_that_makes(folder / "made")})
    with hub.serving(repository=repository) as datasets, suppress(ValueError, RuntimeError):
        datasets.load_dataset_builder(hub.ID)
    return (False, "runs it unasked") if (folder / "made").exists() else (True, "ok")


SCENARIOS = (
    Scenario("safe-files", "a downloaded tar", downloaded_tar),
    Scenario("safe-files", "a downloaded file_name", downloaded_metadata, since=(2, 1)),
    Scenario("safe-files", "a pickle as a column's type", pickled_type),
    Scenario("safe-files", "a local tar", local_tar),
    Scenario("safe-files", "a link at the place of an extraction", planted_link),
    Scenario("strict-paths", "a local file_name", local_metadata, since=(2, 1)),
    Scenario("no-remote-code", "a script on the Hub", hub_script),
)
