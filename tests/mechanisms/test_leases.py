"""The lease and `hfpatch.once`, with no patched library."""

import ctypes
import json
import os
import pathlib
import signal
import socket
import struct
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from jobs import earlier_release

import hfpatch
from hfpatch._commands.scenarios import harness
from hfpatch._engine.settings import Settings
from hfpatch._host import backoff, libc, processes, textfiles
from hfpatch._pools.workers import task_queue
from hfpatch._sharing.leases import arrow_stream, files, holder
from hfpatch._sharing.leases import lease as leases
from hfpatch._sharing.leases.cache_file import CacheFile, Work
from hfpatch._sharing.leases.claim import Claim, Outcome
from hfpatch._sharing.leases.claims import Claims
from hfpatch._sharing.leases.lease import Lease
from hfpatch._sharing.leases.waiting_room import WaitingRoom

QUICK = Settings(lease_seconds=0.3)

# Format 1, as the first release wrote it. Every later release has to understand these.
LEASE_FOLDER, TOKEN = ".file.hfpatch-lease", "0123456789abcdef"
RECORD = {"version": 1, "host": "far", "pid": 7, "rank": "3", "pid_space": "x", "started": "1"}
RECORD.update(lease_seconds=0.3, beat=0, progress=0)


def cache_file(path, timing=QUICK):
    return CacheFile(Lease(str(path), timing), WaitingRoom(str(path), timing))


def claims_on(paths, timing):
    pauses = leases.backoff(timing)
    return Claims({path: cache_file(path, timing).claim(Work("key"), pauses) for path in paths})


def plant(folder, content):
    (folder / LEASE_FOLDER).mkdir(exist_ok=True)
    (folder / LEASE_FOLDER / TOKEN).write_text(content if isinstance(content, str) else json.dumps(content))


def test_64_processes_never_overlap_even_as_holders_die(jobs):
    def job(folder):
        def rank(number):
            for turn in range(3):
                lease = Lease(str(folder / "file"), Settings())
                assert Claim(lease, None).wait() is Outcome.HELD
                os.mkdir(folder / "inside")
                count = harness.tally(folder / "turns", 0)
                time.sleep(0.002)
                assert harness.tally(folder / "turns") == count + 1
                os.rmdir(folder / "inside")
                if turn == 2 and number % 2:
                    os._exit(0)
                lease.release()
            return "done"

        return harness.ranks(64, rank), harness.tally(folder / "turns", 0)

    assert jobs.run(job).value == [["done", "exit 0"] * 32, 192]


def test_a_holder_on_another_host_is_dead_only_after_silence_whatever_the_file_times(tmp_path):
    lease = Lease(str(tmp_path / "file"), QUICK)
    for beat in range(8):
        plant(tmp_path, {**RECORD, "beat": beat})
        os.utime(tmp_path / LEASE_FOLDER / TOKEN, (0, 0))
        assert not lease.attempt()
        time.sleep(0.1)
    assert processes.describe(lease.holder.record) == "pid 7 on far (rank 3)"
    assert harness.wait_until(lease.attempt, 10)
    assert json.loads((tmp_path / LEASE_FOLDER / lease.token).read_text()).keys() == {
        *RECORD,
        "user",
        "job",
        "since",
    }
    lease.release()
    assert os.listdir(tmp_path) == []


def test_one_long_gap_is_not_silence(tmp_path):
    plant(tmp_path, RECORD)
    lease = Lease(str(tmp_path / "file"), QUICK)
    assert not lease.attempt()
    time.sleep(0.5)  # as if the whole job had been suspended
    assert not lease.attempt()


def test_on_this_host_the_process_decides(tmp_path):
    def taken_from(owner):
        plant(tmp_path, {**RECORD, **processes.identity(), **owner})
        return Lease(str(tmp_path / "file"), Settings()).attempt()

    parent = {"pid": os.getppid(), "started": processes._stat(os.getppid())[19]}
    assert not taken_from(parent)
    assert not taken_from({**parent, "started": "1", "pid_space": "another container"})
    assert taken_from({**parent, "started": "1"})  # Its pid has been reused.


@pytest.mark.parametrize(
    "garbage", ["", "\0\0\0", "[1]", '{"pid": -1, "lease_seconds": "x"}', "file", "folder"]
)
def test_a_garbled_lease_heals(tmp_path, garbage):
    if garbage == "file":
        (tmp_path / LEASE_FOLDER).write_text("?")
    elif garbage == "folder":
        (tmp_path / LEASE_FOLDER / "a" / "b").mkdir(parents=True)
    else:
        plant(tmp_path, garbage)
    lease = Lease(str(tmp_path / "file"), QUICK)
    assert harness.wait_until(lease.attempt, 10)
    lease.release()
    assert os.listdir(tmp_path) == []


def test_a_holder_that_lost_its_lease_touches_nothing_of_its_successors(tmp_path):
    path = str(tmp_path / "file")
    successor = Lease(path, QUICK)
    loser = cache_file(path)
    assert loser.claim(Work("key")).wait() is Outcome.HELD
    os.remove(tmp_path / LEASE_FOLDER / loser.lease.token)
    assert successor.attempt()
    (tmp_path / "file").write_text("the successor's")
    (tmp_path / "mine").write_text("late")
    loser.lease.beat()
    loser.publish(str(tmp_path / "mine"), path, "own")
    loser.close()
    assert (tmp_path / "file").read_text() == "the successor's"
    assert os.listdir(tmp_path / LEASE_FOLDER) == [successor.token]
    successor.release()


def test_a_file_that_a_client_has_not_seen_yet_is_not_replaced_by_its_twin(tmp_path, monkeypatch):
    def publish_meanwhile(source, destination):
        if not inodes:
            (tmp_path / "file").write_text("rows")
            inodes.append((tmp_path / "file").stat().st_ino)
        link(source, destination)

    inodes, link = [], os.link
    (tmp_path / "mine").write_text("rows")
    monkeypatch.setattr(os, "link", publish_meanwhile)
    files.publish_file(str(tmp_path / "mine"), str(tmp_path / "file"))
    assert [path.stat().st_ino for path in tmp_path.iterdir()] == inodes


@pytest.mark.parametrize("seconds", [5, 60])
def test_a_dead_hosts_64_leases_are_taken_within_two_lease_times(tmp_path, monkeypatch, seconds):
    """On a made-up clock, which only the pauses move."""
    now, timing = [0.0], Settings(lease_seconds=seconds)
    for module in (backoff, holder, task_queue):
        monkeypatch.setattr(module, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    paths = [str(tmp_path / str(number) / "file") for number in range(64)]
    for number in range(64):
        (tmp_path / str(number)).mkdir()
        plant(tmp_path / str(number), {**RECORD, "pid": number % 8, "key": "key"})
    claims = claims_on(paths, timing)
    answers = {None: task_queue.Admission.LATER, Outcome.HELD: task_queue.Admission.RUN}
    queue = task_queue.TaskQueue(
        range(64), lambda index: answers[claims.poll(paths[index])], claims.longest_pause
    )
    while queue:
        if queue.take() is None:
            now[0] = queue.next_ask
    assert seconds <= now[0] <= 2 * seconds
    for claim in claims.values():
        claim.lease.release()


@pytest.mark.parametrize(
    ("receipt", "outcome"), [("key", Outcome.DONE), ("another", Outcome.HELD), (None, Outcome.HELD)]
)
def test_a_waiter_loads_a_file_only_with_a_receipt_for_its_own_work(tmp_path, receipt, outcome):
    path, room = str(tmp_path / "file"), WaitingRoom(str(tmp_path / "file"), QUICK)
    holder, waiter = cache_file(path), cache_file(path)
    assert holder.claim(Work("key")).wait() is Outcome.HELD
    claim = waiter.claim(Work("key"))
    assert claim.poll() is None
    room.enter("key")
    (tmp_path / "mine").write_text("rows")
    holder.publish(str(tmp_path / "mine"), path, "own")
    if receipt is not None:
        holder.vouch(Work(receipt))
    holder.close()
    assert claim.wait() is outcome
    waiter.close()
    room.leave("key")
    assert os.listdir(tmp_path) == ["file"]


def test_processes_leave_a_room_together_but_wait_for_no_stranger_and_no_dead_peer(tmp_path):
    first, sleeper, stranger = (WaitingRoom(str(tmp_path / "file"), Settings()) for _ in range(3))
    first.enter("key"), sleeper.enter("key"), stranger.enter("other")
    dead = {"version": 1, **processes.identity(), "started": "1"}
    pathlib.Path(first.folder, f"{TOKEN}.key").write_text(json.dumps(dead))
    with ThreadPoolExecutor(1) as thread:
        leaving = thread.submit(first.wait_for_peers, "key", extra_seconds=50)
        assert not harness.wait_until(leaving.done, 1.5)
        sleeper.leave("key")
        leaving.result(30)
    stranger.leave("other")
    assert os.listdir(tmp_path) == []


def test_a_long_wait_settles_below_half_a_file_operation_a_second_and_few_log_lines(jobs, monkeypatch):
    def job(folder):
        operations, call = [], libc.call
        claim = Claim(Lease(str(folder / "file"), Settings()), lambda: operations.append("stat"))
        claim.poll()
        libc.call = lambda name, *arguments: operations.append(name) or call(name, *arguments)
        sys.addaudithook(lambda event, args: str(args[:1]).count(str(folder)) and operations.append(event))
        for _ in range(100):
            assert claim.poll() is None
        return len(operations) / 100

    plant(jobs.folder, RECORD)
    each_look = jobs.run(job).value
    assert 1 <= each_look <= 2

    now, delays, reports = [0.0], [], 0
    monkeypatch.setattr(backoff, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    waiter = leases.backoff(Settings())
    while now[0] < 3600:
        delays.append(waiter.delay())
        now[0] += delays[-1]
        reports += waiter.report_due()
    assert each_look / (sum(delays[-200:]) / 200) < 0.25
    assert 5 <= reports <= 8


def test_a_holder_that_keeps_the_gil_is_not_taken_for_dead_but_a_stopped_one_is(jobs):
    def job(folder):
        def rank(number, name):
            socket.gethostname = lambda: f"node{number}"
            harness.wait_until(lambda: number == 0 or (folder / f"{name}-pid").exists())
            with hfpatch.once(folder / name) as todo:
                if todo and number == 0:
                    (folder / f"{name}-pid").write_text(str(os.getpid()))
                    ctypes.PyDLL(None).sleep(4) if name == "gil" else os.kill(os.getpid(), signal.SIGSTOP)
            if number == 1:
                os.kill(int((folder / f"{name}-pid").read_text()), signal.SIGCONT)
            harness.gather(folder / f"{name}-through", 2, 60)
            return todo

        results = [
            harness.ranks(2, lambda number, name=name: rank(number, name)) for name in ("gil", "stopped")
        ]
        return results, [path.name for path in folder.glob(".*")]

    ended = jobs.run(job, env={"HFPATCH_LEASE_SECONDS": "1"})
    assert ended.value == [[[True, False], [True, True]], []]
    assert ended.output.count("Taking over") == ended.output.count("another may have run the block too") == 1


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
def test_this_release_and_an_earlier_one_exclude_each_other(jobs, version):
    """0.2.0 has a pulse, so its holders and ours keep the GIL for longer than a lease lasts."""
    earlier = earlier_release(version, jobs.folder)
    script = f"""
        import ctypes, os, socket, time, hfpatch
        work = {"time.sleep" if version == "0.1.0" else "ctypes.PyDLL(None).sleep"}
        socket.gethostname = lambda: os.environ["NODE"]
        os.chdir({str(jobs.folder)!r})
        print(not hfpatch.__file__.startswith({earlier!r}))
        for holder in ("old", "new"):
            for ending in ("finishes", "dies"):
                name, ours = f"{{holder}}-{{ending}}", holder == os.environ["NODE"]
                while not ours and not os.path.exists(f"{{name}}-began"):
                    time.sleep(0.01)
                if not os.fork():
                    with hfpatch.once(name) as todo:
                        print(name, todo, flush=True)
                        if ours:
                            open(f"{{name}}-began", "w").close()
                            work(4) if ending == "finishes" else os._exit(0)
                    os._exit(0)
                os.wait()
        """
    env = {"HFPATCH_LEASE_SECONDS": "2", "PYTHONUNBUFFERED": "1"}
    old = jobs.start(script, env={**env, "NODE": "old", "PYTHONPATH": earlier})
    new = jobs.start(script, env={**env, "NODE": "new"})
    said = [[line for line in job.wait().output.splitlines() if "hfpatch:" not in line] for job in (old, new)]
    assert said[0] == ["False", "old-finishes True", "old-dies True", "new-finishes False", "new-dies True"]
    assert said[1] == ["True", "old-finishes False", "old-dies True", "new-finishes True", "new-dies True"]


def test_data_that_looks_like_the_end_of_a_stream_does_not_hide_a_cut(tmp_path):
    pyarrow = pytest.importorskip("pyarrow")
    batch = pyarrow.record_batch([pyarrow.array([7, 2**32 - 1])], ["x"])
    with pyarrow.ipc.new_stream(str(tmp_path / "file"), batch.schema) as writer:
        for _ in range(3):
            writer.write_batch(batch)
    whole = (tmp_path / "file").read_bytes()
    assert whole[-16:-8] == whole[-8:] == struct.pack("<q", 2**32 - 1)
    for size in range(len(whole) + 1):
        (tmp_path / "file").write_bytes(whole[:size])
        assert arrow_stream.is_cut(str(tmp_path / "file")) == (size < len(whole)), size
    (tmp_path / "file").write_text("the user's notes")
    assert not arrow_stream.is_cut(str(tmp_path / "file"))


def test_once_gives_true_to_one_process_and_holds_the_rest(jobs):
    def job(folder):
        def rank(number):
            socket.gethostname = lambda: f"node{number}"
            with hfpatch.once(folder / "new" / "corpus") as todo:
                if todo:
                    attempt = harness.tally(folder / "attempts")
                    time.sleep(1.5 if attempt == 3 else 0)  # longer than the lease, so the heartbeat counts
                    if attempt == 1:
                        raise ValueError
                    if attempt == 2:
                        os.kill(os.getpid(), signal.SIGKILL)
                    (folder / "ready").touch()
                return f"{todo} {(folder / 'ready').exists()}"

        return sorted(harness.ranks(6, rank)), os.listdir(folder / "new"), "datasets" in sys.modules

    results, files, imported = jobs.run(job, env={"HFPATCH_LEASE_SECONDS": "1"}).value
    assert results == ["False True"] * 3 + ["True True", "ValueError", "exit -9"]
    assert files == ["corpus.hfpatch-done"] and not imported


def test_once_stays_done_until_its_marker_is_deleted(tmp_path):
    def todo(path):
        with hfpatch.once(path) as answer:
            return answer

    (tmp_path / "old.hfpatch-done").write_text('{"version": 1}')
    assert not todo(tmp_path / "old")
    assert [todo(tmp_path / "a"), todo(f"{tmp_path}/a/")] == [True, False]
    assert json.loads((tmp_path / "a.hfpatch-done").read_text()) == {"version": 1}
    (tmp_path / "a.hfpatch-done").unlink()
    assert todo(tmp_path / "a")
    assert [todo(tmp_path / ("n" * 250 + end)) for end in "aba"] == [True, True, False]


def test_once_refuses_what_it_cannot_do(tmp_path):
    (tmp_path / "file").touch()
    for path, error in [
        ("", ValueError),
        ("s3://bucket/key", ValueError),
        (tmp_path / "file" / "x", OSError),
    ]:
        with pytest.raises(error, match=r"hfpatch\.once"), hfpatch.once(path):
            pass
    with hfpatch.once(tmp_path / "a"), pytest.raises(RuntimeError, match="nested"), hfpatch.once(
        tmp_path / "a"
    ):
        pass


def test_a_pulse_is_no_child_of_the_job_and_ends_with_its_block_or_its_holder(jobs):
    def job(folder):
        def loops():
            commands = (textfiles.read(path) for path in pathlib.Path("/proc").glob("[0-9]*/cmdline"))
            return sum(str(folder) in command and ".pulse" in command for command in commands)

        def die(_):
            with hfpatch.once(folder / "killed"):
                os.kill(os.getpid(), signal.SIGKILL)

        with hfpatch.once(folder / "held"):
            seen = [loops() > 0, processes.descendants(os.getpid()) == set()]
        seen.append(harness.wait_until(lambda: not loops(), 10))
        return seen, harness.ranks(1, die), harness.wait_until(lambda: not loops(), 10)

    assert jobs.run(job, env={"HFPATCH_LEASE_SECONDS": "1"}).value == [[True] * 3, ["exit -9"], True]


def test_a_large_file_and_one_that_replaces_another_are_flushed_first(tmp_path, monkeypatch):
    flushed = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.append(os.fstat(descriptor).st_size))
    for name, size in (("small", 1), ("small", 2), ("large", 2**21)):
        (tmp_path / "mine").write_bytes(bytes(size))
        files.publish_file(str(tmp_path / "mine"), str(tmp_path / name))
    assert flushed == [2, 2**21]


def test_a_watched_lease_that_is_polled_no_more_does_not_hide_its_hosts_others(tmp_path):
    paths = [str(tmp_path / name / "file") for name in "ab"]
    for name in "ab":
        (tmp_path / name).mkdir()
        plant(tmp_path / name, {**RECORD, "key": "key"})
    claims = claims_on(paths, Settings())
    assert [claims.poll(path) for path in paths * 2] == [None] * 4
    files.remove(str(tmp_path / "b" / LEASE_FOLDER))
    assert claims.poll(paths[1]) is Outcome.HELD
    claims[paths[1]].lease.release()


def test_a_pass_over_the_leases_of_a_live_host_looks_at_one(tmp_path, monkeypatch):
    paths = [str(tmp_path / name / "file") for name in "abcd"]
    for name in "abcd":
        (tmp_path / name).mkdir()
        plant(tmp_path / name, {**RECORD, "key": "key"})
    claims, looked = claims_on(paths, Settings()), []
    assert [claims.poll(path) for path in paths] == [None] * 4
    monkeypatch.setattr(Claim, "poll", lambda claim: looked.append(claim.lease.target))
    for path in paths * 2 + paths[1:] * 2:
        claims.poll(path)
    assert looked == [paths[0]] * 2 + [paths[1]] * 2


def test_a_draft_that_a_lost_race_has_left_does_not_keep_the_lease_from_its_owner(tmp_path, monkeypatch):
    """As was seen on GlusterFS. Here the deletion is mocked."""
    claim = Claim(Lease(str(tmp_path / "file"), QUICK), None)
    plant(tmp_path, RECORD)
    with monkeypatch.context() as patch:
        patch.setattr(files, "remove", lambda path: None)
        assert not claim.lease._create()
    files.remove(str(tmp_path / LEASE_FOLDER))
    assert claim.poll() is Outcome.HELD
    claim.lease.release()
    assert list(tmp_path.iterdir()) == []


def test_a_result_that_appears_between_the_look_and_the_lease_is_not_made_again(tmp_path):
    looks = iter([False, True])
    assert Claim(Lease(str(tmp_path / "file"), QUICK), lambda: next(looks)).poll() is Outcome.DONE
    assert list(tmp_path.iterdir()) == []


def test_once_in_a_folder_that_is_a_symlink_runs_the_block_the_first_time(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "scratch").symlink_to(tmp_path / "real")
    seen = []
    for _ in range(2):
        with hfpatch.once(tmp_path / "scratch/b") as todo:
            seen.append(todo)
    assert seen == [True, False] and os.listdir(tmp_path / "real") == ["b.hfpatch-done"]
