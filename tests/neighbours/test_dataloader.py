"""dataloader-args and dataloader-cap, with the real torch."""

import os

import pytest
from jobs import needs, scenario

from hfpatch._commands import runner

pytestmark = needs("torch")


@pytest.mark.parametrize(
    ("name", "seen"), [("worker-arguments", "ValueError"), ("too-many-loaders", "8 workers")]
)
def test_the_fault_shows_on_stock_and_not_with_hfpatch(name, seen):
    [(_, stock, patched)] = runner.compare([scenario(name)])
    assert stock.seen == seen and patched.ok, patched.output


def loaders():
    from torch.utils.data import DataLoader

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    positional = DataLoader(range(4), 2, False, None, None, 0, None, False, False, 30, None, "spawn")
    assert [batch.tolist() for batch in positional] == [[0, 1], [2, 3]]
    kept = DataLoader(range(4), num_workers=1, prefetch_factor=5, persistent_workers=True, timeout=9)
    assert (kept.prefetch_factor, kept.persistent_workers, kept.timeout) == (5, True, 9)
    for bad in ({"timeout": -1}, {"num_workers": -1}):
        try:
            DataLoader(range(4), **bad)
        except ValueError:
            continue
        raise AssertionError(bad)
    return [DataLoader(range(4), 1, False, None, None, count).num_workers for count in (0, 2, 16, 16)]


def test_by_default_too_many_workers_get_one_warning_and_stay(jobs):
    ended = jobs.run(loaders)
    [warning] = [line for line in ended.output.splitlines() if "] hfpatch: " in line]
    assert ended.value == [0, 2, 16, 16]
    assert "num_workers=16" in warning and "num_workers=1," in warning and "dataloader-cap" in warning


def test_the_cap_is_never_zero(jobs):
    ended = jobs.run(loaders, env={"HFPATCH_ENABLE": "dataloader-cap", "LOCAL_WORLD_SIZE": "4096"})
    assert ended.value == [0, 1, 1, 1]
    assert "HFPATCH_ENABLE" not in ended.output


@needs("torchdata")
def test_a_stateful_loader_keeps_its_workers(jobs):
    def job():
        from torchdata.stateful_dataloader import StatefulDataLoader

        return StatefulDataLoader(range(4), num_workers=64).num_workers

    assert jobs.run(job, env={"HFPATCH_ENABLE": "dataloader-cap", "HFPATCH_MAX_WORKERS": "1"}).value == 64
