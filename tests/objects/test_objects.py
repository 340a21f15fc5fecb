"""A map that holds a real object gives stock's result, and is shared where the manual says so."""

import re

import pytest
from jobs import ROOT, needs

from hfpatch._commands.scenarios import harness
from objects import held

pytestmark = needs("spacy")  # It stands for the environment `objects` of tox.ini.

PAGE = (ROOT / "docs/patches/objects.md").read_text


def job(folder, name):
    import datasets

    def mapped(place, holding, rank_count, num_proc):
        held.OBJECT, held.USE = it, use = held.MAKERS[name][1](folder)
        if holding == "global":

            def work(row):
                return held.by_global(row)
        else:

            def work(row):
                return {"y": repr(use(it, row["text"]))}

        def count(row):
            if harness.tally(f"{place}/rows") <= rank_count:
                harness.gather(f"{place}/began", rank_count, 1)

        data = datasets.load_from_disk(place)
        harness.gather(f"{place}/ready", rank_count, 60)
        return list(data.map(harness.watched("objects", count, work), num_proc=num_proc)["y"])

    held.MAKERS[name][1](folder)  # Once for all the forks, it imports its libraries and writes its files.
    seen = {}
    for holding in ("closure", "global"):
        for way, count, num_proc in (("alone", 1, None), ("with workers", 1, 2), ("on two ranks", 2, None)):
            place = str(folder / f"{holding} {way}")
            datasets.Dataset.from_dict({"text": held.TEXTS}).save_to_disk(place)
            arguments = (place, holding, count, num_proc)
            rows = harness.ranks(count, lambda _, arguments=arguments: mapped(*arguments))
            # What stock cannot send to a worker fails with hfpatch too, but with the real error.
            rows = ["fails" if isinstance(each, str) else each for each in rows]
            seen[f"{holding} {way}"] = rows, harness.tally(f"{place}/rows", 0)
    return seen


@pytest.mark.parametrize("name", held.MAKERS)
def test_the_result_is_stocks_and_the_manual_says_whether_it_is_shared(jobs, name):
    env = {"PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}", "HFPATCH_LOG": "info"}
    for side in ("stock", "patch"):
        (jobs.folder / side).mkdir()
    started = [
        jobs.start(job, name=name, env=env, stock=side == "stock", folder=jobs.folder / side)
        for side in ("stock", "patch")
    ]
    stock, patched = (each.wait(300) for each in started)
    assert {key: rows for key, (rows, _) in patched.value.items()} == {
        key: rows for key, (rows, _) in stock.value.items()
    }
    assert len(stock.value["global alone"][0][0]) == len(held.TEXTS) and "could not" not in patched.output
    assert stock.value["global on two ranks"][1] == 2 * len(held.TEXTS)
    counts = {patched.value[f"{holding} on two ranks"][1] for holding in ("closure", "global")}
    shared = "Yes" if counts == {len(held.TEXTS)} else "No"
    print(f"| {name} | {shared} |", *set(re.findall("not shared.*", patched.output)), sep="\n")
    assert f"| {name} | {shared} |" in PAGE()
