"""The settings files, and what wins."""

import json
import subprocess
import sys

import pytest

from hfpatch import _journal, _log, _policy
from hfpatch._commands import runner
from hfpatch._engine import settings


@pytest.fixture
def files(tmp_path, monkeypatch):
    """The system's file and the environment's."""
    paths = [tmp_path / "system.ini", tmp_path / "environment.ini"]
    monkeypatch.setattr(_policy, "CONVENTIONAL", tuple(map(str, paths)))
    monkeypatch.setattr(_log, "_said", set())
    _policy._read_all.cache_clear()
    yield paths
    _policy._read_all.cache_clear()


def test_a_variable_wins_over_the_environments_file_and_that_over_the_systems(files, monkeypatch):
    files[0].write_text("[hfpatch]\nmax_workers = 1\nShare: off  # for now\nlease-seconds=9\njournal = /J%s")
    files[1].write_text("\ufeff[hfpatch]\r\nmax_workers = 2\r\nlease_seconds = 8\r\n")
    monkeypatch.setenv("HFPATCH_MAX_WORKERS", "3")
    found, sources = settings.current(), settings.sources()
    assert (found.max_workers, found.lease_seconds, found.share, _journal.folder()) == (3, 8, False, "/J%s")
    names = ["MAX_WORKERS", "LEASE_SECONDS", "SHARE", "STRICT"]
    expected = ["the environment", str(files[1]), str(files[0]), "the default"]
    assert [sources[f"HFPATCH_{name}"] for name in names] == expected


def test_a_file_can_turn_the_journal_off(files):
    files[0].write_text("[hfpatch]\njournal = /journal")
    files[1].write_text("[hfpatch]\njournal = Off")
    assert _journal.folder() is None


def test_a_named_file_takes_the_place_of_both(files, tmp_path, monkeypatch):
    files[0].write_text("[hfpatch]\nshare = off")
    (tmp_path / "Own.ini").write_text("[hfpatch]\nstrict = on")
    monkeypatch.setenv("HFPATCH_CONFIG", str(tmp_path / "Own.ini"))
    assert (settings.current().share, settings.current().strict) == (True, True)


@pytest.mark.parametrize(
    "text",
    [
        b"[hfpatch]\nmax_workers\nshare = off",
        b"max_workers = 2\n[hfpatch]\nshare = off",
        b"[hfpatch]\nmax_workers = many\nshare = off",
        b"[hfpatch]\nmax_wokers = 2\nshare = off",
        b"[hfpatch]\nconfig = other.ini\nshare = off",
        b"[hfpatch]\n\xff\x00\nshare = off",
        b"[hfpatch]\n= 2\nshare = off",
        b"[DEFAULT]\nmax_workers = 2\n[hfpatch]\nshare = off",
        b"[hfpatch]\nmax_workers = many\n  share = off",
        b"[hfpach]\nmax_workers = 2\n[hfpatch]\nshare = off",
        b"[hfpatch]\nshare = off\ndisable = pool-exti",
    ],
)
def test_a_bad_line_gets_one_warning_with_the_files_name_and_the_others_hold(files, caplog, text):
    files[0].write_bytes(text)
    for _ in range(2):
        found = settings.current()
        assert (found.max_workers, found.share) == (None, False)
        assert settings.chosen(found.disable, ["pool-exit"], "HFPATCH_DISABLE") == ()
    [warning] = caplog.messages
    assert str(files[0]) in warning


def test_a_named_file_that_is_missing_gets_a_warning(files, caplog, monkeypatch):
    monkeypatch.setenv("HFPATCH_CONFIG", str(files[0]))
    assert settings.current().share
    [warning] = caplog.messages
    assert f"{files[0]} (No such file" in warning


def test_status_says_where_each_setting_came_from(tmp_path):
    (file := tmp_path / "site.ini").write_text("[hfpatch]\ndisable = all\nlog = error")
    environ = {**runner.environment(tmp_path), "HFPATCH_CONFIG": str(file), "HFPATCH_LOG": "warning"}
    line = [sys.executable, "-m", "hfpatch", "status", "--json"]
    report = json.loads(subprocess.run(line, env=environ, capture_output=True, check=True).stdout)
    assert {patch["state"] for patch in report["patches"]} == {"skipped"}
    assert [report["sources"][f"HFPATCH_{name}"] for name in ("DISABLE", "LOG")] == [
        str(file),
        "the environment",
    ]
