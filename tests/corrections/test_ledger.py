"""The ledger is whole and consistent, and `check` and the manual show it."""

import json
import subprocess
import sys

import pytest
from jobs import needs, release

from corrections import load, table
from hfpatch._commands import ledger, runner
from hfpatch._engine import gates
from hfpatch._table import PATCHES

PYSEC, TAR = "PYSEC-2026-3716", "CVE-2007-4559"


def check(folder, *words, **variables):
    line, environ = [sys.executable, "-m", "hfpatch", "check", *words], runner.environment(folder)
    return subprocess.run(
        line, cwd=folder, env={**environ, **variables}, capture_output=True, text=True, timeout=300
    )


def test_each_entry_has_a_cure_or_a_reason():
    entries = ledger.entries()
    assert len({entry.name for entry in entries}) == len(entries)
    for entry in entries:
        assert entry.patch in PATCHES if entry.patch else entry.left, entry
        assert entry.affects(entry.since) and entry.checked in ("run", "read"), entry


def test_each_cure_of_values_rows_or_calls_has_a_case():
    patches = ("exact-values", "right-rows", "failed-calls", "mixed-json")
    tried = {case.entry for case in load().values()}
    cured = {entry.name for entry in ledger.entries() if entry.patch in patches}
    assert cured - tried == {"large-row-group"}  # It needs 2 GB, and has a long test.
    assert tried <= {entry.name for entry in ledger.entries()}


def test_the_manual_has_the_ledger_and_the_index_of_today():
    assert table.INDEX.read_text() == table.index(), "run `python -m corrections.table` in tests"
    assert table.PAGE.read_text() == table.page(), "run `python -m corrections.table` in tests"


@needs("datasets")
def test_check_shows_the_faults_of_this_release_with_the_worst_first(tmp_path):
    shown = json.loads(check(tmp_path, "--json", HFPATCH_DISABLE="exact-values").stdout)["ledger"]
    version = gates.version("datasets")
    assert {each["name"] for each in shown} == {e.name for e in ledger.entries() if e.affects(version)}
    order = [ledger.KINDS.index(each["kind"]) for each in shown]
    assert order == sorted(order)
    by_patch = {patch: {e["cured"] for e in shown if e["patch"] == patch} for patch in (*PATCHES, None)}
    assert by_patch["safe-files"] == {"yes"} and by_patch["strict-paths"] == by_patch[None] == {"no"}
    assert by_patch["exact-values"] <= {"no"}
    assert shown[0]["symptom"] in check(tmp_path).stdout


def statements(folder, **variables):
    """It holds the document to the fields and rules of the OpenVEX 0.2.0 specification."""
    document = json.loads(check(folder, "--vex", **variables).stdout)
    assert set(document) == {"@context", "@id", "author", "timestamp", "version", "tooling", "statements"}
    assert document["@context"] == "https://openvex.dev/ns/v0.2.0" and document["statements"]
    for each in document["statements"]:
        needed = {"affected": {"action_statement"}, "not_affected": {"justification"}, "fixed": set()}
        assert set(each) - {"impact_statement"} == {
            "vulnerability",
            "products",
            "status",
            *needed[each["status"]],
        }
        library = "pyarrow" if each["vulnerability"]["name"] == "CVE-2023-47248" else "datasets"
        assert each["products"] == [{"@id": f"pkg:pypi/{library}@{gates.version(library)}"}]
    return {
        each["vulnerability"]["name"]: each.get("justification", each["status"])
        for each in document["statements"]
    }


@needs("datasets")
@pytest.mark.parametrize(
    "variables",
    [
        pytest.param({"HFPATCH_ENABLE": "strict-paths"}, marks=pytest.mark.brief),
        {},
        {"HFPATCH_ENABLE": "strict-paths", "HFPATCH_DISABLE": "safe-files"},
        {"HFPATCH_ENABLE": "strict-paths", "HFPATCH_OBSERVE": "1"},
    ],
    ids=["strict", "default", "disabled", "observing"],
)
def test_a_mitigation_is_claimed_only_where_it_is_whole(tmp_path, variables):
    claim = "inline_mitigations_already_exist" if len(variables) == 1 else "affected"
    found = statements(tmp_path, **variables)
    by_default = "inline_mitigations_already_exist" if len(variables) < 2 else "affected"
    assert found[TAR] == (by_default if release() < (5, 1) else "fixed")
    assert found["CVE-2026-65010"] == (by_default if release() < (5, 0, 1) else "fixed")
    if release() < (3, 4):
        assert found[PYSEC] == "vulnerable_code_not_present"
    else:
        assert found[PYSEC] == (claim if release() < (5, 0, 1) else "fixed")
    assert ("CVE-2023-47248" in found) == (release() < (2, 14, 7) and release("pyarrow") < (14, 0, 1))


@pytest.mark.slow
@needs("datasets")
def test_the_sites_folder_states_the_same_and_missing_data_is_an_error(tmp_path):
    subprocess.run([sys.executable, "-m", "hfpatch", "enable", "--site", tmp_path / "site"], check=True)
    copy = tmp_path / "site" / "hfpatch-copy"
    from_site = {"PYTHONPATH": str(copy), "HFPATCH_DISABLE": "safe-files"}
    assert statements(tmp_path, **from_site) == statements(tmp_path, HFPATCH_DISABLE="safe-files")
    shown = [
        json.loads(check(tmp_path, "--json", **each).stdout)["ledger"]
        for each in (from_site, {"HFPATCH_DISABLE": "safe-files"})
    ]
    assert shown[0] == shown[1] != []

    (file := copy / "hfpatch" / "_commands" / "ledger" / "security.jsonl").write_text("")
    ended = [check(tmp_path, "--vex", **from_site)]
    file.unlink()
    ended += [check(tmp_path, word, **from_site) for word in ("--vex", "--json")]
    for each in ended:
        assert (
            (each.returncode, each.stdout) == (1, "")
            and "ledger" in each.stderr
            and "Traceback" not in each.stderr
        )
