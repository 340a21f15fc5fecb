"""The folder that `hfpatch enable --site` makes, in each Python that is on the PATH."""

import os
import shutil
import subprocess
import sys

import pytest
from jobs import ROOT, earlier_release

from hfpatch._commands import cli

# It stands for torch, whose patch is the simplest to see.
DATALOADER = """
class DataLoader:
    def __init__(self, num_workers=0, prefetch_factor=None, persistent_workers=False,
                 multiprocessing_context=None, timeout=0):
        print(prefetch_factor)
"""
JOB = """
import importlib.util, torch.utils.data.dataloader as torch
torch.DataLoader(prefetch_factor=2)
print([name for name in ("wrapt", "packaging") if importlib.util.find_spec(name)])
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, mask = tmp_path_factory.mktemp("site") / "new", os.umask(0o077)
    try:
        assert [cli.main(["enable", "--site", str(folder)]) for _ in range(2)] == [0, 0]
    finally:
        os.umask(mask)
    return folder


def says(python, code, folder, *path):
    environ = {"PYTHONPATH": os.pathsep.join(map(str, path)), "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run([python, "-c", code], env=environ, cwd=folder, capture_output=True, text=True)
    return (done.stdout + done.stderr).split()


def bare(python, folder):
    if not shutil.which(python) or subprocess.run([python, "-V"], capture_output=True).returncode:
        pytest.skip(f"needs {python}")
    subprocess.run([python, "-m", "venv", "--without-pip", folder / "bare"], check=True)
    return folder / "bare/bin/python"


@pytest.mark.parametrize("python", [f"python3.{minor}" for minor in range(8, 15)])
def test_it_patches_an_environment_without_wrapt_and_shows_it_nothing_else(site, tmp_path, python):
    (tmp_path / "torch/utils/data").mkdir(parents=True)
    (tmp_path / "torch/__init__.py").write_text("__version__ = '2.1.0+cpu'")
    (tmp_path / "torch/utils/data/dataloader.py").write_text(DATALOADER)
    python = bare(python, tmp_path)
    assert [says(python, JOB, tmp_path, *path) for path in ([], [site])] == [["2", "[]"], ["None", "[]"]]


def test_it_leaves_the_environments_wrapt_alone(site, tmp_path):
    (tmp_path / "torch/utils/data").mkdir(parents=True)
    (tmp_path / "torch/__init__.py").write_text("__version__ = '2.1.0'")
    (tmp_path / "torch/utils/data/dataloader.py").write_text(DATALOADER)
    (tmp_path / "wrapt.py").write_text("print('too old')")
    assert says(bare(sys.executable, tmp_path), JOB, tmp_path, site) == ["None", "['wrapt']"]


def test_everyone_can_read_it_and_python_finds_one_module_in_it(site, tmp_path):
    assert {path.stat().st_mode & 0o777 for path in (site, *site.rglob("*"))} == {0o644, 0o755}
    code = f"import pkgutil; print(*[m.name for m in pkgutil.iter_modules([{str(site)!r}])])"
    assert says(sys.executable, code, tmp_path) == ["sitecustomize"]
    assert len(list(site.glob("hfpatch-copy-*"))) == 1


def test_an_environments_own_hfpatch_and_sitecustomize_come_first(site, tmp_path):
    python, old = bare(sys.executable, tmp_path), earlier_release("0.3.0", tmp_path)
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/sitecustomize.py").write_text("print('theirs')")
    code = "import sys; print('hfpatch' in sys.modules); import hfpatch; print(hfpatch.__path__[0])"
    assert says(python, code, tmp_path, site, ROOT, tmp_path / "theirs") == [
        "theirs",
        "True",
        f"{ROOT}/hfpatch",
    ]
    assert says(python, code, tmp_path, site, old) == ["False", f"{old}/hfpatch"]  # It knows no `only`.


def test_it_is_silent_if_its_copy_is_gone(site, tmp_path):
    shutil.copytree(site, tmp_path / "site", symlinks=True)
    shutil.rmtree(next((tmp_path / "site").glob("hfpatch-copy-*")))
    assert says(bare(sys.executable, tmp_path), "", tmp_path, tmp_path / "site") == []


@pytest.mark.parametrize("name", ["sitecustomize.py", "numpy"])
def test_a_folder_with_modules_of_its_own_is_refused(tmp_path, capsys, name):
    (tmp_path / name).write_text("theirs")
    assert cli.main(["enable", "--site", str(tmp_path)]) == 1 and name in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]
