"""`hfpatch check`, on this environment and on ones that are made to fail as real ones do."""

import json
import subprocess
import sys

import pytest
from jobs import needs

from hfpatch._commands import runner

pytestmark = needs("datasets")


def hfpatch(folder, *words, **env):
    environ = {**runner.environment(folder), **env}
    line = [sys.executable, "-m", "hfpatch", *words]
    return subprocess.run(line, env=environ, capture_output=True, text=True, timeout=200)


def install(folder, name, version, source="", requires=""):
    (folder / name).mkdir()
    (folder / name / "__init__.py").write_text(source)
    (folder / f"{name}-{version}.dist-info").mkdir()
    metadata = f"Name: {name}\nVersion: {version}\n" + (f"Requires-Dist: {requires}\n" if requires else "")
    (folder / f"{name}-{version}.dist-info/METADATA").write_text(metadata)


def test_a_working_environment_has_its_faults_listed(tmp_path):
    done = hfpatch(tmp_path, "check", "--json", HFPATCH_DISABLE="worker-cap,newer-numpy")
    report = json.loads(done.stdout)
    cured = {fault["patch"]: fault["cured"] for fault in report["faults"]}
    assert done.returncode == 0 and report["ok"] and report["problems"] == []
    assert [cured[name] for name in ("pool-exit", "worker-cap", "map-resume")] == [True, False, False]
    assert "newer-numpy" not in cured and list(tmp_path.iterdir()) == []


def test_nothing_is_cured_while_it_only_observes(tmp_path):
    report = json.loads(hfpatch(tmp_path, "check", "--json", HFPATCH_OBSERVE="1").stdout)
    assert report["ok"] and {fault["cured"] for fault in report["faults"]} == {False}


@pytest.mark.parametrize(
    ("numpy", "pyarrow", "source", "requires", "pins"),
    [
        ("1.26.4", "27.0.0", "raise ImportError('it requires NumPy 2.0')", "", ["pyarrow<22"]),
        ("2.1.0", "14.0.2", "raise ImportError('multiarray failed')", "", ["numpy<2"]),
        ("2.1.0", "20.0.0", "from numpy import newer", "numpy>=2.2", ["numpy>=2.2"]),
        ("2.1.0", "20.0.0", "import absent", "", ["absent"]),
        ("2.1.0", "20.0.0", "import os; os.abort()", "", []),
    ],
)
def test_a_library_that_cannot_be_imported_is_named_with_its_pin(
    tmp_path, numpy, pyarrow, source, requires, pins
):
    install(tmp_path, "datasets", "2.14.4", "import pyarrow")
    install(tmp_path, "numpy", numpy)
    install(tmp_path, "pyarrow", pyarrow, source, requires)
    done = hfpatch(tmp_path, "check", "--json", PYTHONPATH=str(tmp_path))
    [problem] = [each for each in json.loads(done.stdout)["problems"] if each["library"] == "datasets"]
    assert done.returncode == 1 and problem["pins"] == pins
    assert ("in pyarrow" if pins else "status -6") in problem["message"]
    if pins == ["pyarrow<22"]:
        assert problem["message"] in hfpatch(tmp_path, "check", PYTHONPATH=str(tmp_path)).stdout
        verified = hfpatch(tmp_path, "verify", PYTHONPATH=str(tmp_path))
        assert (verified.returncode, verified.stderr) == (1, f"hfpatch verify: {problem['message']}\n")
