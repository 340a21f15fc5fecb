"""grype reads the VEX document. Its database is made here, with one record for each advisory."""

import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest
from jobs import needs, release

from corrections.test_ledger import check
from hfpatch._engine import gates

pytestmark = [needs("datasets"), pytest.mark.skipif(not shutil.which("grype"), reason="needs grype")]

FILE_NAMES, LINK, PICKLE, UNRELATED = (
    "GHSA-379c-qx7v-6h59",
    "CVE-2026-65010",
    "GHSA-5wvp-7f3h-6wmm",
    "CVE-1999-0001",
)
RECORDS = {FILE_NAMES: "datasets", LINK: "datasets", PICKLE: "pyarrow", UNRELATED: "datasets"}

# As much of the schema 6 as `grype db import` needs. That command adds the rest.
TABLES = """
create table db_metadata (build_timestamp datetime, model integer, revision integer, addition integer);
insert into db_metadata values ('2026-01-01 00:00:00+00:00', 6, 1, 4);
create table providers (id text primary key);
insert into providers values ('github');
create table blobs (id integer primary key, value text);
create table packages (id integer primary key, ecosystem text, name text);
insert into packages values (1, 'python', 'datasets'), (2, 'python', 'pyarrow');
create table vulnerability_handles
    (id integer primary key, name text, status text, provider_id text, blob_id integer);
create table affected_package_handles
    (id integer primary key, vulnerability_id integer, package_id integer, blob_id integer);
"""


def make_database(file):
    every_version = {"ranges": [{"version": {"type": "python", "constraint": ">=0"}}]}
    with closing(sqlite3.connect(file)) as database, database:
        database.executescript(TABLES)
        database.execute("insert into blobs values (99, ?)", [json.dumps(every_version)])
        for number, (name, library) in enumerate(RECORDS.items(), 1):
            database.execute("insert into blobs values (?, ?)", [number, json.dumps({"id": name})])
            database.execute(
                "insert into vulnerability_handles values (?, ?, 'active', 'github', ?)",
                [number, name, number],
            )
            package = 1 if library == "datasets" else 2
            database.execute(
                "insert into affected_package_handles values (?, ?, ?, 99)", [number, number, package]
            )


def grype(folder, *words):
    off = dict.fromkeys(
        ("GRYPE_DB_AUTO_UPDATE", "GRYPE_DB_VALIDATE_AGE", "GRYPE_CHECK_FOR_APP_UPDATE"), "false"
    )
    environ = {**os.environ, **off, "GRYPE_DB_CACHE_DIR": str(folder / "db")}
    ended = subprocess.run(
        ["grype", *words], cwd=folder, env=environ, capture_output=True, text=True, timeout=120
    )
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


@pytest.mark.slow
def test_a_scanner_suppresses_what_the_document_clears_and_nothing_else(tmp_path):
    def findings(*words):
        return {
            match["vulnerability"]["id"]
            for match in json.loads(grype(tmp_path, "dir:project", "-o", "json", *words))["matches"]
        }

    def with_document(**variables):
        (tmp_path / "vex.json").write_text(check(tmp_path, "--vex", **variables).stdout)
        return findings("--vex", "vex.json")

    make_database(tmp_path / "vulnerability.db")
    grype(tmp_path, "db", "import", "vulnerability.db")
    (tmp_path / "project").mkdir()
    pins = "".join(f"{name}=={gates.version(name)}\n" for name in ("datasets", "pyarrow"))
    (tmp_path / "project" / "requirements.txt").write_text(pins)
    assert findings() == set(RECORDS)

    has_statement_on_pyarrow = release() < (2, 14, 7) and release("pyarrow") < (14, 0, 1)
    assert with_document(HFPATCH_ENABLE="strict-paths") == {
        UNRELATED,
        *[PICKLE] * (not has_statement_on_pyarrow),
    }
    unfixed = [*[LINK] * (release() < (5, 0, 1)), *[FILE_NAMES] * ((3, 4) <= release() < (5, 0, 1))]
    assert with_document(HFPATCH_DISABLE="safe-files") == {UNRELATED, PICKLE, *unfixed}
