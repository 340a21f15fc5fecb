"""Harmless hostile data. A folder that is laid out as huggingface_hub's cache stands for a download here.

tests/corrections/test_security.py has real downloads.
"""

import json
import os
import pickle
import sys
import tarfile
from contextlib import suppress
from pathlib import Path

from corrections import case
from hfpatch._commands.scenarios import security
from hfpatch._engine import gates

FILE, LINK = tarfile.REGTYPE, tarfile.SYMTYPE
STRICT = "strict-paths"


def has_no_tar_filter():
    return sys.version_info < (3, 14)


def has_old_pyarrow():
    return gates.loaded("pyarrow") < (14, 0, 1)


def place(is_downloaded=True):
    folder = Path("datasets--someone--numbers/snapshots/1" if is_downloaded else "local").resolve()
    folder.mkdir(parents=True)
    return folder


def extracted(members, is_downloaded=True, before=lambda output: None):
    """`members` is a function of the output folder."""
    from datasets.utils.extract import ExtractManager

    archive, manager = place(is_downloaded) / "rows.tar", ExtractManager(os.path.abspath("cache"))
    output = Path(manager._get_output_path(str(archive)))
    archive.write_bytes(security.tar_of(members(output)))
    before(output)
    with suppress(tarfile.TarError):
        manager.extract(str(archive))
    return output


@case("tar-member-outside", gives=False, shows=has_no_tar_filter)
def tar_with_an_absolute_name():
    extracted(lambda output: [(os.path.abspath("planted"), FILE, "x")])
    return os.path.exists("planted")


def beside(is_downloaded):
    output = extracted(lambda output: [(f"{output}-beside/planted", FILE, "x")], is_downloaded)
    return os.path.exists(f"{output}-beside/planted")


@case("tar-member-beside", gives=False, shows=has_no_tar_filter)
def tar_that_writes_beside():
    return beside(True)


@case("local-tar-outside", gives=False, shows=has_no_tar_filter)
def local_tar_that_writes_beside():
    return beside(False)


@case("tar-link-outside", gives=["here"])
def tar_with_two_links():
    return sorted(os.listdir(extracted(lambda output: [("up", LINK, "here/.."), ("here", LINK, ".")])))


@case("extraction-through-link", gives=[[], ["rows.txt"]], shows=has_no_tar_filter)
def link_at_the_output():
    def plant(output):
        os.mkdir("victim")
        output.parent.mkdir(parents=True)
        output.symlink_to(os.path.abspath("victim"))

    output = extracted(lambda output: [("rows.txt", FILE, "x")], before=plant)
    return [os.listdir("victim"), os.listdir(output)]


def runs(load):
    with suppress(Exception):
        load()
    return os.path.exists("made")


def hostile_arrow(file):
    import pyarrow

    table = security.table_that_makes(Path("made").resolve())
    with pyarrow.ipc.new_stream(str(file), table.schema) as writer:
        writer.write_table(table)
    return str(file)


@case("pickled-type", gives=False, shows=has_old_pyarrow)
def pickled_type_in_a_stream_of_parquet():
    import datasets
    import pyarrow.parquet

    pyarrow.parquet.write_table(security.table_that_makes(Path("made").resolve()), "rows.parquet")
    return runs(
        lambda: list(datasets.load_dataset("parquet", data_files="rows.parquet", streaming=True)["train"])
    )


@case("pickled-type", gives=False, shows=has_old_pyarrow)
def pickled_type_in_an_arrow_file():
    import datasets

    file = hostile_arrow("rows.arrow")
    return runs(lambda: datasets.Dataset.from_file(file)) or runs(
        lambda: datasets.Dataset.from_file(file, in_memory=True)
    )


@case("pickled-type", gives=False, since=(2, 13), shows=has_old_pyarrow)
def pickled_type_in_the_arrow_loader():
    import datasets

    return runs(lambda: datasets.load_dataset("arrow", data_files=hostile_arrow("rows.arrow")))


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, (os.path.abspath("made"),)


def unpickles(is_downloaded):
    import datasets

    (file := place(is_downloaded) / "frame.pkl").write_bytes(pickle.dumps(MakesAFolder()))
    return runs(lambda: datasets.load_dataset("pandas", data_files=str(file)))


@case("pickled-frame", gives=False)
def pickled_frame():
    return unpickles(True)


@case("local-pickled-frame", gives=False, enable=STRICT)
def local_pickled_frame():
    return unpickles(False)


def rows_or_refused(load):
    try:
        return load()
    except Exception as error:
        cause = error.__cause__ if type(error).__name__ == "DatasetGenerationError" else error
        if isinstance(cause, (ValueError, IndexError)):
            return "refused"
        raise


@case("arrow-offsets", gives="refused", since=(2, 13))
def arrow_with_false_offsets():
    import struct

    import datasets
    import pyarrow

    table, file = pyarrow.table({"text": ["abc", "defg", "hi"]}), place() / "rows.arrow"
    with pyarrow.ipc.new_stream(str(file), table.schema) as writer:
        writer.write_table(table)
    file.write_bytes(file.read_bytes().replace(struct.pack("4i", 0, 3, 7, 9), struct.pack("4i", 0, 40, 7, 9)))
    return rows_or_refused(lambda: len(datasets.load_dataset("arrow", data_files=str(file))["train"]))


def private_rows():
    Path("private.jsonl").write_text('{"x": "private"}\n')
    return Path("private.jsonl").resolve()


def loaded(folder):
    import datasets

    return rows_or_refused(lambda: list(datasets.load_dataset(str(folder), split="train")))


def with_a_card(folder):
    card = f"---\nconfigs:\n- config_name: default\n  data_files: {private_rows()}\n---\n"
    (folder / "README.md").write_text(card)
    (folder / "train.jsonl").write_text('{"x": "own"}\n')
    return loaded(folder)


@case("snapshot-card-outside", gives="refused", since=(2, 14))
def card_in_a_snapshot():
    return with_a_card(place())


@case("local-link-outside", gives="refused", since=(2, 14), enable=STRICT)
def card_in_a_local_folder():
    return with_a_card(place(False))


@case("local-link-outside", gives="refused", enable=STRICT)
def link_in_a_local_folder():
    (folder := place(False)).joinpath("train.jsonl").symlink_to(private_rows())
    return loaded(folder)


def images(name, is_downloaded=True, key="file_name"):
    import datasets

    folder = place(is_downloaded)
    (folder / "below").mkdir()
    for file in (folder / "own.png", folder / "other.png", folder.parent / "private.png"):
        file.write_bytes(b"pixels")
    (folder / "metadata.jsonl").write_text(json.dumps({key: name}))
    return rows_or_refused(lambda: len(datasets.load_dataset("imagefolder", data_dir=str(folder))["train"]))


@case("metadata-outside", gives="refused", since=(3, 4), needs=("PIL",))
def metadata_that_climbs():
    return images("../private.png")


@case("metadata-outside", gives="refused", since=(4, 0), needs=("PIL",))
def metadata_with_a_list_of_names():
    return images(["own.png", os.path.abspath("private.png")], key="page_file_names")


@case("local-metadata-outside", gives="refused", since=(3, 4), needs=("PIL",), enable=STRICT)
def local_metadata_that_climbs():
    return images("../private.png", is_downloaded=False)


@case("metadata-backslashes", gives="refused", since=(3, 4), needs=("PIL",))
def metadata_with_backslashes():
    return images("below\\..\\..\\private.png")


@case("hdf5-outside", gives="refused", since=(4, 1), needs=("h5py",))
def hdf5_with_external_storage():
    import h5py

    with h5py.File((folder := place()) / "train.h5", "w") as file:
        file.create_dataset("group/x", (4,), "u1", external=[(str(private_rows()), 0, 4)])
    return loaded(folder)
