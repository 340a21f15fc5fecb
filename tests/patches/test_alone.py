"""Each patch gives its cure with all others off. The tests of the scenarios have the stock controls."""

import sys

import pytest
from jobs import needs, observe, release

import hfpatch
from hfpatch._commands.scenarios import SCENARIOS
from hfpatch._table import PATCHES

WITHOUT_A_SCENARIO = {
    "fast-maps": "_fixes/maps/",
    "fast-rows": "_fixes/selections/",
    "fast-loads": "_fixes/loaders/fast_loads",
}


def alone(patch):
    """Beside newer dependencies, an old release cannot even be imported without the `newer-*` patches."""
    needed = {patch, *PATCHES[patch].requires, *PATCHES[patch].uses}
    if patch == "ranks-help":  # A shard is left for another rank only if the main process has a cap.
        needed.add("worker-cap")
    if patch.startswith("newer-") and release() < (4,):
        needed |= {name for name in PATCHES if name.startswith("newer-")}
    return {"HFPATCH_ENABLE": patch, "HFPATCH_DISABLE": ",".join(set(PATCHES) - needed)}


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("patch", [name for name in PATCHES if name not in WITHOUT_A_SCENARIO])
def test_a_patch_cures_its_fault_alone(patch):
    name = next(scenario.name for scenario in SCENARIOS if scenario.patch == patch)
    observation = observe(name, **alone(patch))
    assert observation.ok, observation


@pytest.mark.slow
@needs("datasets")
@pytest.mark.parametrize("patch", WITHOUT_A_SCENARIO)
def test_a_faster_way_is_taken_alone_and_gives_stocks_rows(jobs, patch):
    def job(folder):
        import datasets

        files = set()
        hfpatch.status()  # It loads the patches, so that only their calls are seen below.
        datasets.Dataset.from_dict({"x": [[n] * 3 for n in range(500)]}).save_to_disk(str(folder / "saved"))
        sys.setprofile(lambda frame, event, _: files.add(frame.f_code.co_filename))
        rows = datasets.load_from_disk(str(folder / "saved")).shuffle(seed=1).map(dict)[:]
        sys.setprofile(None)
        return rows, sorted(files)

    if patch == "fast-loads" and release() >= (2, 17):
        pytest.skip("stock opens shards side by side")
    stock, unpatched = jobs.run(job, stock=True, folder=jobs.folder / "stock").value
    rows, files = jobs.run(job, env=alone(patch)).value
    assert rows == stock
    assert WITHOUT_A_SCENARIO[patch] in str(files) and WITHOUT_A_SCENARIO[patch] not in str(unpatched)


@pytest.mark.slow
@needs("datasets", 2, 20)
def test_stream_shuffle_without_stream_resume_resumes_as_stock_does(jobs):
    def job():
        import datasets

        def make():
            return (
                datasets.Dataset.from_dict({"x": range(30)}).to_iterable_dataset().shuffle(1, buffer_size=5)
            )

        next(iter(stream := make()))
        (resumed := make()).load_state_dict(stream.state_dict())
        return [row["x"] for row in resumed]

    env = {"HFPATCH_ENABLE": "stream-shuffle", "HFPATCH_DISABLE": ",".join(set(PATCHES) - {"stream-shuffle"})}
    assert jobs.run(job, env=env).value == jobs.run(job, stock=True).value
