"""HFPATCH_ONLY: what it leaves out is neither applied nor loaded."""

import sys

import pytest
from jobs import needs

import hfpatch
from hfpatch._engine.rows import UPKEEP, Kind
from hfpatch._table import PATCHES, TABLE


def files_of(patches):
    fixes = [fix for fix in TABLE.fixes if fix.patch in patches]
    names = {name for fix in fixes for name in (fix.file, *map(fix.name_of, fix.steps))}
    return {f"hfpatch.{name.partition(':')[0]}" for name in names}


def everyday(folder):
    import datasets

    (folder / "scores.json").write_text('[{"score": 0.3}, {"score": 0.7}, {"score": 0.25}, {"score": 0.5}]')
    data = datasets.load_dataset("json", data_files=str(folder / "scores.json"), split="train")
    data = data.filter(lambda row: row["score"] > 0.3).shuffle(seed=1).map(dict, num_proc=2)
    data.save_to_disk(str(folder / "saved"))
    applied = [record.name for record in hfpatch.status() if record.state == "applied"]
    return applied, list(sys.modules), list(data["score"])


def test_the_groups_are_what_the_manual_says():
    assert set(TABLE.groups["core"]) == {"pool-exit", "worker-cap", "cache-lock"}
    assert {*TABLE.groups["core"], "fast-rows", "newer-pyarrow"} < set(TABLE.groups["same-results"])
    for name, patch in PATCHES.items():
        only_cures = {fix.kind for fix in TABLE.fixes_of(name)} == {Kind.CURE}
        assert (name in TABLE.groups["same-results"]) == (only_cures and not patch.opt_in)


@needs("datasets", 2, 14)
@pytest.mark.parametrize("only", ["core", "same-results", "pool-exit"])
def test_nothing_else_is_applied_or_loaded_and_the_rows_are_stocks(jobs, only):
    wanted = set(TABLE.groups.get(only, [only]))
    applied, modules, rows = jobs.run(everyday, env={"HFPATCH_ONLY": only}).value
    assert wanted & set(TABLE.groups["core"]) <= set(applied) <= wanted
    others = files_of({*PATCHES, TABLE.observer.name} - wanted) - files_of({*wanted, UPKEEP})
    assert others and others.isdisjoint(modules), others.intersection(modules)
    assert rows == jobs.run(everyday, stock=True).value[2]


@needs("datasets")
def test_a_policy_that_is_missing_leaves_the_library_stock_with_one_warning(jobs):
    def job():
        import datasets

        return datasets.Dataset.map.__code__.co_name

    ended = jobs.run(job, env={"HFPATCH_CONFIG": str(jobs.folder / "gone.ini")})
    assert ended.value != "patched" and ended.output.count("hfpatch:") == 1
    assert jobs.run(job).value == "patched"
