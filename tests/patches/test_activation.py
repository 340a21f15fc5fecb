"""The engine against the real `datasets`."""

import functools
import inspect
import os
import pickle
import random
import sys
import time

import pytest

import hfpatch
from hfpatch._commands.scenarios import harness

CHECK = """
states = [record.state for record in hfpatch.status() if record.target == "datasets"]
assert states[:6] == ["applied"] * 6 and set(states) == {"applied", "skipped"}, hfpatch.status()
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

        def outcome(call):
            """Stock cannot hash a function that reaches its casts, since they call each other."""
            try:
                return call()
            except RecursionError as error:
                return type(error).__name__

        def looks(owner, name):
            function = getattr(owner, name)
            seen = [str(inspect.signature(function)), function.__doc__, function.__qualname__]
            pickled = pickle.loads(pickle.dumps(function)) is function
            return [*seen, outcome(lambda: Hasher.hash(function)), pickled]

        hfpatch.activate()
        during = attributes()
        hfpatch.deactivate()
        before = attributes()
        changed = [key for key, value in before.items() if during[key] is not value]
        functions = [
            key for key in changed if getattr(getattr(*key), "__module__", "").startswith("datasets")
        ]
        functions = [key for key in functions if inspect.isfunction(getattr(*key))]
        # A hook on one module's import of a function takes that module's name, as differences.md says.
        functions = [
            key
            for key in functions
            if getattr(during[key], "__func__", during[key]).__module__ == getattr(*key).__module__
        ]
        functions = [key for key in functions if "<locals>" not in getattr(*key).__qualname__]
        stock = [looks(*key) for key in functions]
        assert not any("hfpatch" in getattr(*key).__code__.co_filename for key in functions)

        hfpatch.activate()
        for key, expected in zip(functions, stock):
            assert looks(*key) == expected, (key, looks(*key), expected)
        assert callable(dill.loads(dill.dumps(datasets.Dataset.map)))
        hfpatch.deactivate()
        after = attributes()
        assert after.keys() == before.keys() and all(after[key] is before[key] for key in before)
        return sorted({name for _, name in functions})

    assert {"map", "_map_single", "save_to_disk", "download_and_prepare"} <= set(jobs.run(job).value)


def test_disabling_all_loads_no_patch(jobs):
    def job():
        import datasets

        hfpatch.status()
        loaded = [
            name
            for name in sys.modules
            if name.startswith(("hfpatch._fixes", "hfpatch._caches", "hfpatch._pools", "wrapt"))
        ]
        return loaded, "hfpatch" in datasets.Dataset.map.__code__.co_filename

    assert jobs.run(job, stock=True).value == [[], False]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_have_the_patches(jobs, method):
    script = f"""
        import datasets, multiprocess

        def look(row):
            import datasets
            return {{"patched": "hfpatch" in datasets.Dataset.sort.__code__.co_filename}}

        if __name__ == "__main__":
            import hfpatch  # A spawned worker does not run this line.
            multiprocess.set_start_method("{method}", force=True)
            print(list(datasets.Dataset.from_dict({{"x": [1, 2]}}).map(look, num_proc=2)["patched"]))
        """
    patched, stock = jobs.start(script), jobs.start(script, stock=True)
    assert "[True, True]" in patched.wait().output and "[False, False]" in stock.wait().output


def test_the_order_of_the_patches_makes_no_difference(jobs):
    def job(folder):
        from hfpatch._engine import stubs
        from hfpatch._table import PATCHES

        data, seen = harness.numbers(folder), []
        for seed in range(6):
            hfpatch.deactivate()
            for name in random.Random(seed).sample(sorted(PATCHES), len(PATCHES)):
                PATCHES[name] = PATCHES.pop(name)
            hfpatch.activate()

            def count(batch, tally=folder / str(seed)):
                harness.tally(tally, len(batch["x"]))
                time.sleep(0.3)

            work = harness.watched(seed, count)
            rows = harness.ranks(2, lambda _, work=work: len(data.map(work, batched=True, num_proc=3)))
            hooked = {
                f"{s.attribute} {[each.place for each in s.entries]}" for s in stubs._installed.values()
            }
            states = {record.state for record in hfpatch.status() if record.target == "datasets"}
            seen.append([rows, harness.tally(folder / str(seed), 0), sorted(states), sorted(hooked)])
        return seen

    seen = jobs.run(job).value
    assert seen == [[[240, 240], 240, ["applied", "skipped"], seen[0][3]]] * 6


@pytest.mark.brief
@pytest.mark.parametrize("tracer", ["above", "below"])
def test_a_tracer_on_the_shard_function_is_entered_as_often_as_on_stock(jobs, tracer):
    def job(folder, tracer):
        import datasets

        if tracer == "below":
            hfpatch.deactivate()
        stock = datasets.Dataset._map_single

        @functools.wraps(stock)
        def traced(*args, **kwargs):
            harness.tally(os.environ["TALLY"], not kwargs.get("cache_only"))
            return stock(*args, **kwargs)

        static = isinstance(vars(datasets.Dataset)["_map_single"], staticmethod)
        datasets.Dataset._map_single = staticmethod(traced) if static else traced
        hfpatch.activate()
        data, os.environ["TALLY"] = harness.numbers(folder), str(folder / "entered")
        return [
            (len(data.map(dict, num_proc=n, batch_size=n or 1)), harness.tally(folder / "entered", 0))
            for n in (None, 3)
        ]

    assert jobs.both(job, tracer=tracer) == [[[240, 1], [240, 4]]] * 2


def test_status_says_what_each_patch_replaces_and_where_a_disabled_cure_stays(jobs):
    def job():
        import datasets  # noqa: F401

        return {record.name: [record.reason, record.replaces] for record in hfpatch.status()}

    one, all_three = (
        jobs.run(job, env={"HFPATCH_DISABLE": names}).value
        for names in ("pool-exit", "pool-exit,worker-cap,worker-watch")
    )
    included = "disabled by HFPATCH_DISABLE, but its cure comes with worker-cap and worker-watch"
    assert one["pool-exit"] == [included, []]
    assert all_three["pool-exit"] == all_three["worker-watch"] == ["disabled by HFPATCH_DISABLE", []]
    assert "datasets.arrow_dataset.Dataset.sort" in one["cache-lock"][1]
    assert "datasets.io.csv.multiprocessing.Pool" in one["worker-cap"][1]


def test_without_worker_watch_the_environment_is_left_as_stock_leaves_it(jobs):
    def job(folder):
        environ, name = os.environ, "TOKENIZERS_PARALLELISM"
        mapped = harness.numbers(folder).map(lambda row: {"y": os.environ[name]}, num_proc=8)
        return sorted(set(mapped["y"])), os.environ is environ, os.environ.get(name), environ.get(name)

    stock = jobs.run(job, stock=True, folder=jobs.folder / "stock").value
    assert (
        jobs.run(job, env={"HFPATCH_DISABLE": "worker-watch"}).value
        == stock
        == [["false"], False, None, "false"]
    )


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
    assert list(ended.value.values())[:5] == ["applied"] * 5 and "failed" not in ended.value.values()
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


def test_a_star_import_gives_the_names_that_it_gives_on_stock(jobs):
    def job():
        exec("import datasets.commands; from datasets import *", names := {})
        exec("import datasets.io.json; assert datasets.io.json.JsonDatasetReader")
        return sorted(names)

    stock, patched = jobs.both(job)
    assert patched == stock and "load_dataset" in stock
