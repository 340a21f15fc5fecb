"""The settings files, and what wins."""

import json
import subprocess
import sys

import pytest

from hfpatch import _journal, _log, _policy
from hfpatch._commands import runner
from hfpatch._engine import selection, settings
from hfpatch._table import PATCHES, TABLE

CORE = {"pool-exit", "worker-cap", "cache-lock"}
DEFAULTS = {name for name, patch in PATCHES.items() if not patch.opt_in}


def wanted():
    chosen = selection.current(TABLE)
    return {name for name in (*DEFAULTS, *chosen.enable) if not chosen.refusal(name)}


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


def test_a_named_file_takes_the_place_of_both_but_for_their_lists(files, tmp_path, monkeypatch):
    files[0].write_text("[hfpatch]\nshare = off\nonly = core")
    (tmp_path / "Own.ini").write_text("[hfpatch]\nstrict = on")
    monkeypatch.setenv("HFPATCH_CONFIG", str(tmp_path / "Own.ini"))
    assert (settings.current().share, settings.current().strict, wanted()) == (True, True, CORE)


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
        b"[hfpatch]\nshare = off\nmax_workers 2",
        b"[hfpach]\nmax_workers = 2\n[hfpatch]\nshare = off",
        b"[hfpatch]\nshare = off\nenable = map-resum",
    ],
)
def test_a_bad_line_gets_one_warning_with_the_files_name_and_the_others_hold(files, caplog, text):
    files[0].write_bytes(text)
    for _ in range(2):
        found = settings.current()
        assert (found.max_workers, found.share) == (None, False)
        assert wanted() == DEFAULTS
    [warning] = caplog.messages
    assert str(files[0]) in warning


@pytest.mark.parametrize(
    ("site", "user", "expected"),
    [
        ("disable = all", {"DISABLE": "worker-cap"}, set()),
        ("disable = all", {"DISABLE": "none", "ENABLE": "map-resume", "ONLY": "core"}, set()),
        ("disable = fast-rows", {"DISABLE": "core"}, DEFAULTS - CORE - {"fast-rows"}),
        ("enable = strict-paths", {"ENABLE": "map-resume"}, DEFAULTS | {"strict-paths", "map-resume"}),
        ("enable = strict-paths", {"ENABLE": "none"}, DEFAULTS | {"strict-paths"}),
        ("enable = strict-paths", {"DISABLE": "strict-paths"}, DEFAULTS),
        ("only = core\nenable = cache-lock", {"DISABLE": "all"}, set()),
        ("only = core", {"ONLY": "all"}, CORE),
        ("only = core", {"ONLY": "cache-lock"}, {"cache-lock"}),
        ("only = core, map-resume", {}, CORE | {"map-resume"}),
        ("only = core, map-resume", {"ONLY": "core"}, CORE),
        ("only = same-results", {"ONLY": "Core"}, CORE),
        ("", {"ONLY": "none"}, set()),
        ("", {"ONLY": " "}, DEFAULTS),
    ],
)
def test_the_sites_lists_and_the_users_add_up(files, monkeypatch, caplog, site, user, expected):
    files[0].write_text(f"[hfpatch]\n{site}")
    for name, value in user.items():
        monkeypatch.setenv(f"HFPATCH_{name}", value)
    assert wanted() == expected and caplog.messages == []


def test_the_lists_of_two_files_add_up(files):
    files[0].write_text("[hfpatch]\nonly = core\ndisable = pool-exit")
    files[1].write_text("[hfpatch]\nonly = same-results\ndisable = worker-cap")
    assert wanted() == {"cache-lock"}
    assert settings.sources()["HFPATCH_ONLY"] == f"{files[0]} and {files[1]}"


@pytest.mark.parametrize(
    ("site", "user", "expected"),
    [
        ("disable = map-resume", {"ENABLE": "map-resume"}, DEFAULTS),
        ("only = core", {"ENABLE": "map-resume"}, CORE),
        ("only = core", {"ONLY": "core map-resume"}, CORE),
        ("enable = map-resume", {"ONLY": "core"}, CORE),
        ("only = core", {"ONLY": "map-resume"}, set()),
        ("", {"ONLY": "map-resume"}, {"map-resume"}),  # It then lacks cache-lock.
    ],
)
def test_an_opt_in_that_is_kept_off_gets_a_warning(files, monkeypatch, caplog, site, user, expected):
    files[0].write_text(f"[hfpatch]\n{site}")
    for name, value in user.items():
        monkeypatch.setenv(f"HFPATCH_{name}", value)
    assert wanted() == wanted() == expected
    [warning] = caplog.messages
    assert "names map-resume, but" in warning


def test_a_default_patch_that_is_kept_off_gets_a_warning_too(files, monkeypatch, caplog):
    files[0].write_text("[hfpatch]\nonly = core")
    monkeypatch.setenv("HFPATCH_ONLY", "cache-lock, right-rows")
    assert wanted() == {"cache-lock"} and "names right-rows, but" in caplog.text


def test_enabling_all_turns_nothing_on_and_lists_the_opt_ins(files, monkeypatch, caplog):
    monkeypatch.setenv("HFPATCH_ENABLE", "all")
    assert wanted() == DEFAULTS
    [warning] = caplog.messages
    assert {name for name in PATCHES if name in warning} == set(PATCHES) - DEFAULTS


@pytest.mark.parametrize(
    "text",
    [
        "[hfpatch]\nonly =\n    pool-exit\n    worker-cap\n    cache-lock\nshare = off",
        "[hfpatch]\nonly =\npool-exit\n\n# why: a ticket\nworker-cap,  # note: two\nCache Lock\nshare = off",
        "[hfpatch]  # ours\nonly = pool-exit\nonly = worker-cap, cache-lock\nshare = off",
        "[HFPatch]\nONLY = Core\nShare = OFF",
        "\ufeff[ hfpatch ]\r\n  share: off\r\n\tonly: 'core'\r\n",
        "[hfpatch]\nshare =\n  off\n    only = core",
        "[hfpatch]\nonly = core fast-rows disk-space\ndisable = fast-rows\ndisable = disk-space\nshare = no",
        "[hfpatch]\n; disable = all\n# disable = all\nshare = on\n[HFPATCH]\nonly = core\nshare = off",
        "[hfpatch]\nshare = off\ndisable =\n" + "\n".join(f"  {name}" for name in DEFAULTS - CORE),
    ],
)
def test_a_file_as_people_write_it_is_read_as_a_clean_one(files, caplog, text):
    files[0].write_bytes(text.encode())
    assert (wanted(), settings.current().share, caplog.messages) == (CORE, False, [])


@pytest.mark.parametrize(
    "text",
    [
        None,
        b"[hfpatch]\ndisable = pool-exti, cach-lock",
        b"[hfpatch]\nonly = core, a-later-patch\ndisable = another",
        b"[hfpatch]\ndisable all",
        b"[hfpatch] only = core",
        b"[hfpatch]\nonly = # core",
        b"[hfpatch]\ndisable = right-rows\n  exact-values ; see: a ticket",
        b"[hfpatch]\nworker_limit = 8\nonly core",
        b"[hfpatch]\ndisabel = all",
        b"[hfpatch]\nonyl = core",
        b"[hfpatch]\nHFPATCH_ONLY = core",
        b"only = core\n[hfpatch]\nshare = off",
        b"[hfpach]\nobserve = on",
        b"observe = on\njournal = /journal",
        b"[hfpatch]\nshare = off\n[DEFAULT]\nonly = core",
        "[hfpatch]\nonly = core".encode("utf-16"),
    ],
)
def test_a_policy_that_cannot_be_understood_means_stock(files, caplog, monkeypatch, tmp_path, text):
    if text is not None:
        (tmp_path / "named.ini").write_bytes(text)
    monkeypatch.setenv("HFPATCH_CONFIG", str(tmp_path / "named.ini"))
    monkeypatch.setenv("HFPATCH_ENABLE", "map-resume")
    assert wanted() == wanted() == set() and settings.current()
    [warning] = caplog.messages
    assert str(tmp_path / "named.ini") in warning and "as on stock" in warning


def test_a_name_that_has_become_a_key_means_stock(files, caplog):
    files[0].write_text("[hfpatch]\ndisable = right-rows\n  exact-values: breaks a job\n  safe-files")
    assert wanted() == set() and "'exact-values' as a key" in caplog.text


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
