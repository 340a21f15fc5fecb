"""Importing, gating and settings. A made-up `torch` stands for libraries of shapes that no release has."""

import logging
import sys

import pytest

import hfpatch
from hfpatch import _log
from hfpatch._engine import selection, settings
from hfpatch._table import PATCHES, TABLE

LOADER = """
class DataLoader:
    def __init__(self, num_workers=0, prefetch_factor=None, persistent_workers=False,
                 multiprocessing_context=None, timeout=0):
        self.timeout = timeout
"""


def test_the_import_is_light(jobs):
    ended = jobs.run(
        """
        import sys
        before = set(sys.modules)
        import hfpatch
        print([name for name in set(sys.modules) - before if not name.startswith("hfpatch")])
        print([name for name in dir(hfpatch) if not name.startswith("_")] == sorted(hfpatch.__all__))
        """,
        launcher=[sys.executable, "-S"],
        env={"PYTHONPATH": hfpatch.__path__[0] + "/.."},
    )
    assert ended.output == "[]\nTrue\n"


def test_the_trigger_watches_the_targets_of_the_table():
    assert {fix.target.module for fix in TABLE.fixes} == set(hfpatch._WATCHED)


def with_torch(jobs, version, loader=LOADER, env=None, before=""):
    (jobs.folder / "torch/utils/data").mkdir(parents=True)
    (jobs.folder / "torch/__init__.py").write_text(f"__version__ = {version!r}")
    (jobs.folder / "torch/utils/data/dataloader.py").write_text(loader)
    script = f"""
        import sys; sys.path.insert(0, {str(jobs.folder)!r}); {before}
        import hfpatch
        def show():
            [record] = [record for record in hfpatch.status() if record.name == "dataloader-args"]
            print(record.state, record.reason)
        show()
        from torch.utils.data.dataloader import DataLoader
        hfpatch.activate()
        show()
        print("timeout", DataLoader(timeout=5).timeout)
        """
    return jobs.start(script, env=env).wait(check=False)


@pytest.mark.parametrize("version", ["1.13.0.dev0", "2.99.1+cpu"])
def test_a_release_in_range_is_pending_and_then_applied(jobs, version):
    pending, applied, effect = with_torch(jobs, version).output.splitlines()
    assert pending.startswith("pending") and applied.startswith("applied") and effect == "timeout 0"


@pytest.mark.parametrize(
    ("options", "state", "warnings"),
    [
        ({"version": "1.12.1"}, "skipped torch 1.12.1 is older than 1.13", 0),
        ({"version": "3.0.0"}, "skipped torch 3.0.0 is newer than 2.x", 1),
        ({"version": "2.0", "env": {"HFPATCH_DISABLE": " 'Dataloader_Args' "}}, "skipped disabled", 0),
        ({"version": "nightly"}, "failed InvalidVersion", 1),
        ({"version": "2.0", "loader": LOADER.replace("prefetch_", "")}, "failed TypeError", 1),
        ({"version": "2.0", "before": "sys.modules['wrapt'] = None"}, "failed ModuleNotFoundError", 1),
    ],
)
def test_anything_else_leaves_the_library_stock_and_says_why_once(jobs, options, state, warnings):
    ended = with_torch(jobs, **options)
    assert ended.code == 0 and f"\n{state}" in ended.output and "timeout 5" in ended.output
    said = [line for line in ended.output.splitlines() if "] hfpatch: " in line]
    assert len([line for line in said if "dataloader-cap" not in line]) == warnings


def test_the_default_of_torch_1_13_is_used_where_it_refuses_none(jobs):
    loader = (
        LOADER.replace("prefetch_factor=None", "prefetch_factor=2") + "        assert prefetch_factor == 2\n"
    )
    loader += "def try_all():\n    return [DataLoader(prefetch_factor=value).timeout for value in (4, None)]"
    with_torch(jobs, "1.13.1", loader)
    script = f"import sys; sys.path.insert(0, {str(jobs.folder)!r}); import hfpatch, torch; "
    assert jobs.run(script + "print(torch.utils.data.dataloader.try_all())").output == "[0, 0]\n"


def test_strict_raises(jobs):
    ended = with_torch(jobs, "2.0", "", {"HFPATCH_STRICT": "Yes"})
    assert ended.code == 1 and "dataloader-args could not be applied" in ended.output


def test_a_missing_library_is_skipped(jobs):
    ended = jobs.run(
        """
        import sys, hfpatch
        sys.modules["tensorflow_datasets"] = None
        record = hfpatch.status()[-1]
        print(record.name, record.state, record.reason)
        """
    )
    assert ended.output == "tfds-workers skipped tensorflow-datasets is not installed\n"


@pytest.mark.parametrize(
    ("variable", "typed", "value"),
    [
        ("DISABLE", ' "Pool_Exit, cache-lock" ', ("pool-exit", "cache-lock")),
        ("DISABLE", "'pool-exit';'cache lock',", ("pool-exit", "cache-lock")),
        ("DISABLE", "pool-exit cache-lock", ("pool-exit", "cache-lock")),
        ("DISABLE", "ALL", tuple(PATCHES)),
        ("MAX_WORKERS", " '8' ", 8),
        ("MAX_WORKERS", "", None),
        ("MAX_WORKERS", "Automatic", None),
        ("STALL_SECONDS", "1_800", 1800),
        ("STRICT", "ON", True),
        ("STRICT", "0", False),
    ],
)
def test_settings_are_read_as_people_type_them(monkeypatch, caplog, variable, typed, value):
    monkeypatch.setenv(f"HFPATCH_{variable}", typed)
    read = (
        selection.current(TABLE).disable
        if variable == "DISABLE"
        else getattr(settings.current(), variable.lower())
    )
    assert read == value
    assert not caplog.records


@pytest.mark.parametrize(
    ("variable", "typed", "choices"),
    [
        ("DISABLE", "pool-exti", "pool-exit"),
        ("MAX_WORKERS", "0", "whole number"),
        ("MAX_WORKERS", "2.5", "whole number"),
        ("LEASE_SECONDS", "nan", "seconds"),
        ("STRICT", "maybe", "yes"),
        ("LOG", "loud", "debug"),
        ("MAXWORKERS", "2", "HFPATCH_MAX_WORKERS"),
    ],
)
def test_a_bad_setting_gets_one_warning_and_the_default(monkeypatch, caplog, variable, typed, choices):
    monkeypatch.setattr(_log, "_said", set())
    monkeypatch.setenv(f"HFPATCH_{variable}", typed)
    for _ in range(2):
        assert selection.current(TABLE).disable == ()
        assert settings.current() == settings.Settings()
    [record] = caplog.records
    assert record.levelno == logging.WARNING
    assert f"HFPATCH_{variable}" in record.message and choices in record.message


def test_the_log_needs_no_set_up_and_is_not_doubled_by_one(jobs):
    plain = with_torch(jobs, "2.0", env={"HFPATCH_LOG": "Info"}).output
    assert plain.count("hfpatch: applied dataloader-args to torch 2.0") == 1
    script = "import logging, hfpatch; logging.basicConfig(); import torch"
    script = f"import sys; sys.path.insert(0, {str(jobs.folder)!r}); {script}"
    assert jobs.run(script, env={"HFPATCH_LOG": "info"}).output.count("applied dataloader-args") == 1


def test_a_projects_own_datasets_package_is_left_alone_in_silence(jobs):
    ended = jobs.run(
        """
        import pathlib, hfpatch
        pathlib.Path("datasets.py").write_text("")
        import datasets
        print({record.state for record in hfpatch.status() if record.target == "datasets"})
        """
    )
    assert ended.output == "{'skipped'}\n"
