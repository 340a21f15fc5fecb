"""What `clean` removes and what it keeps, case by case, on made-up litter and records."""

import json
import os
import time

import pytest

from hfpatch._commands.caches import clean, survey
from hfpatch._host import processes

DAY = 86400
TOKEN, OTHER = "0123456789abcdef", "fedcba9876543210"
LEASE, PIECES = ".c.arrow.hfpatch-lease", ".c.arrow.hfpatch-pieces"
CUT = b"\xff\xff\xff\xff\x08\0\0\0"


def record(state, **more):
    who = {"alive": {}, "dead": {"started": "1"}, "far": {"host": "elsewhere"}}[state]
    return json.dumps({"version": 1, **processes.identity(), **who, **more}).encode()


@pytest.fixture
def cache(tmp_path):
    return tmp_path.resolve()


def put(cache, name, content=CUT, age=8 * DAY, mode=0o600):
    """A name that ends with a slash is a folder. The folders above it get the same age."""
    path = cache / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.mkdir() if name.endswith("/") else (path.write_bytes(content), path.chmod(mode))
    while path != cache:
        os.utime(path, (time.time() - age,) * 2)
        path = path.parent


@pytest.fixture
def removed(cache, capsys):
    def run(dry_run=False, code=0):
        before = set(cache.rglob("*"))
        assert clean.main(str(cache), True, dry_run, 7 * DAY) == code
        names = sorted(each["path"] for each in json.loads(capsys.readouterr().out)["removed"])
        gone = {str(path.relative_to(cache)) for path in before - set(cache.rglob("*"))}
        assert not gone if dry_run else gone >= set(names)
        assert all(any(name.startswith(each) or each.startswith(name) for each in names) for name in gone)
        return names

    return run


@pytest.mark.parametrize(
    ("name", "options", "is_litter"),
    [
        ("tmpabcd1234", {}, True),
        ("tmpabcd1234", {"age": 6 * DAY}, False),
        ("tmpabcd1234", {"mode": 0o644}, False),
        ("tmpabcd1234", {"content": b"text"}, False),
        ("tmpabcd1234", {"content": bytes(8)}, False),
        ("cache-1.arrow", {}, False),
        (f".hfpatch-{TOKEN}x", {}, True),
        (f".hfpatch-{TOKEN}x", {"age": 0}, False),
        (f"{PIECES}/", {}, True),
        (PIECES, {}, False),
        (f"{PIECES[1:]}/", {}, False),
        (".hidden/", {}, False),
        (".c.arrow.hfpatch-waiters/", {}, True),
        (f"{LEASE}/", {}, True),
        (f"{LEASE}/", {"age": 0}, False),
        (f"{TOKEN}.incomplete/", {}, True),
        ("notes.incomplete/", {}, False),
    ],
)
def test_only_old_litter_goes(cache, removed, name, options, is_litter):
    put(cache, f"a/{name}", **options)
    assert removed(dry_run=True) == removed() == ([f"a/{name}".rstrip("/")] if is_litter else [])


def test_a_folder_is_as_young_as_the_youngest_thing_in_it_and_a_saved_dataset_is_no_build(cache, removed):
    put(cache, "1.0.0.incomplete/deep/young", age=0)
    put(cache, "1.0.0.incomplete/deep/old")
    put(cache, "2.0.0.incomplete/state.json")
    assert removed() == []


@pytest.mark.parametrize("where", [LEASE, f"{PIECES}/{LEASE}"])
@pytest.mark.parametrize(
    ("content", "age", "has_ended"),
    [
        (record("dead"), 0, True),
        (record("dead", version=2), 0, False),
        (record("alive"), 0, False),
        (record("alive"), 8 * DAY, False),  # It is suspended.
        (record("far"), 0, False),
        (record("far"), 6 * DAY, False),
        (record("far"), 8 * DAY, True),
        (record("far", lease_seconds=9 * DAY), 8 * DAY, False),
        (b"garbled", 8 * DAY, True),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_holder_protects_its_files_and_the_litter_beside_it(cache, removed, where, content, age, has_ended):
    put(cache, f"a/{where}/{TOKEN}", content, age)
    put(cache, f"a/.hfpatch-{TOKEN}x", age=0 if has_ended else 8 * DAY)
    put(cache, "a/tmpabcd1234"), put(cache, "b/tmpabcd1234")
    wanted = {"b/tmpabcd1234"}
    if has_ended:
        wanted |= {f"a/.hfpatch-{TOKEN}x"}
        wanted |= {f"a/{LEASE}/{TOKEN}"} if where == LEASE else {f"a/{PIECES}"} if age else set()
    if has_ended or where != LEASE:
        wanted.add("a/tmpabcd1234")
    assert removed() == sorted(wanted)
    assert (cache / "a" / LEASE).exists() == (where == LEASE and not has_ended)


@pytest.mark.parametrize("age", [0, DAY])
def test_a_pulse_speaks_for_a_silent_holder_and_not_for_a_dead_one(cache, removed, age):
    for folder in ("far", "dead"):
        token = TOKEN if folder == "far" else OTHER
        put(cache, f"{folder}/{LEASE}/{token}", record(folder))
        put(cache, f"{folder}/.hfpatch-{token}.pulse", age=age)
    assert {name.partition("/")[0] for name in removed()} == ({"dead", "far"} if age else {"dead"})


def test_only_a_file_in_a_lease_is_a_record(cache):
    put(cache, f"{LEASE}/{TOKEN}/{LEASE}/{TOKEN}"), put(cache, f"{PIECES}/{TOKEN}", record("alive"))
    put(cache, f"{PIECES}/folder/{TOKEN}"), put(cache, f".hfpatch-{OTHER}/{TOKEN}")
    assert [hold for item in survey.walk(str(cache), []) for hold in survey.holds(item, time.time())] == []


def test_a_link_goes_without_what_it_leads_to(cache, removed):
    put(cache, "kept/file")
    for link in (cache / f".hfpatch-{TOKEN}", cache / f".hfpatch-{OTHER}/link"):
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(cache / "kept")
        os.utime(link, (0, 0), follow_symlinks=False), os.utime(link.parent, (0, 0))
    assert len(removed()) == 2 and (cache / "kept/file").exists()


@pytest.mark.parametrize("change", ["it is written", "its folder becomes a link", "it goes", "it is leased"])
def test_what_changes_after_the_walk_is_left(cache, removed, monkeypatch, change):
    put(cache, f"a/{LEASE}/" if change == "it is leased" else "a/tmpabcd1234")
    found = list(clean._unneeded(str(cache), time.time(), time.time() - DAY, []))
    monkeypatch.setattr(clean, "_unneeded", lambda *_: found)
    if change == "it is written":
        os.utime(cache / "a/tmpabcd1234")
    elif change == "its folder becomes a link":
        (cache / "a").rename(cache / "b"), (cache / "a").symlink_to("b")
    elif change == "it goes":
        (cache / "a/tmpabcd1234").unlink()
    else:
        put(cache, f"a/{LEASE}/{TOKEN}", record("alive"))
    assert len(found) == 1 and removed() == []


def test_ages_go_by_the_file_servers_clock_where_ours_is_ahead(cache, removed, monkeypatch):
    put(cache, "tmpabcd1234", age=6 * DAY)
    ahead = time.time() + 2 * DAY
    monkeypatch.setattr(time, "time", lambda: ahead)
    assert removed() == []


@pytest.mark.parametrize(("call", "words"), [("unlink", "cannot remove"), ("scandir", "cannot read")])
def test_a_refusal_is_reported_and_fails_the_command(cache, capsys, monkeypatch, call, words):
    def refuse(path, real=getattr(os, call)):  # noqa: B008
        return real(path) if "/a" not in path[len(str(cache)) :] else open("/", "w")

    put(cache, "a/tmpabcd1234")
    monkeypatch.setattr(os, call, refuse)
    assert clean.main(str(cache), False, False, DAY) == 1
    out, errors = capsys.readouterr()
    assert out == "Freed 0 B in 0 items.\n" and f"{words} {cache}/a" in errors


def test_the_table_gives_the_size_of_all_that_is_in_a_folder(cache, capsys):
    put(cache, f"{PIECES}/deep/a"), put(cache, f"{PIECES}/b"), put(cache, "tmpabcd1234")
    assert clean.main(str(cache), False, True, DAY) == 0
    out, errors = capsys.readouterr()
    assert PIECES in out and out.endswith("Would free 24 B in 2 items.\n") and not errors


@pytest.mark.parametrize(
    ("variables", "folder"),
    [
        ({}, "~/.cache/huggingface/datasets"),
        ({"HF_HOME": "/a"}, "/a/datasets"),
        ({"HF_HOME": "/a", "HF_DATASETS_CACHE": "/b"}, "/b"),
    ],
)
def test_the_default_folder_is_that_of_datasets(monkeypatch, variables, folder):
    monkeypatch.setattr(os, "environ", variables)
    assert survey.default_folder() == folder


def test_a_link_does_not_lead_it_out_of_the_cache(cache, removed, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    put(elsewhere, "tmpabcd1234"), put(cache, "tmpabcd1234")
    (cache / "link").symlink_to(elsewhere)
    assert removed() == ["tmpabcd1234"] and (elsewhere / "tmpabcd1234").exists()
    assert not [item for item in survey.walk(str(cache), []) if "link/" in item.path]
