"""`cache`, `clean`, `why` and `report`, on what real jobs hold and leave."""

import getpass
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time

import pytest
from jobs import needs

from hfpatch._commands import runner
from hfpatch._commands.scenarios import harness

pytestmark = needs("datasets", 2, 10)

WITHOUT_DATASETS = (
    "import sys; sys.modules['datasets'] = None; from hfpatch._commands.cli import main; sys.exit(main())"
)


def command(jobs, *words, code=0, **env):
    environ = {**runner.environment(jobs.folder), **env}
    line = [sys.executable, "-c", WITHOUT_DATASETS, *map(str, words)]
    done = subprocess.run(line, env=environ, capture_output=True, text=True, timeout=60)
    assert done.returncode == code, done.stderr
    return json.loads(done.stdout) if "--json" in words else done.stdout + done.stderr


def age(path, days):
    for each in (*path.rglob("*"), path):
        os.utime(each, (time.time() - days * 86400,) * 2, follow_symlinks=False)


def tree(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def hold(folder, name, host=None):
    def work(row):
        if row["x"] == 200:
            (folder / f"{name}-inside").touch()
            harness.wait_until((folder / "go").exists)

    work = harness.watched("holds", work, lambda _: {"y": 1})
    socket.gethostname = (lambda: host) if host else socket.gethostname
    return len(harness.numbers(folder / "cache" / name).map(work, writer_batch_size=10))


def test_cache_names_holders_and_clean_takes_only_what_the_dead_have_left(jobs):
    env = {"RANK": "3", "SLURM_JOB_ID": "812", "HFPATCH_LEASE_SECONDS": "1"}
    hosts = {"alive": None, "dead": None, "silent": "far\033[2J"}
    started = {name: jobs.start(hold, name=name, host=host, env=env) for name, host in hosts.items()}
    assert harness.wait_until(lambda: len(list(jobs.folder.glob("*-inside"))) == 3)
    # Each leases its key at once, and its file's name a moment later.
    assert harness.wait_until(lambda: len(list(jobs.folder.glob("cache/*/numbers/.*.hfpatch-lease"))) == 6)
    started["dead"].process.kill(), started["dead"].process.wait()
    os.kill(started["silent"].process.pid, signal.SIGSTOP)
    time.sleep(1.2)
    cache = jobs.folder / "cache"

    report = command(jobs, "cache", "--json", HF_DATASETS_CACHE=str(cache))
    for name, lease in zip(hosts, report["leases"]):
        assert re.fullmatch(rf"{name}/numbers/cache-\w+\.arrow", lease["file"]) and lease["age_seconds"] < 60
        wanted = [getpass.getuser(), started[name].process.pid, "3", "812", name]
        assert [lease[key] for key in ("user", "pid", "rank", "job", "state")] == wanted
    assert len(report["leases"]) == 3 and report["litter"]["files"] == 3
    assert sorted(row["name"] for row in report["datasets"]) == list(hosts)
    assert "far\\x1b[2J" in command(jobs, "cache", cache)

    before = tree(cache)
    planned = command(jobs, "clean", cache, "--dry-run", "--json")
    assert tree(cache) == before
    assert command(jobs, "clean", cache, "--json")["removed"] == planned["removed"]
    assert tree(cache) == [path for path in before if not path.startswith("dead/numbers/.")] != before
    assert planned["freed_bytes"] > 1024
    os.kill(started["silent"].process.pid, signal.SIGCONT)
    (jobs.folder / "go").touch()
    assert started["alive"].wait().value == started["silent"].wait().value == 240


def test_clean_takes_old_litter_and_nothing_that_is_finished_young_or_outside(jobs):
    cache, stream = jobs.folder / "cache", b"\xff\xff\xff\xff\x08\0\0\0"
    old = ["a/tmpabcd1234", "a/0123456789abcdef.incomplete/x.arrow", "a/.c.arrow.hfpatch-pieces/v1-k-0-9"]
    old += ["a/.hfpatch-0123456789abcdefxyz", "a/.d.arrow.hfpatch-lease/0123456789abcdef"]
    kept = ["a/cache-1.arrow", "a/tmp_results", "a/notes.incomplete/x", "a/1.0.0.incomplete/state.json"]
    young = ["b/tmpabcd1234", "b/0123456789abcdef.incomplete/x.arrow", "b/.c.arrow.hfpatch-pieces/v1-k-0-9"]
    for name in (*old, *kept, *young, "../outside/tmpabcd1234"):
        (cache / name).parent.mkdir(parents=True, exist_ok=True)
        (cache / name).write_bytes(b"text" if "results" in name else stream)
        (cache / name).chmod(0o600)
    (cache / "a/link").symlink_to(jobs.folder / "outside")
    (cache / "a/.hfpatch-fedcba9876543210").symlink_to(jobs.folder / "outside")
    age(cache / "a", 8), age(cache / "b", 6), age(jobs.folder / "outside", 8)

    assert command(jobs, "cache", cache, "--json")["cut"] == {"files": 1, "bytes": 8}
    assert "in 6 items" in command(jobs, "clean", cache)
    assert [name for name in tree(cache) if (cache / name).is_file()] == sorted(kept + young)
    assert tree(jobs.folder / "outside") == ["tmpabcd1234"]
    assert "in 3 items" in command(jobs, "clean", cache, "--older-than", "24")
    assert "No such file" in command(jobs, "clean", cache / "none", code=1)
    assert "has no journal" in command(jobs, "why", cache, code=1)


SCRIPT = """
import argparse, os, sys
import hfpatch, datasets
sys.path.insert(0, {folder!r})
import helpers
args = argparse.Namespace(length=3, output_dir={output!r})
{blank}
def work(row):
    os.getpid()  # A pure function would be found under its key.
    return {{"y": helpers.clean(row["x"]) + args.length{more}}}

data = datasets.load_from_disk({folder!r} + "/numbers").select(range({rows}))
data.map(work, batch_size={batch}, num_proc=2)
"""


def numbers(folder):
    harness.numbers(folder, 9)


@pytest.mark.slow
def test_why_names_each_change_and_a_stale_hit_and_the_journal_holds_no_value(jobs):
    journal, state = (
        jobs.folder / "Journal",
        {"output": "secret-1", "more": "", "rows": 9, "batch": 5, "blank": ""},
    )
    jobs.run(numbers)

    def run(helper="x", **changes):
        state.update(changes)
        (jobs.folder / "helpers.py").write_text(f"def clean(x):\n    return {helper}\n")
        script = jobs.folder / "train.py"
        script.write_text(SCRIPT.format(folder=str(jobs.folder), **state))
        start = f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')"
        return jobs.run(start, env={"HFPATCH_JOURNAL": str(journal), "PYTHONDONTWRITEBYTECODE": "1"}).output

    run(), run(output="secret-2", blank="\n\n"), run(more=" + 1"), run(rows=8, batch=6)
    assert "hfpatch: the map at" not in run("x  # a comment")
    assert re.search(
        r"^\[\d{4}-.* \S+\] hfpatch: the map at .*train.py.* helpers.clean changed", run("-x"), re.M
    )
    for path in journal.glob("*.jsonl"):
        assert "secret" not in path.read_text()
        path.write_text(path.read_text() + '{"event": "map", "time": 1, "site": 7}\n{"event": "ma')
    assert [
        (found["outcome"], found["changed"]) for found in command(jobs, "why", journal, "--json")["maps"]
    ] == [
        ("miss", []),
        ("miss", ["the variable args.output_dir"]),
        ("miss", ["the code of __main__.work"]),
        ("miss", ["the input dataset", "the argument batch_size"]),
        ("stale hit", ["the code of helpers.clean"]),
    ]
    assert "the variable args.output_dir changed" in command(jobs, "why", journal)


def test_report_sums_a_job_up_over_its_ranks(jobs):
    def job(folder):
        def work(batch):
            if harness.tally(folder / "calls") == 1:
                os.kill(os.getppid(), signal.SIGKILL)
                time.sleep(9)
            time.sleep(2.5 * (batch["x"][0] == 120))

        work = harness.watched("report", work)

        def run(_):
            return [len(data.map(work, batched=True, num_proc=2)) for _ in range(2)]

        data = harness.numbers(folder)
        return harness.ranks(1, run) + harness.ranks(2, run)

    journal = jobs.folder / "journal"
    ended = jobs.run(
        job, env={"HFPATCH_JOURNAL": str(journal), "SLURM_JOB_ID": "77", "HFPATCH_MAX_WORKERS": "1"}
    )
    assert ended.value == ["exit -9", [240, 240], [240, 240]]
    assert re.search(r"rank \d\] hfpatch: pid \d+ on \S+ \(rank 0\) has died. Taking over", ended.output)
    [found] = command(jobs, "report", journal, "--json")["jobs"]
    assert [(rank["rank"], rank["hit"], rank["miss"]) for rank in found["ranks"]] == [
        ("0", 1, 1),
        ("1", 1, 1),
    ]
    assert max(rank["computing_seconds"] for rank in found["ranks"]) > 2.5
    assert max(rank["waiting_seconds"] for rank in found["ranks"]) > 1
    assert found["job"] == "77" and found["slowest_shard"]["shard"] == 1 and len(found["takeovers"]) == 1
    assert "cache-lock" in found["cures"] and "One shard held up the rest" in command(jobs, "report", journal)


@pytest.mark.parametrize("fault", ["a full disk", "a file in its place"])
def test_a_journal_that_cannot_be_written_costs_one_warning(jobs, fault):
    def job(folder, fault):
        from hfpatch import _filenames

        (folder / "journal").touch() if "file" in fault else setattr(
            _filenames, "journal", lambda *_: "/dev/full"
        )
        return len(harness.numbers(folder).map(lambda row: row))

    ended = jobs.run(job, fault=fault, env={"HFPATCH_JOURNAL": str(jobs.folder / "journal")})
    assert ended.value == 240 and ended.output.count("cannot write the journal") == 1


def test_clean_keeps_a_finished_or_empty_file_that_is_named_like_a_temporary_one(jobs):
    def job(folder):
        harness.numbers(folder)

    jobs.run(job)
    [finished] = (jobs.folder / "numbers").glob("*.arrow")
    contents = {
        "tmp_dataset": finished.read_bytes(),
        "tmp_success": b"",
        "tmp_partial": finished.read_bytes()[:-9],
    }
    for name, content in contents.items():
        (jobs.folder / "numbers" / name).write_bytes(content)
        (jobs.folder / "numbers" / name).chmod(0o600)
    age(jobs.folder / "numbers", 8)
    removed = command(jobs, "clean", jobs.folder, "--json")["removed"]
    assert [each["path"] for each in removed] == ["numbers/tmp_partial"]


@pytest.mark.parametrize("case", ["shared", "recomputed", "recomputed in workers", "changes its state"])
def test_clean_with_no_age_limit_takes_nothing_from_beside_a_live_map(jobs, case):
    def job(folder, case):
        import random

        def work(batch):
            if case == "changes its state":
                random.random()
                time.sleep(0.3)
            if batch["x"][0] == 40:
                (folder / "inside").touch()
                harness.wait_until((folder / "go").exists)
            return batch

        options = {
            "load_from_cache_file": "recomputed" not in case,
            "num_proc": 2 if "workers" in case else None,
        }
        return len(harness.numbers(folder, 100).map(work, batched=True, batch_size=10, **options))

    running = jobs.start(job, case=case)
    assert harness.wait_until((jobs.folder / "inside").exists)
    (stocks := jobs.folder / "numbers/tmpabcd1234").write_bytes(b"\xff" * 5)  # of a job without hfpatch
    stocks.chmod(0o600), os.utime(stocks, (0, 0))
    assert command(jobs, "clean", jobs.folder, "--older-than", "0", "--json")["removed"] == []
    (jobs.folder / "go").touch()
    assert running.wait().value == 100
    assert command(jobs, "clean", jobs.folder, "--json")["freed_bytes"] == 5
