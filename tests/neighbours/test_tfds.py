"""tfds-workers: the real `tfds` command, with hfpatch active through sitecustomize."""

import os
import sys
from pathlib import Path

import pytest
from jobs import ROOT, needs, scenario

from hfpatch._commands import runner
from hfpatch._commands.scenarios import neighbours

pytestmark = needs("tensorflow-datasets")

# The sitecustomize that ours shadows. It runs in every process, spawned workers included.
SET_UP = """
import multiprocessing, os, sys
import wrapt
multiprocessing.set_start_method(os.environ["METHOD"])
wrapt.register_post_import_hook(
    lambda module: setattr(module, "_is_gcs_disabled", True), "tensorflow_datasets.core.utils.gcs_utils"
)
"""


def build(jobs, name, method, processes, extra="", **options):
    neighbours.write_builder(jobs.folder, extra)
    (jobs.folder / "site").mkdir(exist_ok=True)
    (jobs.folder / "site/sitecustomize.py").write_text(SET_UP)
    tfds = str(Path(sys.executable).with_name("tfds"))
    words = [
        tfds,
        "build",
        "./squares",
        f"--data_dir={name}",
        "--file_format=array_record",
        f"--num-processes={processes}",
    ]
    path = os.pathsep.join(
        [str(ROOT / "sitecustomize_example"), str(jobs.folder / "site"), runner.python_path()]
    )
    script = f"import os; os.chdir({str(jobs.folder)!r}); os.execv({tfds!r}, {words!r})"
    return jobs.start(script, env={"PYTHONPATH": path, "METHOD": method}, **options).wait(check=False)


def records(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*.array_record-*")}


def test_the_fault_shows_on_stock_and_not_with_hfpatch():
    [(_, stock, patched)] = runner.compare([scenario("local-builder")])
    assert not stock.ok and patched.ok, (stock, patched)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_parallel_build_writes_the_records_of_a_one_process_build(jobs, method):
    for ended in (build(jobs, "one", method, 1, stock=True), build(jobs, "two", method, 2)):
        assert ended.code == 0, ended.output
    assert len(records(jobs.folder / "one")) == 2
    assert records(jobs.folder / "two") == records(jobs.folder / "one")


def test_a_worker_that_cannot_load_its_task_ends_the_command_with_that_error(jobs):
    extra = "import multiprocessing\nif multiprocessing.parent_process():\n    import absent_on_workers\n"
    ended = build(jobs, "data", "spawn", 2, extra)
    assert ended.code == 1 and "No module named 'absent_on_workers'" in ended.output
