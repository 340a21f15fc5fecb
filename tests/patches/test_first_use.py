"""A patch is loaded at its first use. Wherever that comes, a job gets the cure, or stock and one warning.

The cure that is tried is that of `Dataset.take`, which raises on stock if it is asked for too many rows.
"""

import os
import pickle
import shutil
import sys
import textwrap

import pytest
from jobs import ROOT, earlier_release, needs, release

import hfpatch

HAS_THE_FAULT = pytest.mark.skipif(not (2, 19) <= release() < (5, 2), reason="needs the fault of `take`")

START = """
import atexit, os, signal, sys, threading
import hfpatch, datasets

def take():
    try:
        return len(data.take(9))
    except IndexError:
        return "stock"

def state():
    return next(record.state for record in hfpatch.status() if record.name == "right-rows")

class Midway:
    "Runs `action` inside the import of the fix."

    def __init__(self, action):
        self.actions = [action]
        sys.meta_path.insert(0, self)

    def find_spec(self, name, *_):
        if name.endswith(".long_take") and self.actions:
            self.actions.pop()()

data = datasets.Dataset.from_dict({"x": [1, 2, 3]})
assert "hfpatch._fixes.transforms.long_take" not in sys.modules
"""


def run(jobs, script, start=START, **options):
    """What the job prints, and its warnings."""
    lines = jobs.run(start + textwrap.dedent(script), **options).output.splitlines()
    return [line for line in lines if "hfpatch: " not in line], [
        line for line in lines if "hfpatch: " in line
    ]


def copied(jobs):
    shutil.copytree(ROOT / "hfpatch", jobs.folder / "lib" / "hfpatch")
    return {"PYTHONPATH": str(jobs.folder / "lib")}


@pytest.mark.brief
@needs("datasets")
def test_the_import_loads_few_of_our_modules_and_a_load_has_few_of_our_frames(jobs):
    def job(folder):
        import datasets

        modules, depths = [name for name in sys.modules if name.startswith("hfpatch")], [0]
        home = os.path.dirname(hfpatch.__file__)

        def count(frame, event, _):
            frames = []
            while event == "call" and frame is not None:
                frames, frame = [*frames, frame.f_code.co_filename], frame.f_back
            if frames and "datasets" in frames[0] and not frames[0].startswith(home):
                # dill before 0.3.6 has a stub and a step for each level of an object that it hashes.
                levels = max(sum(file.endswith("old_dill.py") for file in frames) - 1, 0)
                depths.append(sum(file.startswith(home) for file in frames) - 2 * levels)

        (folder / "rows.jsonl").write_text('{"text": "a", "ids": [1, 2]}\n' * 9)
        hfpatch.status()
        sys.setprofile(count)
        datasets.load_dataset("json", data_files=str(folder / "rows.jsonl"))
        sys.setprofile(None)
        return len(modules), max(depths)

    modules, frames = jobs.run(job).value
    assert modules <= 42 and 5 < frames <= 20


@HAS_THE_FAULT
class TestAFirstCall:
    def test_fails_on_stock(self, jobs):
        assert run(jobs, "print(take())", stock=True) == (["stock"], [])

    def test_in_a_forks_child(self, jobs):
        script = """
            if not os.fork():
                print(take(), flush=True)
                os._exit(0)
            os.wait()
            """
        assert run(jobs, script) == (["3"], [])

    def test_in_a_worker_finds_the_patch_loaded(self, jobs):
        script = """
            import multiprocessing
            look = lambda: print("hfpatch._fixes.transforms.long_take" in sys.modules, take(), flush=True)
            (worker := multiprocessing.get_context("fork").Process(target=look)).start()
            worker.join()
            """
        assert run(jobs, script) == (["True 3"], [])

    def test_in_two_threads(self, jobs):
        script = """
            found = []
            other = threading.Thread(target=lambda: found.append(take()))
            def meet():
                other.start()
                while len(hfpatch._engine.loading._threads) < 2:
                    pass
            Midway(meet)
            found.append(take())
            other.join()
            print(found)
            """
        assert run(jobs, script) == (["[3, 3]"], [])

    @pytest.mark.parametrize(("patience", "gives", "warnings"), [(30, "3", 0), (0, "stock", 1)])
    def test_in_a_child_that_is_forked_while_a_thread_loads(self, jobs, patience, gives, warnings):
        script = f"""
            import warnings
            warnings.simplefilter("ignore", DeprecationWarning)
            hfpatch._engine.loading._FORK_WAITS_SECONDS = {patience}
            is_inside, may_go_on = threading.Event(), threading.Event()
            # The import of this module stops inside its lock, but not inside that of all imports.
            class Stops:
                def find_spec(self, name, path, *_):
                    if name.endswith(".long_take"):
                        spec = __import__("importlib").machinery.PathFinder.find_spec(name, path)
                        execute = spec.loader.exec_module
                        spec.loader.exec_module = lambda m: (is_inside.set(), may_go_on.wait(), execute(m))
                        return spec
            sys.meta_path.insert(0, Stops())
            threading.Thread(target=take).start()
            is_inside.wait()
            os.register_at_fork(**{{"before" if {patience} else "after_in_parent": may_go_on.set}})
            if not os.fork():
                print(take(), flush=True)
                os._exit(0)
            os.wait()
            """
        printed, warned = run(jobs, script)
        assert printed == [gives] and len(warned) == warnings

    def test_in_a_signal_handler(self, jobs):
        script = """
            signal.signal(signal.SIGUSR1, lambda *_: print(take()))
            signal.raise_signal(signal.SIGUSR1)
            """
        assert run(jobs, script) == (["3"], [])

    def test_in_a_signal_handler_that_interrupts_the_loading(self, jobs):
        script = """
            signal.signal(signal.SIGUSR1, lambda *_: print(take()))
            Midway(lambda: signal.raise_signal(signal.SIGUSR1))
            print(take(), take(), state())
            """
        printed, [warning] = run(jobs, script)
        assert printed == ["stock", "stock stock failed"] and "signal handler" in warning

    def test_lets_the_error_of_a_signal_handler_through_and_loads_next_time(self, jobs):
        script = """
            def handler(*_):
                raise RuntimeError("the job's timeout")
            signal.signal(signal.SIGUSR1, handler)
            Midway(lambda: signal.raise_signal(signal.SIGUSR1))
            try:
                take()
            except RuntimeError as error:
                print(error, take())
            """
        assert run(jobs, script) == (["the job's timeout 3"], [])

    def test_at_exit(self, jobs):
        assert run(jobs, "atexit.register(lambda: print(take()))") == (["3"], [])

    def test_after_the_job_has_put_back_an_earlier_list_of_modules(self, jobs):
        script = """
            from unittest import mock
            with mock.patch.dict(sys.modules):
                take()
                first = sys.modules["hfpatch._fixes.loaders.rebuilds"]
            print(state(), sys.modules["hfpatch._fixes.loaders.rebuilds"] is first)
            """
        assert run(jobs, script) == (["applied True"], [])

    def test_under_the_jobs_own_mocks_and_wrappers(self, jobs):
        script = """
            from contextlib import ExitStack
            from unittest import mock
            datasets.disable_progress_bar()
            cast = datasets.Dataset.cast
            datasets.Dataset.cast = lambda *args, **kwargs: cast(*args, **kwargs)
            with ExitStack() as mocks:
                for name in ("Dataset", "Value", "Features", "io.json.JsonDatasetWriter"):
                    mocks.enter_context(mock.patch(f"datasets.{name}"))
                mocks.enter_context(mock.patch("pathlib.Path"))
                states = {record.state for record in hfpatch.status()}
            data.save_to_disk("saved")
            data = datasets.concatenate_datasets([data, datasets.load_from_disk("saved")])
            print("failed" in states, data.cast_column("x", datasets.Value("float32")).map(dict)[5], take())
            """
        assert run(jobs, script) == (["False {'x': 3.0} 6"], [])

    @pytest.mark.parametrize(
        "replacing",
        [
            "patch('datasets.arrow_dataset')",
            "patch('datasets.config')",
            "patch('datasets.__version__', '2.0.0')",
            "patch.dict(sys.modules, datasets=mock.MagicMock())",
        ],
    )
    def test_while_the_job_has_replaced_a_module_leaves_the_patch_off(self, jobs, replacing):
        script = f"""
            from unittest import mock
            with mock.{replacing}:
                print(take(), take(), state())
            print(take(), len(datasets.concatenate_datasets([data, data])), state())
            """
        printed, [warning] = run(jobs, script)
        assert (
            printed == ["stock stock failed", "stock 6 failed"] and "the job has replaced datasets" in warning
        )

    def test_after_a_reload_of_the_library(self, jobs):
        assert run(jobs, "__import__('importlib').reload(datasets); print(take())") == (["3"], [])

    @needs("datasets", 2, 20)
    def test_can_load_a_state_of_stream_shuffle_whatever_the_job_has_replaced(self, jobs):
        script = """
            from unittest import mock
            make = lambda: data.to_iterable_dataset().shuffle(seed=1, buffer_size=2)
            with mock.patch("datasets.config"):
                first = next(iter(stream := make()))
                (resumed := make()).load_state_dict(stream.state_dict())
                print(sorted(row["x"] for row in [first, *resumed]))
            """
        assert run(jobs, script, env={"HFPATCH_ENABLE": "stream-shuffle"})[0] == ["[1, 2, 3]"]

    @needs("datasets", 2, 20)
    def test_leaves_a_stream_that_began_without_a_patch_to_stock(self, jobs):
        script = """
            from unittest import mock
            with mock.patch("datasets.__version__", "0"):
                first = next(rows := iter(stream := data.to_iterable_dataset()))
            (resumed := data.to_iterable_dataset()).load_state_dict(stream.state_dict())
            print([row["x"] for row in [first, *resumed]])
            """
        assert run(jobs, script)[0] == ["[1, 2, 3]"]

    def test_of_status_under_a_mock_gives_up_no_patch(self, jobs):
        script = """
            from unittest import mock
            with mock.patch("datasets.config"):
                print(state())
            print(take(), state())
            """
        assert run(jobs, script) == (["pending", "3 applied"], [])

    def test_of_a_patch_that_was_asked_for_by_name_cannot_fail(self, jobs):
        script = """
            __import__("shutil").rmtree(os.path.dirname(hfpatch.__file__))
            print([each.state for each in hfpatch.status() if each.name in ("safe-files", "strict-paths")])
            """
        printed, [warning] = run(jobs, script, env={**copied(jobs), "HFPATCH_ENABLE": "strict-paths"})
        assert printed == ["['applied', 'applied']"] and "right-rows" in warning

    def test_after_a_change_of_folder_with_hfpatch_on_a_relative_path(self, jobs):
        copied(jobs)
        start = f"import os, sys; os.chdir({str(jobs.folder)!r}); sys.path.insert(0, './lib')\n{START}"
        assert run(jobs, "os.chdir('/'); print('lib' in hfpatch.__file__, take())", start) == (["True 3"], [])

    @pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
    @pytest.mark.parametrize(("mode", "gives"), [(0o755, "3 applied"), (0o700, "stock failed")])
    def test_after_a_change_of_user(self, jobs, mode, gives):
        env = {**copied(jobs), "HFPATCH_STRICT": "0"}
        jobs.folder.chmod(mode)
        # The standard library may be closed to that user too, so all but our own modules are loaded first.
        script = """
            import faulthandler, filecmp, ctypes, pyarrow.json, pyarrow.parquet
            os.setuid(65534)
            print(take(), state())
            """
        printed, warned = run(jobs, script, env=env)
        assert printed == [gives] and len(warned) == (mode == 0o700)

    @pytest.mark.parametrize("change", ["upgrade", "remove"])
    @pytest.mark.parametrize("strict", ["0", "1"])
    def test_after_hfpatch_has_changed_on_disk(self, jobs, change, strict):
        script = f"""
            import pathlib, shutil
            home = pathlib.Path(hfpatch.__file__).parent
            shutil.rmtree(home)
            if {change!r} == "upgrade":
                shutil.copytree({str(ROOT / "hfpatch")!r}, home, copy_function=shutil.copyfile)
                (home / "_fixes/transforms/long_take.py").write_text("raise SystemExit('another release')")
            datasets.disable_progress_bar()
            print(take(), state(), data.map(dict, num_proc=2).filter(bool)[:])
            """
        start = START.rpartition("assert")[0]
        printed, warned = run(jobs, script, start, env={**copied(jobs), "HFPATCH_STRICT": strict})
        gives = "3 applied" if strict == "1" else "stock failed"
        assert printed == [f"{gives} {{'x': [1, 2, 3]}}"] and len(warned) == (strict == "0")


@needs("datasets")
def test_datasets_can_be_imported_after_hfpatch_was_removed(jobs):
    script = "import os, shutil, hfpatch; shutil.rmtree(os.path.dirname(hfpatch.__file__)); import datasets"
    assert jobs.run(script, env=copied(jobs)).output.count("The job runs as on stock.") == 1


@pytest.mark.skipif(not (2,) <= release() < (4, 7), reason="needs a release without `Json`")
def test_features_that_the_last_release_has_pickled_open_and_keep_their_hash(jobs):
    def job(stored):
        import datasets

        made = datasets.Features.from_dict({"x": {"_type": "Json"}})
        opened = made if stored is None else pickle.loads(bytes.fromhex(stored))
        return pickle.dumps(made).hex(), datasets.fingerprint.Hasher.hash(made), opened == made

    old = jobs.run(job, stored=None, env={"PYTHONPATH": earlier_release("0.3.0", jobs.folder)}).value
    assert jobs.run(job, stored=old[0]).value == old
