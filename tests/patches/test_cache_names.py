"""A cure gives a cache another name or place only where stock's would be wrong, or cannot be written."""

import json
import os
import tempfile
import time

import pytest
from jobs import needs, release

from hfpatch._commands.scenarios import backports, harness


@pytest.mark.skipif(not (2, 19) <= release() < (4,), reason="is written for these default patterns")
def test_only_a_load_that_drops_a_duplicate_gets_another_cache(jobs):
    def job(folder):
        import datasets

        import hfpatch

        def repository(name, card, *files):
            for file in files:
                (folder / name / file).parent.mkdir(parents=True, exist_ok=True)
                (folder / name / file).write_text('{"x": 1}\n')
            (folder / name / "README.md").write_text(f"---\n{json.dumps(card)}\n---\n")
            return str(folder / name)

        def seen(path, *config, **options):
            builder = datasets.load_dataset_builder(path, *config, **options)
            try:
                builder.download_and_prepare()
            except datasets.exceptions.NonMatchingSplitsSizesError:
                return builder.cache_dir, "miscounted"
            return builder.cache_dir, len(builder.as_dataset("train"))

        twice = "train-training.jsonl"
        counted = {"dataset_info": {"splits": [{"name": "train", "num_examples": 2}]}}
        configs = {
            "configs": [{"config_name": "a", "data_files": "a.jsonl"}, {"config_name": "b", "data_dir": "b"}]
        }
        loads = [
            [repository("one", counted, twice)],
            [repository("two", {}, twice, f"a-{twice}")],
            [repository("configs", configs, "a.jsonl", f"b/{twice}"), "b"],
            [str(folder / "configs"), "a"],
            [repository("plain", {}, "train.jsonl")],
            [repository("miscounted", counted, "train.jsonl")],
        ]
        listed = {"data_files": [str(folder / "plain/train.jsonl")] * 2}
        hfpatch.deactivate()
        stock = [*(seen(*load) for load in loads), seen("json", **listed)]
        hfpatch.activate()
        patched = [*(seen(*load) for load in loads), seen("json", **listed)]
        assert [seen(*load) for load in loads[:3]] == patched[:3]
        return [[old[1], new[1], old[0] == new[0]] for old, new in zip(stock, patched)]

    ended = jobs.run(job)
    assert ended.value[:3] == [[2, 1, False], [4, 2, False], [2, 1, False]]
    assert ended.value[3:] == [[1, 1, True], [1, 1, True], ["miscounted", "miscounted", True], [2, 2, True]]
    assert ended.output.count("two default patterns. Stock") == 2
    assert ended.output.count("as do 1 more files") == 1


@needs("datasets", 2, 10)
def test_a_cache_goes_elsewhere_only_if_it_must_be_written_where_it_cannot(jobs):
    def job(folder):
        import datasets

        from hfpatch import _filenames
        from hfpatch._caches import readonly_data

        def place(name, load_from_cache_file=None, num_proc=None, keep_in_memory=False):
            """The patch reads these arguments from the frame of stock's transform."""
            suffix_template = "_{rank}_of_{num_proc}"  # noqa: F841
            return os.path.dirname(data._get_cache_file_path(name))

        data, beside = harness.numbers(folder, 2), str(folder / "numbers")
        for name in ("whole", "both_0_of_2", "both_1_of_2", "half_0_of_2", "one_0_of_1"):
            open(f"{beside}/cache-{name}.arrow", "w").close()
        backports.obey_modes()
        assert place("new") == beside
        os.chmod(beside, 0o555)
        own = place("new", keep_in_memory=True)
        assert own != beside and not os.path.exists(own)
        assert place("new") == place("new") == own and os.path.isdir(own)
        assert data._get_cache_file_path("new").startswith(beside)  # No transform has asked.
        assert place("whole") == place("both", num_proc=2) == beside
        assert place("whole", load_from_cache_file=False) == place("half", num_proc=2) == own
        any_count = beside if datasets.__version__ >= "4" else own
        assert place("whole", num_proc=2) == place("both") == place("both", num_proc=3) == any_count
        for name, is_cached in (("whole", True), ("both", True), ("half", False), ("new", False)):
            options = {"num_proc": 3, "suffix_template": "_{rank}_of_{num_proc}"}
            assert readonly_data._is_cached(f"{beside}/cache-{name}.arrow", options, (4,)) == is_cached

        # What 0.2.0 cached is used only if it is younger than the data.
        earlier = _filenames.own_cache(str(datasets.config.HF_DATASETS_CACHE), beside)
        os.makedirs(earlier)
        for name, age in (("young", -9), ("old", 999)):
            open(path := f"{earlier}/cache-{name}.arrow", "w").close()
            os.utime(path, (time.time() - age,) * 2)
        assert [place("young"), place("old")] == [earlier, own]

        # The place follows the data as it was loaded.
        os.utime(data.cache_files[0]["filename"], (9, 9))
        assert place("new") == own
        data = datasets.load_from_disk(beside)
        assert place("new") not in (own, beside)

        # A network filesystem may allow what the mode does not.
        tempfile.TemporaryFile = lambda dir: open(os.devnull)  # noqa: SIM115
        found = place("new")
        os.chmod(beside, 0o755)
        return found == beside

    assert jobs.run(job).value is True


@pytest.mark.brief
def test_a_split_of_data_on_disk_gives_no_warning(jobs):
    def job(folder):
        return len(harness.numbers(folder).train_test_split(0.25, seed=1)["test"])

    ended = jobs.run(job)
    assert ended.value == 60 and "hfpatch" not in ended.output
