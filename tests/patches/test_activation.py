"""The engine against the real `datasets`."""

import inspect
import pickle
import sys

import pytest

import hfpatch

CHECK = """
states = [record.state for record in hfpatch.status() if record.target == "datasets"]
assert states == ["applied"] * 6, hfpatch.status()
import datasets, importlib.resources
assert type(datasets.__loader__).__name__ == type(datasets.__spec__.loader).__name__ == "SourceFileLoader"
environ = os.environ
assert list(datasets.Dataset.from_dict({"x": [1, 2]}).map(lambda row: row, num_proc=2)["x"]) == [1, 2]
assert os.environ is environ
"""

ORDERS = {
    "hfpatch first": "import hfpatch, datasets",
    "after from-import": "from datasets import Dataset, load_dataset\nimport hfpatch",
    "twice over": "import hfpatch, datasets\nhfpatch.activate()\nhfpatch.deactivate()\nhfpatch.deactivate()\n"
    "hfpatch.activate()\nhfpatch.activate()",
    "after a look with find_spec": "import hfpatch, importlib.util\nimportlib.util.find_spec('datasets')\n"
    "import datasets",
    "while another thread imports datasets": """
import sys, threading, time
thread = threading.Thread(target=__import__, args=["datasets"])
thread.start()
while "datasets" not in sys.modules:
    time.sleep(0.001)
racers = [threading.Thread(target=lambda: __import__("hfpatch").activate()) for _ in range(4)]
[racer.start() for racer in racers]
[racer.join() for racer in [thread, *racers]]
import hfpatch
""",
}


@pytest.mark.parametrize("order", ORDERS)
def test_patches_apply_in_any_order(jobs, order):
    ended = jobs.run(f"import os\n{ORDERS[order]}\n{CHECK}")
    assert "hfpatch:" not in ended.output.replace("hfpatch: running", "")


def test_deactivate_restores_every_original_and_activate_keeps_what_users_can_see(jobs):
    def job():
        hfpatch.deactivate()
        import datasets
        import datasets.io.csv
        import datasets.io.json
        import dill
        from datasets.fingerprint import Hasher

        def attributes():
            modules = [module for name, module in sys.modules.items() if name.split(".")[0] == "datasets"]
            owners = [*modules, datasets.Dataset, datasets.DatasetDict, datasets.DatasetBuilder]
            return {(owner, name): value for owner in owners for name, value in vars(owner).items()}

        def looks(owner, name):
            function = getattr(owner, name)
            seen = [str(inspect.signature(function)), function.__doc__, function.__qualname__]
            return [*seen, Hasher.hash(function), pickle.loads(pickle.dumps(function)) is function]

        hfpatch.activate()
        during = attributes()
        hfpatch.deactivate()
        before = attributes()
        changed = [key for key, value in before.items() if during[key] is not value]
        functions = [
            key for key in changed if getattr(getattr(*key), "__module__", "").startswith("datasets")
        ]
        functions = [key for key in functions if inspect.isfunction(getattr(*key))]
        stock = [looks(*key) for key in functions]
        assert not any("hfpatch" in getattr(*key).__code__.co_filename for key in functions)

        hfpatch.activate()
        for key, expected in zip(functions, stock):
            assert looks(*key) == expected, key
        assert callable(dill.loads(dill.dumps(datasets.Dataset.map)))
        hfpatch.deactivate()
        after = attributes()
        assert after.keys() == before.keys() and all(after[key] is before[key] for key in before)
        return sorted({name for _, name in functions})

    assert {"map", "_map_single", "save_to_disk", "download_and_prepare"} <= set(jobs.run(job).value)


def test_disabling_all_loads_no_patch(jobs):
    def job():
        import datasets

        loaded = [name for name in sys.modules if name.startswith(("hfpatch._patches", "wrapt"))]
        return loaded, "hfpatch" in datasets.Dataset.map.__code__.co_filename

    assert jobs.run(job, stock=True).value == [[], False]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_have_the_patches(jobs, method):
    ended = jobs.run(
        f"""
        import datasets, multiprocess

        def states(row):
            import hfpatch
            return {{"states": [r.state for r in hfpatch.status() if r.target == "datasets"]}}

        if __name__ == "__main__":
            import hfpatch
            multiprocess.set_start_method("{method}", force=True)
            print(list(datasets.Dataset.from_dict({{"x": [1, 2]}}).map(states, num_proc=2)["states"]))
        """
    )
    assert str([["applied"] * 6] * 2) in ended.output


def test_a_release_of_another_shape_fails_one_patch_whole_and_keeps_the_rest(jobs):
    def job():
        hfpatch.deactivate()
        import datasets

        del datasets.DatasetDict.save_to_disk  # the last thing that cache-lock hooks
        sort = datasets.Dataset.sort
        hfpatch.activate()
        assert datasets.Dataset.sort is sort
        assert len(datasets.Dataset.from_dict({"x": [1, 2]}).map(lambda row: row, num_proc=2)) == 2
        return {record.name: record.state for record in hfpatch.status() if record.target == "datasets"}

    ended = jobs.run(job)
    assert ended.value.pop("cache-lock") == "failed"
    assert set(ended.value.values()) == {"applied"}
    assert ended.output.count("cache-lock could not be applied") == 1


def test_the_patched_modules_can_still_be_copied_by_dill(jobs):
    """dill copies a module's globals along with a decorated function, and 2.3 to 2.8 make one per map."""

    def job():
        import datasets
        import dill

        def pickles(value):
            try:
                return bool(dill.dumps(value))
            except Exception:
                return False

        modules = (
            datasets.arrow_dataset,
            datasets.builder,
            datasets.utils.py_utils,
            datasets.utils.file_utils,
        )
        return [
            f"{m.__name__}.{name}" for m in modules for name, value in vars(m).items() if not pickles(value)
        ]

    stock, patched = jobs.both(job)
    assert patched == stock
