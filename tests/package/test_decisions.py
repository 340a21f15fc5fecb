"""What `hfpatch report` says of each call, with the patches on and when they only observe."""

import json
import os
import signal
import threading
import time

import pytest
from jobs import earlier_release, needs

from hfpatch._commands import cli
from hfpatch._commands.scenarios import harness

pytestmark = needs("datasets", 2, 10)


@pytest.fixture
def env(jobs):
    return {"HFPATCH_JOURNAL": str(jobs.folder / "journal"), "SLURM_JOB_ID": "7"}


@pytest.fixture
def report(jobs, capsys):
    def run(*words, command="report"):
        assert cli.main([command, str(jobs.folder / "journal"), *words]) == 0
        out = capsys.readouterr().out
        return json.loads(out) if words else out

    return run


def two_ranks(folder):
    import datasets

    def work(batch):
        harness.gather(folder / "began", 2, 5)
        time.sleep(0.3)

    def by_rank(batch):
        return {"rank": [os.environ["RANK"]] * len(batch["x"])}

    work = harness.watched("work", work)
    by_rank = harness.watched("by rank", lambda _: harness.gather(folder / "ranks", 2, 5), by_rank)

    def rank(_):
        data = datasets.load_dataset("json", data_files=str(folder / "rows.jsonl"), split="train")
        harness.gather(folder / "loaded", 2, 30)
        for _ in range(2):
            mapped = data.map(work, batched=True, num_proc=4)
        data.map(by_rank, batched=True)
        data.map(
            lambda row: {"y": row["x"] if row["x"] > 5 else None}, writer_batch_size=2, keep_in_memory=True
        )
        mapped.save_to_disk(str(folder / f"out-{os.environ['RANK']}"))

    def safely(number):
        try:
            rank(number)
        except TypeError:  # Stock cannot give the column of nulls a type.
            return [thread.name for thread in threading.enumerate() if "hfpatch" in thread.name]

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    (folder / "rows.jsonl").write_text("".join(f'{{"x": {x}}}\n' for x in range(40)))
    return harness.ranks(2, safely)


def test_each_call_has_its_decision_and_only_cures_that_acted_have_fired(jobs, env, report):
    jobs.run(two_ranks, env={**env, "HFPATCH_MAX_WORKERS": "1", "HFPATCH_ENABLE": "map-resume"})
    [job] = report("--json")["jobs"]
    for rank in "01":
        calls = [call for call in job["calls"] if call["rank"] == rank]
        assert [call["kind"] for call in calls] == ["load", "map", "map", "map", "map", "save"]
        assert [call["decision"] for call in calls[1:]] == [
            "shared",
            "hit",
            "computed",
            "computed",
            "computed",
        ]
        assert [calls[1]["workers"], calls[2]["workers"]] == [{"asked": 4, "ran": 1}, {"asked": 4, "ran": 0}]
        assert "kept in memory" in calls[4]["why"] and "kept in memory" in calls[4]["declined"][0]["what"]
        assert [each["patch"] for each in calls[4]["fired"]] == ["null-columns"]
    assert any("os.environ" in call["why"] for call in job["calls"])
    fired = {each["patch"] for each in job["fired"]} - {"build-lock", "worker-cap", "newer-pandas"}
    assert fired == {"cache-lock", "null-columns"} and len(job["cures"]) > 15 and job["state"] == "finished"
    assert "map-resume did nothing for the map at" in report() and "computed by every rank" in report()


def test_an_observed_job_is_stocks_and_its_losses_are_found(jobs, env, report):
    ended = jobs.run(two_ranks, env={**env, "HFPATCH_OBSERVE": "1"})
    assert ended.value == [[], []] and "hfpatch" not in ended.output
    found = report("--json")
    [job] = found["jobs"]
    assert job["cures"] == job["fired"] == [] and {"cache-lock", "worker-cap"} <= set(job["would_apply"])
    losses = sorted((site["site"], site["loss"], site["detail"]) for site in found["sites"])
    assert [loss[1:] for loss in losses] == [
        ("more workers than CPUs", "4 ran, and hfpatch would start with 1"),
        ("ranks repeated it", "hfpatch would share it"),
        (
            "ranks repeated it",
            "not shared, since os.environ, of the type os._Environ, is not on the list of what is pure",
        ),
    ]
    assert max(site["seconds"] for site in found["sites"] if site["curable"]) > 0.3
    assert report().startswith("If hfpatch is turned on, no other results") and "\nTime lost" in report()


def test_observing_needs_a_journal_and_off_means_off(jobs, env):
    def job():
        import datasets

        return datasets.Dataset.map.__code__.co_name

    alone = jobs.run(job, env={"HFPATCH_OBSERVE": "1"})
    assert alone.value != "patched" and alone.output.count("names no folder") == 1
    assert jobs.run(job, stock=True, env={**env, "HFPATCH_OBSERVE": "1"}).value != "patched"
    assert not (jobs.folder / "journal").exists()


def test_a_job_that_hangs_is_killed_and_resumes_shows_as_each(jobs, env, report):
    def job(folder):
        def work(batch):
            if batch["x"][0] in (100, 200):
                harness.tally(folder / "inside")
                harness.wait_until((folder / f"go-{batch['x'][0]}").exists)

        harness.numbers(folder).map(harness.watched("hangs", work), batched=True, batch_size=10)

    def state():
        return report("--json")["jobs"][-1]["state"]

    env = {**env, "HFPATCH_ENABLE": "map-resume"}
    for number, stall, before in ((1, "1", "hung"), (2, "60", "running")):
        started = jobs.start(job, env={**env, "HFPATCH_STALL_SECONDS": stall, "SLURM_JOB_ID": str(number)})
        assert harness.wait_until(lambda number=number: harness.tally(jobs.folder / "inside", 0) == number)
        assert harness.wait_until(lambda before=before: state() == before, 20)
        started.process.send_signal(signal.SIGKILL), started.process.wait()
    (jobs.folder / "go-100").touch(), (jobs.folder / "go-200").touch()
    jobs.run(job, env=env)
    hung, killed, resumed = report("--json")["jobs"]
    assert [each["state"] for each in (hung, killed, resumed)] == ["hung", "killed", "finished"]
    assert hung["calls"][-1]["decision"] is None and hung["calls"][-1]["seconds"] >= 1
    assert resumed["calls"][-1]["resumed"] == ["10 of 24 pieces of shard 0 were kept"]
    assert report().count("Last call: the map at") == 2


def test_users_of_one_journal_each_get_their_own_warning_and_are_not_compared(jobs, env, report):
    def job(folder):
        import logging
        import sys
        import types

        def run(number, value):
            sys.modules["helpers"] = helpers = types.ModuleType("helpers")
            exec(f"def work(row): return {{'y': {value}}}", vars(helpers))
            os.environ["LOGNAME"], warnings = f"user{number}", []
            logging.getLogger("hfpatch").addFilter(warnings.append)
            os.setgid(number), os.setuid(number)
            data[number].map(helpers.work, batch_size=number)
            return len(warnings)

        data = {number: harness.numbers(folder / str(number)) for number in (1001, 1002)}
        data[1001].select([0]).map(dict)  # They may be unable to import.
        for path in (folder, folder / "journal", *folder.glob("100?/numbers")):
            path.chmod(0o1777)
        return [harness.ranks(1, lambda _, n=n, v=v: run(n, v))[0] for v in (1, 2) for n in data]

    if os.geteuid():
        pytest.skip("needs to become other users")
    assert jobs.run(job, env=env).value == [0, 0, 1, 1]
    assert [each["user"] for each in report("--json")["jobs"]][1:] == ["user1001", "user1002"]
    found = [(each["user"], each["changed"]) for each in report("--json", command="why")["maps"][1:]]
    stale = ["the code of helpers.work"]
    assert found == [("user1001", []), ("user1002", []), ("user1001", stale), ("user1002", stale)]


def test_a_journal_is_read_both_ways_between_this_release_and_0_2_0(jobs, env, report):
    def job(folder):
        harness.numbers(folder).map(dict)

    old = {**env, "PYTHONPATH": earlier_release("0.2.0", jobs.folder)}
    jobs.run(job, env={**old, "SLURM_JOB_ID": "6"}), jobs.run(job, env=env)
    ours = report("--json")["jobs"]
    read = f"from hfpatch._commands import cli; cli.main(['report', {env['HFPATCH_JOURNAL']!r}, '--json'])"
    theirs = json.loads(jobs.run(read, env=old).output)["jobs"]
    assert [{key: each[key] for key in theirs[0]} for each in ours] == theirs
    assert [(each["state"], each["ranks"][0]["miss"]) for each in ours] == [(None, 1), ("finished", 0)]


def test_the_advice_that_saves_most_comes_first_and_odd_events_are_passed_over(jobs, report):
    site = {"file": "a.py", "line": 1, "scope": "", "function": ""}
    parts = {"dataset": "", "arguments": {}, "code": {}, "variables": {}}
    events = [
        {"event": "start", "version": 1, "host": "far", "job": "1", "python": "3.11", "user": 7},
        *({"event": "shard", "site": site, "shard": n, "seconds": s} for n, s in enumerate((1, 1, 9))),
        {"event": "wait", "seconds": 30},
        {"event": "map", "site": site, "outcome": "uncached", "stale": [], "parts": parts},
        {"event": "begin", "call": "a", "kind": "map", "site": site, "will_end": True},
        {"event": "call", "call": "a", "kind": "map", "site": site, "decision": "computed", "workers": 3},
        {"event": "fired", "patch": "p", "what": "w", "call": []},
    ]
    (jobs.folder / "journal").mkdir()
    lines = (json.dumps({"time": 1, "seconds": 90, "computing": 90, **event}) for event in events)
    (jobs.folder / "journal/a.jsonl").write_text("\n".join(lines))
    [job] = report("--json")["jobs"]
    assert [text.split()[1] for text in job["advice"]] == ["slow", "idled", "shard"]
    assert job["state"] == "unfinished" and "killed or is still running" in report()


@pytest.mark.brief
def test_an_observer_tells_a_hit_with_workers_and_sees_those_of_a_build(jobs, env, report):
    def job(folder):
        import datasets

        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
        rows = {"generator": lambda parts: ({"x": x} for x in parts), "gen_kwargs": {"parts": [1, 2, 3]}}
        data = datasets.Dataset.from_generator(**rows, num_proc=3)
        for function in (dict, dict, lambda row: None):
            data.map(function, num_proc=2)

    assert "hfpatch" not in jobs.run(job, env={**env, "HFPATCH_OBSERVE": "1"}).output
    calls = report("--json")["jobs"][0]["calls"]
    assert [(call["decision"], call["workers"]["ran"], call["resumed"]) for call in calls] == [
        *(("computed", 3, []), ("computed", 2, []), ("hit", 0, []), ("computed", 2, []))
    ]
    assert calls[-1]["why"] == "the function returns nothing"
    assert [call["surplus"] and call["surplus"]["would_run"] for call in calls] == [1, 1, None, 1]
