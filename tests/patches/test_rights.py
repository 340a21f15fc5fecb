"""Who may use hfpatch's files in a shared cache. The users are real, so these tests need root.

The cache is 1001's and 1002 shares it. 1003 is a stranger, unless all may write there.
"""

import glob
import json
import os
import pathlib
import shutil
import subprocess

import pytest
from jobs import earlier_release, needs

import hfpatch
from hfpatch._commands.scenarios import harness, hub

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.geteuid() != 0, reason="needs to become other users")]

SHARED = {
    "group": "chmod 775",
    "setgid": "chmod 2775",
    "owner outside the group": "chmod 2775",
    "sticky group": "chmod 3775",
    "sticky": "chmod 1777",
    "acl": "setfacl -m u:1002:rwx",
    "default acl": "setfacl -m u:1002:rwx,d:u:1002:rwx,d:u:1001:rwx",
}


def make_cache(jobs, kind):
    jobs.folder.chmod(0o755)
    (cache := jobs.folder / "cache").mkdir(0o755)
    os.chown(cache, 1001, 2000)
    command = SHARED.get(kind, "true").split()
    if not shutil.which(command[0]) or subprocess.run([*command, cache]).returncode:
        pytest.skip("needs ACLs")
    return cache


@pytest.mark.parametrize("umask", [0o002, 0o022, 0o077], ids=oct)
@pytest.mark.parametrize("kind", SHARED)
def test_those_who_share_a_cache_take_over_a_dead_lease_and_nobody_else_can_touch_it(jobs, kind, umask):
    def job(folder, umask, groups, members):
        def become(user):
            os.setgroups(groups if user in members else []), os.setgid(user), os.setuid(user), os.umask(umask)

        def die(user, name):
            become(user)
            with hfpatch.once(folder / "cache" / name):
                os._exit(9)

        def pry():
            become(1003)
            leases = glob.glob(f"{folder}/cache/.*.hfpatch-lease")
            records = glob.glob(f"{folder}/cache/.*.hfpatch-lease/*")
            return [
                any(os.access(path, os.W_OK) for path in leases),
                any(os.access(r, os.R_OK) for r in records),
            ]

        def take_over(user, name):
            become(user)
            with hfpatch.once(folder / "cache" / name) as is_first:
                return is_first

        with hfpatch.once(folder / "warm"):  # Other users may not be able to import.
            pass
        for user, name in ((1001, "a"), (1002, "b")):
            harness.ranks(1, lambda _, user=user, name=name: die(user, name))
        seen = harness.ranks(1, lambda _: pry())[0]
        return seen, harness.ranks(4, lambda rank: take_over(*[(1002, "a"), (1001, "b")][rank // 2]))

    make_cache(jobs, kind)
    groups = [] if "acl" in kind else [2000]
    members = [1002] if "outside" in kind else [1001, 1002]
    ended = jobs.run(job, umask=umask, groups=groups, members=members, env={"HFPATCH_LEASE_SECONDS": "1.5"})
    (writes, reads), firsts = ended.value
    assert sorted(firsts[:2]) == sorted(firsts[2:]) == [False, True], ended.output
    assert writes == (kind == "sticky") and reads == (umask != 0o077 or kind == "default acl")


def test_a_live_holder_whose_record_is_private_is_waited_for(jobs):
    def job(folder):
        def user(rank):
            os.setgid(1001 + rank), os.setuid(1001 + rank), os.umask(0o077)
            if rank:
                harness.wait_until(lambda: glob.glob(f"{folder}/cache/.*.hfpatch-lease"))
            with hfpatch.once(folder / "cache" / "a") as is_first:
                harness.wait_until(lambda: not is_first, 4)
                return is_first

        with hfpatch.once(folder / "warm"):
            pass
        return harness.ranks(2, user)

    make_cache(jobs, "sticky")
    assert jobs.run(job, env={"HFPATCH_LEASE_SECONDS": "1.5"}).value == [True, False]


def load_as(folder, url, steps, offline_by=None):
    """A step is a user, a umask and a revision. Each is a process of its own."""

    def load(user, umask, revision):
        os.setgroups([2000] * (user != 1003)), os.setgid(user), os.setuid(user), os.umask(umask)
        cache = str(folder / "cache")
        return list(datasets.load_dataset(hub.ID, revision=revision, split="train", cache_dir=cache)["x"])

    datasets = hub.reach(url, offline_by)
    os.chmod(os.getcwd(), 0o777), os.chmod(os.path.dirname(os.getcwd()), 0o755)
    os.umask(0)  # The Hub's own cache is everybody's.
    for reference in ("main", "v1") if offline_by is None else ():
        datasets.load_dataset(hub.ID, revision=reference, cache_dir=str(pathlib.Path.cwd() / "warm"))
    subprocess.run(["chmod", "-R", "a+rwX", "."], check=True)
    return [harness.ranks(1, lambda _, step=step: load(*step))[0] for step in steps]


@pytest.fixture
def url():
    repository = hub.Repository({"train.jsonl": b'{"x": 1}\n'})
    repository.push({"train.jsonl": b'{"x": 0}\n'}, "v1")
    with hub.listening(repository) as address:
        yield address


def open_to(user, cache, access):
    def look(_):
        os.setgroups([]), os.setgid(user), os.setuid(user)
        return [path for path in paths if os.access(path, access)]

    paths = [str(path) for path in (cache / ".hfpatch-notes").glob("**/*")]
    assert paths
    return harness.ranks(1, look)[0]


@needs("datasets", 2, 16)
@pytest.mark.parametrize(
    ("kind", "umask", "access"),
    [("group", 0o002, os.W_OK), ("sticky", 0o077, os.R_OK)],
    ids=["write", "read"],
)
def test_notes_are_as_closed_as_the_data_and_the_next_job_closes_older_ones(jobs, url, kind, umask, access):
    cache, steps = make_cache(jobs, kind), [(1001, umask, None)]
    jobs.folder.joinpath("old").mkdir()
    earlier = {"PYTHONPATH": earlier_release("0.3.0", jobs.folder / "old")}
    assert jobs.run(load_as, url=url, steps=steps, env=earlier).value == [[1]]
    assert open_to(1003, cache, access)
    assert jobs.run(load_as, url=url, steps=[(1001, umask, "v1")]).value == [[0]]
    assert not open_to(1003, cache, access)
    assert jobs.run(load_as, url=url, steps=steps, offline_by="HF_DATASETS_OFFLINE").value == [[1]]
    shutil.rmtree(cache / ".hfpatch-notes")
    # A later job with a wider umask leaves them closed.
    assert jobs.run(load_as, url=url, steps=[*steps, (1001, 0o002, None)]).value == [[1]] * 2
    assert not open_to(1003, cache, access)


@needs("datasets", 2, 16)
@pytest.mark.parametrize(("kind", "trusted"), [("private", []), ("setgid", [1002]), ("sticky", [])])
def test_a_note_counts_only_if_its_writer_could_have_written_the_data(jobs, url, kind, trusted):
    cache = make_cache(jobs, kind)
    jobs.run(load_as, url=url, steps=[(1001, 0o022, "v1"), (1001, 0o022, None)])
    newest = max(cache.glob("*/*/*/*/"), key=os.path.getmtime)
    notes = [
        path for path in cache.rglob("v1-*.json") if newest.name not in json.loads(path.read_text())["folder"]
    ]
    assert len(notes) == 2
    for writer, group in ((1002, 2000), (1003, 1003)):
        for note in notes:
            os.chown(note, writer, group)
        found = jobs.run(load_as, url=url, steps=[(1001, 0o022, "v1")], offline_by="HF_DATASETS_OFFLINE")
        assert found.value == ([[0]] if writer in trusted else [[1]])  # Stock takes the newest.


@needs("datasets", 2, 16)
def test_the_notes_of_the_user_who_built_the_data_count_in_a_cache_that_has_since_been_closed(jobs, url):
    cache = make_cache(jobs, "group")
    jobs.run(load_as, url=url, steps=[(1002, 0o022, "v1"), (1002, 0o022, None)])
    cache.chmod(0o755)
    found = jobs.run(load_as, url=url, steps=[(1001, 0o022, "v1")], offline_by="HF_DATASETS_OFFLINE")
    assert found.value == [[0]]


@needs("datasets", 2, 16)
def test_the_owner_of_the_notes_folder_cannot_enter_another_users_private_notes(jobs, url):
    cache = make_cache(jobs, "sticky")
    (notes := cache / ".hfpatch-notes").mkdir()
    notes.chmod(0o1777), os.chown(notes, 1002, 1002)
    assert jobs.run(load_as, url=url, steps=[(1001, 0o027, None)]).value == [[1]]
    assert not open_to(1002, cache, os.R_OK)


def test_a_member_of_the_group_whom_an_acl_bars_cannot_write_in_our_folder(jobs):
    def writes(user):
        os.setgroups([2000]), os.setgid(user), os.setuid(user)
        return os.access(folder, os.W_OK)

    from hfpatch._sharing.leases import rights

    cache = make_cache(jobs, "acl")
    subprocess.run(["setfacl", "-m", "g::rwx,u:1003:rx", cache], check=True)
    (folder := cache / "ours").mkdir()
    rights.admit_writers(str(folder))
    assert harness.ranks(2, lambda rank: writes(1003 + rank)) == [False, True]


def test_a_folder_of_pieces_that_was_open_to_all_is_closed_and_loses_the_pieces_of_strangers(jobs):
    from hfpatch._sharing.leases import pieces  # Not at the top, which the jobs of earlier releases get too.

    cache = make_cache(jobs, "group")
    (folder := cache / ".a.arrow.hfpatch-pieces").mkdir()
    folder.chmod(0o777), os.chown(folder, 1001, 1001)
    for user, group in ((1001, 1001), (1002, 2000), (1003, 1003)):
        (folder / str(user)).touch(), os.chown(folder / str(user), user, group)

    def owner(_):
        os.setgroups([2000]), os.setgid(1001), os.setuid(1001)
        pieces.Pieces(str(cache / "a.arrow"), "key", [(0, 1)], None).open()

    assert harness.ranks(1, owner) == [None]
    assert sorted(os.listdir(folder)) == ["1001", "1002"]
    assert (folder.stat().st_mode & 0o777, folder.stat().st_gid) == (0o775, 2000)
