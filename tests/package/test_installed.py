"""The package as users get it: built, installed in an environment of its own, used outside the checkout."""

import json
import os
import shutil
import signal
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from jobs import ROOT

import hfpatch

EXAMPLE = ROOT / "sitecustomize_example"
ACTIVE = "import sys; print('hfpatch' in sys.modules)"


class Environment:
    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.folder, self.python, self.hfpatch = folder, folder / "bin/python", folder / "bin/hfpatch"
        [self.site] = folder.glob("lib/*/site-packages")

    def pip(self, *words):
        subprocess.run([sys.executable, "-m", "pip", "-q", "--python", self.python, *words], check=True)

    def run(self, *words, env=None, **options):
        environ = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        options = {"capture_output": True, "text": True, "timeout": 120, "cwd": self.folder, **options}
        return subprocess.run(words, env={**environ, **(env or {})}, **options)

    def says(self, code=ACTIVE, *prefix, **options):
        done = self.run(*prefix, self.python, "-c", code, **options)
        return (done.stdout + done.stderr).strip()


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    pytest.importorskip("pip")
    copy = tmp_path_factory.mktemp("source") / "hfpatch"
    shutil.copytree(ROOT / "hfpatch", copy / "hfpatch", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture(scope="module")
def installed(source, tmp_path_factory):
    wheels = tmp_path_factory.mktemp("wheels")
    subprocess.run(
        [sys.executable, "-m", "pip", "-q", "wheel", "--no-deps", "-w", wheels, source], check=True
    )
    environment = Environment(tmp_path_factory.mktemp("installed"))
    environment.pip("install", *wheels.glob("*.whl"))
    return environment


@pytest.fixture
def bare(tmp_path):
    return Environment(tmp_path / "bare")


def test_installing_brings_two_dependencies_and_activates_nothing(installed):
    names = sorted(path.name.partition("-")[0] for path in installed.site.glob("*.dist-info"))
    assert names == ["hfpatch", "packaging", "wrapt"]
    assert (installed.site / "hfpatch/py.typed").exists()
    assert installed.says() == "False"
    for command in ([installed.hfpatch], [installed.python, "-m", "hfpatch"]):
        assert installed.run(*command, "--version").stdout == f"hfpatch {hfpatch.__version__}\n"


def test_it_installs_from_git_and_a_file_left_by_enable_is_silent(source, bare):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "all"]):
        subprocess.run([*git, *words], check=True)
    bare.pip("install", f"git+file://{source}")
    assert bare.run(bare.hfpatch, "enable").returncode == 0
    assert bare.says() == "True"
    bare.pip("uninstall", "-y", "hfpatch")
    assert list(bare.site.glob("*hfpatch.pth")) and bare.says() == "False"


def test_enable_and_disable_are_idempotent_and_status_knows(installed):
    for command, active in (("enable", True), ("disable", False)):
        for _ in range(2):
            done = installed.run(installed.hfpatch, command)
            assert done.returncode == 0 and str(installed.site / "zz_hfpatch.pth") in done.stdout
        assert installed.says() == str(active)
        assert (
            json.loads(installed.run(installed.hfpatch, "status", "--json").stdout)["auto_activation"]["on"]
            is active
        )


def test_enable_explains_a_read_only_site(installed):
    code = (
        "import os, sys; from hfpatch._commands import cli, enable; cli._parser(); enable._sites();"
        "os.geteuid() or os.setuid(65534); sys.exit(cli.main(['enable']))"
    )
    installed.site.chmod(0o555)
    try:
        done = installed.run(installed.python, "-c", code)
    finally:
        installed.site.chmod(0o755)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert str(installed.site) in done.stderr and "Permission denied" in done.stderr


def test_the_example_is_the_file_that_run_uses():
    shipped = Path(hfpatch.__file__).parent / "_commands/startup/sitecustomize.py"
    assert shipped.read_text() == (EXAMPLE / "sitecustomize.py").read_text()


def test_sitecustomize_works_on_the_path_or_in_site_packages_and_runs_the_one_it_shadows(
    installed, bare, tmp_path
):
    (tmp_path / "sitecustomize.py").write_text("print('theirs')")
    path = {"PYTHONPATH": f"{EXAMPLE}:{tmp_path}"}
    assert installed.says(env=path) == "theirs\nTrue"
    assert installed.says(ACTIVE, installed.hfpatch, "run", env=path).endswith("theirs\nTrue")
    assert bare.says(env=path) == "theirs\nFalse"
    shutil.copy(EXAMPLE / "sitecustomize.py", installed.site)
    try:
        assert installed.says() == "True"
        assert installed.says(env=path) == "theirs\nTrue"
    finally:
        (installed.site / "sitecustomize.py").unlink()


def test_run_reaches_children_and_leaves_another_interpreter_alone(installed, bare):
    grandchild = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {ACTIVE!r}])"
    assert installed.says(grandchild, installed.hfpatch, "run") == "True"
    other = "import importlib.util as u; print(u.find_spec('wrapt'))"
    assert bare.run(installed.hfpatch, "run", "--", bare.python, "-c", other).stdout == "None\n"


def test_run_passes_on_arguments_signals_and_the_exit_code(installed):
    run = [installed.hfpatch, "run"]
    done = installed.run(*run, "sh", "-c", 'printf "%s|" "$@"; exit 7', "sh", "--help", "a b", "--", "")
    assert (done.returncode, done.stdout) == (7, "--help|a b|--||")
    assert installed.run(*run, "sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE
    with subprocess.Popen([*run, "sh", "-c", "echo up; exec sleep 60"], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
    assert process.returncode == -signal.SIGTERM
    codes = [installed.run(*run, *words).returncode for words in (["no-such-command"], ["/"], [])]
    assert codes == [127, 126, 2]


def test_commands_refuse_bad_input_and_verify_does_not_pass_on_nothing(installed):
    for words, code, message in [
        ([], 2, "COMMAND"),
        (["verify", "pool-exti"], 2, "pool-exit"),
        (["verify", "--cache-dir", "/no/such/folder"], 1, "/no/such/folder"),
        (["verify"], 1, "nothing to check"),
    ]:
        done = installed.run(installed.hfpatch, *words)
        assert done.returncode == code and message in done.stderr and "Traceback" not in done.stderr


def test_run_and_enable_say_when_they_have_no_effect(installed, bare, source):
    (script := bare.folder / "bin/tool").write_text(f"#!{bare.python}\n")
    script.chmod(0o755)
    for words, warning in [
        ([bare.python, "-c", ""], "cannot import hfpatch"),
        ([script], "cannot import hfpatch"),
        ([installed.python, "-W", "ignore", "-Ic", ""], "option -I"),
        ([installed.python, "-c", "", "-I"], ""),
    ]:
        done = installed.run(installed.hfpatch, "run", *words)
        assert done.returncode == 0 and warning in done.stderr and bool(warning) == bool(done.stderr)
    done = bare.run(bare.python, "-m", "hfpatch", "enable", env={"PYTHONPATH": str(source)})
    assert "has no effect" in done.stderr and done.stdout == "" and bare.says() == "False"
