"""What an admin reads: the forecast of an observed journal, the filters of `report`, and `why` afterwards."""

import json
import sys
import time

import pytest
from jobs import needs, release

from hfpatch._commands import cli

MISREADS_NUMBERS = pytest.mark.skipif(
    not (2, 20) <= release() < (4, 7), reason="needs a release that reads 0.3 inexactly"
)


@pytest.fixture
def say(jobs, capsys):
    def run(command, *words):
        assert cli.main([command, str(jobs.folder / "journal"), *words]) == 0
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in words else out

    return run


def journaled(jobs, number, **variables):
    env = {"HFPATCH_JOURNAL": str(jobs.folder / "journal"), "SLURM_JOB_ID": str(number)}
    return {**env, **{f"HFPATCH_{name}": value for name, value in variables.items()}}


def cached(folder):
    return {path: path.read_bytes() for path in (folder / "cache").rglob("*") if path.is_file()}


def scores(folder):
    import datasets

    def load(name):
        return datasets.load_dataset(
            "json", data_files=str(folder / name), split="train", cache_dir=str(folder / "cache")
        )

    load("lines.jsonl").map(dict)
    kept = load("scores.json").filter(lambda row: row["score"] > 0.3)
    parts = kept.train_test_split(0.5, seed=1)
    return len(
        datasets.concatenate_datasets(list(parts.values())).map(lambda row: {"twice": row["score"] * 2})
    )


def write_scores(folder):
    rows = [{"score": score} for score in (0.3, 0.7) * 4]
    (folder / "scores.json").write_text(json.dumps(rows))
    (folder / "lines.jsonl").write_text("\n".join(map(json.dumps, rows)))


@MISREADS_NUMBERS
def test_observing_says_whose_rows_will_change_and_why_names_the_correction_afterwards(jobs, say):
    def run(number, **variables):
        # One path for all runs, since `why` knows a call by its file.
        started = jobs.start(scores, env=journaled(jobs, number, **variables), launcher=launcher)
        return started.wait()

    write_scores(jobs.folder)
    script = 'cp "$1" "$0/job.py" && "$PYTHON" "$0/job.py" && cp "$0/result" .'
    launcher = ("env", f"PYTHON={sys.executable}", "sh", "-c", script, str(jobs.folder))
    assert run(1, OBSERVE="1").value == 8
    before = cached(jobs.folder)
    assert run(2, OBSERVE="1").value == 8 and cached(jobs.folder) == before
    ahead = say("report", "--json")["forecast"]
    [change] = ahead["changes"]
    assert (change["patch"], change["certain"], change["jobs"]) == ("right-rows", True, ["1", "2"])
    assert (
        change["subject"] == f"the column 'score' of {jobs.folder}/scores.json"
        and "job.py:" in change["site"]
    )
    work = ahead["will_compute"]
    assert (work["builds"], work["transforms"], work["untimed"]) == (1, 2, 0) and work["bytes"] > 0 < work[
        "seconds"
    ]
    assert say("report").startswith("If hfpatch is turned on, 2 of 2 observed jobs will get other results")
    assert "0.30000" not in "".join(path.read_text() for path in (jobs.folder / "journal").glob("*.jsonl"))

    assert run(3, ONLY="same-results").value == 8 and run(4).value == 4
    *_, same, corrected = say("report", "--json")["jobs"]
    assert {call["decision"] for call in same["calls"]} == {"hit"}
    assert sum(call["decision"] != "hit" for call in corrected["calls"]) == 3
    misses = [each for each in say("why", "--json")["maps"] if each["time"] > corrected["started"]]
    assert [each["changed"] for each in misses] == [["the input dataset"]] * 2
    assert all(change["cause"] in each["reason"] for each in misses) and "new_fingerprint" not in say("why")


@MISREADS_NUMBERS
def test_only_the_patches_that_would_be_on_are_foreseen(jobs, say):
    write_scores(jobs.folder)
    jobs.run(scores, env=journaled(jobs, 1, OBSERVE="1", ONLY="same-results"))
    assert say("report").startswith(
        "If hfpatch is turned on, no other results are foreseen for 1 observed job."
    )


@MISREADS_NUMBERS
def test_a_fault_beyond_the_start_of_a_file_may_change_a_new_build(jobs, say):
    write_scores(jobs.folder)
    (jobs.folder / "scores.json").write_text(json.dumps([{"score": 0.5}] * 5000 + [{"score": 0.3}]))
    jobs.run(scores, env=journaled(jobs, 1, OBSERVE="1"))
    assert "right-rows may change the load of the column 'score'" in say("report")
    assert say("report", "--json")["forecast"]["may_compute"]["builds"] == 0


@needs("datasets", 2, 14)
def test_a_staged_copy_may_change_an_edit_will_and_the_cache_is_left_alone(jobs, say):
    def job(folder):
        import datasets

        return datasets.load_dataset(str(folder / "data"), cache_dir=str(folder / "cache"))["train"][0]["x"]

    def foreseen(number, text=None):
        if text is not None:
            (jobs.folder / "data/rows.jsonl").write_text(text)
        assert jobs.run(job, env=journaled(jobs, number, OBSERVE="1")).value == 1
        return [change["certain"] for change in say("report", "--json")["jobs"][-1]["changes"]]

    (jobs.folder / "data").mkdir()
    (jobs.folder / "data/README.md").write_text(
        "---\nconfigs:\n- config_name: a\n  data_files: rows.jsonl\n---\n"
    )
    assert foreseen(1, '{"x": 1}\n') == []
    before = cached(jobs.folder)
    assert [foreseen(2, '{"x": 1}\n'), foreseen(3, '{"x": 22}\n')] == [[False], [True]]
    assert cached(jobs.folder) == before


def write_job(folder, name, user, moment, events=(), rank=0):
    start = {"event": "start", "version": 1, "host": "far", "job": name, "python": "3.11", "user": user}
    lines = (json.dumps({"time": moment, **event}) for event in ({**start, "rank": str(rank)}, *events))
    (folder / "journal").mkdir(exist_ok=True)
    (folder / f"journal/{name}-{rank}.jsonl").write_text("\n".join(lines))


def test_report_leads_with_a_summary_and_can_be_narrowed(jobs, say):
    for day in range(8):
        write_job(jobs.folder, f"job{day}", "ab"[day % 2], time.time() - 86400 * (7.5 - day))

    def names(*words):
        return [job["job"][-1] for job in say("report", "--json", *words)["jobs"]]

    text = say("report")
    assert text.startswith("8 jobs of 2 users since ") and "`--all` shows 3 earlier jobs too." in text
    assert [each.count("Job job") for each in (text, say("report", "--all"))] == [5, 8]
    yesterday = time.strftime("%Y-%m-%d %H:%M", time.localtime(time.time() - 86400))
    assert names("--since", "2d") == names("--since", "48 H") == ["6", "7"] and names(
        "--since", yesterday
    ) == ["7"]
    assert (
        names("--user", "a", "--since", "5d") == ["4", "6"] and len(names("--user", "a", "--user", "b")) == 8
    )
    assert say("report", "--user", "c") == "No job matches. The journal has 8 jobs, of a, b.\n"


def test_a_time_that_cannot_be_read_is_named(jobs, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["report", str(jobs.folder), "--since", "Tuesday"])
    assert "'Tuesday' is no time" in capsys.readouterr().err


def test_only_a_call_that_all_ranks_make_is_computed_by_every_rank(jobs, say):
    def save(line):
        about = {
            "call": str(line),
            "kind": "save",
            "site": {"file": "a", "line": line, "scope": "", "function": ""},
        }
        return [{"event": "begin", **about}, {"event": "call", **about, "seconds": 1, "decision": "computed"}]

    write_job(jobs.folder, "7", "a", 1, [*save(1), *save(2)])
    write_job(jobs.folder, "7", "a", 1, save(2), rank=1)
    alone, together = sorted(line for line in say("report").splitlines() if line.startswith("save at"))
    assert "computed" in alone and "every rank" not in alone and "computed by every rank" in together


@needs("datasets", 2, 14)
def test_cache_tells_two_builds_of_one_source_apart(jobs, capsys):
    def job(folder):
        import datasets

        for separator in ",;":
            datasets.load_dataset(
                "csv", data_files=str(folder / "a.csv"), sep=separator, cache_dir=str(folder / "cache")
            )

    (jobs.folder / "a.csv").write_text("x\n1\n")
    jobs.run(job)
    cli.main(["cache", str(jobs.folder / "cache"), "--json"])
    rows = json.loads(capsys.readouterr().out)["contents"]
    cli.main(["cache", str(jobs.folder / "cache")])
    text = capsys.readouterr().out
    assert len(rows) == 2 and rows[0]["name"] == rows[1]["name"]
    assert all(f"{row['name']}, in {row['folder']}" in text for row in rows)
