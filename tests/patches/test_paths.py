"""Files end up where stock puts them, with stock's modes, and hinder no later job."""

import atexit
import os
import re

import pytest
from jobs import needs

from hfpatch._commands.scenarios import builds, harness

pytestmark = pytest.mark.slow


@pytest.mark.brief
@pytest.mark.parametrize("rows", [1, 2000], ids=["no lease", "lease"])
def test_odd_paths_lead_where_they_do_on_stock(jobs, rows):
    def job(folder, rows):
        import datasets

        os.chdir(folder)
        os.environ["HOME"] = str(folder)
        os.makedirs("far/away")
        os.symlink("far/away", "near")
        data, seen = datasets.Dataset.from_dict({"x": [1] * rows}), []
        for call in (
            lambda: data.save_to_disk("near/../out"),
            lambda: data.save_to_disk(f"{folder}/near/../absolute"),
            lambda: data.save_to_disk(f"file:{folder}/one-slash"),
            lambda: data.save_to_disk(f"file://{folder}/three-slashes"),
            lambda: data.save_to_disk("~/home"),
            lambda: datasets.DatasetDict(a=data).save_to_disk("near/../splits"),
            lambda: builds.build(f"{folder}/near/../cache", lambda: None),
        ):
            try:
                call()
            except Exception as error:
                seen.append(type(error).__name__)
        return seen, sorted(str(path.relative_to(folder)) for path in folder.rglob("*.arrow"))

    stock, patched = jobs.both(job, rows=rows)
    assert patched == stock
    assert any(path.startswith("far/absolute/") for path in stock[1])


@pytest.mark.brief
def test_a_relative_cache_is_lost_by_a_change_of_folder_as_it_is_on_stock(jobs):
    def job(folder):
        import datasets

        os.chdir(folder)
        datasets.Dataset.from_dict({"x": range(2000)}).save_to_disk("cache")
        data = datasets.load_from_disk("cache")
        seen = [os.path.isabs(data.cache_files[0]["filename"])]  # Old releases keep the path as it was given.
        for number, call in enumerate(
            (
                lambda: data.map(dict),
                lambda: data.filter(bool),
                lambda: data.shuffle(seed=1),
                lambda: data.train_test_split(seed=1)["test"],
                lambda: data.shuffle(seed=1, indices_cache_file_name="named/indices.arrow"),
            )
        ):
            os.mkdir(folder / str(number)), os.chdir(folder / str(number))
            try:
                seen.append(len(call()))
            except OSError as error:
                seen.append(type(error).__name__)
            seen.append(os.listdir())
        return seen

    stock, patched = jobs.both(job)
    assert patched == stock
    assert stock[:2] in ([False, "FileNotFoundError"], [True, 2000])


def test_saving_over_files_keeps_their_modes_and_links(jobs):
    def job(folder):
        import datasets

        def save(name, value):
            datasets.Dataset.from_dict({"x": [value]}).save_to_disk(str(folder / name))
            return sorted((folder / name).iterdir())

        for path in save("private", 1):
            path.chmod(0o600)
        (folder / "twin").mkdir(), (folder / "links").mkdir()
        for path in save("hard", 1):
            os.link(path, folder / "twin" / path.name)
        for path in save("real", 1):
            os.symlink(path, folder / "links" / path.name)
        modes = {oct(path.stat().st_mode) for path in save("private", 2)}
        save("hard", 2), save("links", 2)
        return sorted(modes), [datasets.load_from_disk(str(folder / name))[0] for name in ("twin", "real")]

    assert jobs.both(job) == [[["0o100600"], [{"x": 2}] * 2]] * 2


def test_a_split_may_link_to_another_filesystem_and_a_save_needs_no_room_for_two(jobs, small_disk):
    def job(folder):
        import datasets

        (folder / "out").mkdir(), (folder / "disk/train").mkdir()
        os.symlink(folder / "disk/train", folder / "out/train")
        for letter in "ab":  # 3 MB each time, on a disk of 4
            data = datasets.Dataset.from_dict({"x": [letter * 3000] * 1000})
            datasets.DatasetDict(train=data).save_to_disk(str(folder / "out"))
        return datasets.load_from_disk(str(folder / "disk/train"))[999]["x"][0], [
            p.name for p in folder.rglob(".*")
        ]

    assert jobs.run(job).value == ["b", []]


def test_a_save_works_in_an_atexit_handler(jobs):
    def job(folder):
        import threading

        import datasets

        def save():
            def refuse(thread):  # as Python 3.12 does here
                raise RuntimeError("can't create new thread at interpreter shutdown")

            threading.Thread.start = refuse
            data.save_to_disk(str(folder / "out"))

        data = datasets.Dataset.from_dict({"x": [1] * 2000})
        atexit.register(save)

    output = jobs.run(job).output
    assert (jobs.folder / "out/state.json").exists() and "Traceback" not in output
    assert output.count("cannot start the heartbeat") == 1 and not list(jobs.folder.rglob(".*"))


@needs("datasets", 2, 16)
def test_soft_locks_leave_no_file_that_would_hang_a_later_job(jobs):
    script = f"""
        import filelock, pathlib, hfpatch
        filelock.FileLock = filelock.SoftFileLock
        from hfpatch._commands.scenarios import builds
        print(len(builds.build(pathlib.Path({str(jobs.folder)!r}), lambda: None)), "rows")
        """
    for stock in (False, True):
        assert "100 rows" in jobs.start(script, stock=stock).wait(60).output
        assert not list(jobs.folder.rglob("*.lock"))


def test_a_lease_that_cannot_be_read_does_not_restart_the_build(jobs):
    def job(folder):
        import errno

        import datasets  # noqa: F401

        from hfpatch._sharing.leases import files

        def unreadable(path):
            raise OSError(errno.EIO, os.strerror(errno.EIO))

        def midway():
            files.read = unreadable
            harness.tally(folder / "builds")

        return len(builds.build(folder / "cache", midway)), harness.tally(folder / "builds", 0)

    ended = jobs.run(job)
    assert ended.value == [100, 1] and ended.output.count("hfpatch:") == 1


@pytest.mark.parametrize(("refused", "code"), [("folders", "EMFILE"), ("everything", "ENOSYS")])
def test_where_rename_is_refused_all_works_as_on_stock_with_one_warning(jobs, refused, code):
    """gcsfuse refuses to rename a folder, and mountpoint-s3 anything."""

    def job(folder, refused, code):
        import errno
        import tarfile

        import datasets
        from datasets.utils.extract import ExtractManager

        def refusing(real):
            def rename(source, *args, **kwargs):
                if refused == "everything" or os.path.isdir(source):
                    raise OSError(getattr(errno, code), code)
                return real(source, *args, **kwargs)

            return rename

        os.rename, os.replace = refusing(os.rename), refusing(os.replace)
        with tarfile.open(folder / "a.tar", "w") as archive:
            archive.addfile(tarfile.TarInfo("member"))
        seen = []
        for call in (
            lambda: len(builds.build(folder / "cache", lambda: None)),
            lambda: os.listdir(ExtractManager(str(folder)).extract(str(folder / "a.tar"))),
            lambda: len(harness.numbers(folder)),
            lambda: len(harness.numbers(folder, 2000)),  # too many to go without a lease
            lambda: len(datasets.load_from_disk(str(folder / "numbers")).map(dict).shuffle(seed=1)),
        ):
            try:
                seen.append(call())
            except OSError as error:  # Old releases have no way around a refused rename.
                seen.append(error.errno)
        return seen, harness.litter(folder)

    (jobs.folder / "stock").mkdir(), (jobs.folder / "patch").mkdir()
    stock, patched = (
        jobs.run(job, stock=name == "stock", folder=jobs.folder / name, refused=refused, code=code)
        for name in ("stock", "patch")
    )
    assert patched.value == stock.value and stock.value[0][1:] == [["member"], 240, 2000, 2000]
    assert patched.output.count("hfpatch:") == patched.output.count("ranks are not excluded there") == 1


@pytest.mark.brief
def test_the_journal_knows_a_hit_by_a_relative_path(jobs):
    def job(folder):
        import datasets

        harness.numbers(folder), os.chdir(folder)
        for _ in range(2):
            datasets.load_from_disk("numbers").map(dict)

    jobs.run(job, env={"HFPATCH_JOURNAL": str(jobs.folder / "journal")})
    [journal] = (jobs.folder / "journal").glob("*.jsonl")
    assert re.findall(r'"outcome": "(\w+)"', journal.read_text()) == ["miss", "hit"]
