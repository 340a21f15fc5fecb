"""`hfpatch prune`, and the names that `hfpatch cache` gives."""

import json
import os
import subprocess
import time

import pytest
from jobs import needs

from hfpatch._commands import cli
from hfpatch._commands.scenarios import harness

LONG_AGO = time.time() - 40 * 86400
ONE, TWO = "cache-0123456789abcdef", "cache-fedcba9876543210"


@pytest.fixture
def command(capsys):
    def run(*words, code=0):
        assert cli.main([*map(str, words), "--json"]) == code
        return json.loads(capsys.readouterr().out)

    return run


def make(folder, *names, text="data"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        os.utime(folder / name, (LONG_AGO, LONG_AGO))


def listed(report):
    return [result["files"] for result in report["results"]]


def test_only_whole_unused_results_go_and_only_with_yes(tmp_path, command):
    unused = [[f"a/{ONE}_0000{n}_of_00002.arrow" for n in range(2)], [f"read_only_data/1/{ONE}.arrow"]]
    partly_used = [f"a/{TWO}_0000{n}_of_00002.arrow" for n in range(2)]
    data = ["a/json-train.arrow", "a/cache-train.arrow", f"saved/{ONE}.arrow", f"torn/{ONE}.arrow"]
    data += [f"copied/{ONE}.arrow", "a/cache-20240101120000123456.arrow"]
    kept = [*partly_used, *data, f"linked/{ONE}.arrow", f"twice/{ONE}.arrow", f"../outside/{ONE}.arrow"]
    cache = tmp_path / "cache"
    make(cache, *unused[0], *unused[1], *kept)
    make(cache, "saved/state.json", text=json.dumps({"_data_files": [{"filename": f"{ONE}.arrow"}]}))
    make(cache, "torn/state.json", text="{")
    make(
        cache,
        *(f"{name}/dataset_info.json" for name in ("a", "saved", "torn", "linked", "twice", "../outside")),
    )
    os.utime(cache / partly_used[1], (time.time() - 29 * 86400, LONG_AGO))
    (cache / "a/data.arrow").symlink_to(cache / f"linked/{ONE}.arrow")
    (cache / "a/folder").symlink_to(tmp_path / "outside")
    os.link(cache / f"twice/{ONE}.arrow", tmp_path / "other name")
    command("cache", cache)  # It reads each file, which is no use of it.

    before = sorted(cache.rglob("*"))
    assert (
        listed(command("prune", cache, "--unused-days", 30)) == unused and sorted(cache.rglob("*")) == before
    )
    assert command("prune", cache, "--unused-days", 30, "--yes")["bytes"] == 12
    assert sorted({*before} - {*cache.rglob("*")}) == sorted(cache / name for each in unused for name in each)
    assert len(list(cache.rglob("*"))) == len(before) - 3 and all((cache / name).exists() for name in kept)


def test_a_result_stays_whole_if_one_part_cannot_be_removed(tmp_path, command, monkeypatch):
    def rename(source, destination, real=os.rename):
        if "00001_of" in str(source):
            raise PermissionError(1, "Operation not permitted")
        real(source, destination)

    make(tmp_path, *(names := [f"{ONE}_0000{n}_of_00003.arrow" for n in range(3)]))
    make(tmp_path, "dataset_info.json")
    monkeypatch.setattr(os, "rename", rename)
    assert command("prune", tmp_path, "--unused-days", 1, "--yes", code=1)["results"] == []
    assert sorted(os.listdir(tmp_path)) == [*names, "dataset_info.json"]


@pytest.mark.parametrize("days", ["-1", "nan", "some"])
def test_a_bad_number_of_days_is_refused(tmp_path, days):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["prune", str(tmp_path), "--unused-days", days])


@needs("datasets")
def test_what_a_live_job_has_mapped_or_is_working_beside_stays(jobs, command):
    def job(folder, name):
        def wait(batch):
            (folder / f"{name}-inside").touch()
            harness.wait_until((folder / "go").exists)

        data = harness.numbers(folder / name)
        mapped = data.map(lambda row: {name: 1})
        if name == "mapped":
            wait(None)
            return len(mapped[:][name])
        del mapped
        return len(data.map(wait, batched=True))

    started = [jobs.start(job, name="mapped", stock=True), jobs.start(job, name="working")]
    assert harness.wait_until(lambda: len(list(jobs.folder.glob("*-inside"))) == 2)
    assert harness.wait_until(lambda: list(jobs.folder.glob("working/numbers/.*lease")))
    assert command("prune", jobs.folder, "--unused-days", 0, "--yes")["results"] == []
    (jobs.folder / "go").touch()
    assert [each.wait().value for each in started] == [240, 240]
    assert len(command("prune", jobs.folder, "--unused-days", 0)["results"]) == 2


@needs("datasets")
def test_a_hit_counts_as_use_on_a_mount_without_access_times(jobs, command):
    def job(folder):
        import datasets

        if not (folder / "rows.jsonl").exists():
            (folder / "rows.jsonl").write_text('{"x": 1}\n')
        data = datasets.load_dataset(
            "json", data_files=str(folder / "rows.jsonl"), cache_dir=str(folder / "disk")
        )
        return data["train"].map(dict).cache_files[0]["filename"]

    (disk := jobs.folder / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "noatime", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("needs to mount a tmpfs")
    try:
        os.utime(path := jobs.run(job).value, (LONG_AGO, LONG_AGO))
        [row] = [row for row in command("cache", disk)["contents"] if row["transform_bytes"]]
        assert row["transform_bytes"] == os.path.getsize(path) and row["data_bytes"] > 0
        assert row["name"] in (f"json: {jobs.folder}/rows.jsonl", "json, with the columns x")
        jobs.run(job, stock=True)
        report = command("prune", disk, "--unused-days", 30)
        assert report["noatime"] and [result["dataset"] for result in report["results"]] == [row["name"]]
        jobs.run(job)
        assert command("prune", disk, "--unused-days", 30)["results"] == []
        assert os.path.getmtime(path) == pytest.approx(LONG_AGO, abs=0.01)
    finally:
        subprocess.run(["umount", "-l", disk], check=True)


def test_a_dataset_is_named_by_its_id_or_its_files_without_their_secrets(tmp_path, command):
    address = "https://me:secret@example.org/a.csv?token=secret"
    infos = {
        "org___name/en/0.0.0/1": {"builder_name": "parquet", "dataset_name": "name", "config_name": "en"},
        "squad/default/0.0.0/1": {
            "builder_name": "parquet",
            "dataset_name": "squad",
            "config_name": "default",
        },
        "csv/default-1/0.0.0/1": {"builder_name": "csv", "download_checksums": {address: {}, "b": {}}},
        "torn/1": None,
    }
    for folder, info in infos.items():
        make(tmp_path, f"{folder}/dataset_info.json", text=json.dumps(info))
    make(tmp_path, "downloads/a", "downloads/extracted/b/c")
    assert sorted(row["name"] for row in command("cache", tmp_path)["contents"]) == [
        *("csv: https://example.org/a.csv and 1 more", "org/name (en)", "other files in downloads"),
        *("squad", "torn/1"),
    ]
