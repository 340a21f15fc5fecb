"""HFPATCH_WORKER_LIMIT lowers the automatic number of workers, and never raises it."""

import os
import time

import pytest

from hfpatch._commands.scenarios import harness


@pytest.mark.parametrize(
    ("waits", "settings", "expected"),
    [
        (True, {"HFPATCH_WORKER_LIMIT": "3"}, [3]),
        (False, {"HFPATCH_WORKER_LIMIT": "8"}, [1, 2]),
        (False, {"HFPATCH_MAX_WORKERS": "8", "HFPATCH_WORKER_LIMIT": "2"}, [8]),
    ],
)
def test_the_most_that_run_at_once(jobs, waits, settings, expected):
    def job(folder, waits):
        def work(batch):
            began = time.monotonic()
            if "HFPATCH_MAX_WORKERS" in os.environ:
                harness.gather(folder / "all", 8, 30)
            while time.monotonic() - began < (1.5 if waits else 0.2):
                time.sleep(0.1) if waits else None
            return {"span": [[began, time.monotonic()]]}

        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
        spans = harness.numbers(folder).map(work, batched=True, remove_columns=["x"], num_proc=8)["span"]
        return max(sum(start <= moment < end for start, end in spans) for moment, _ in spans)

    assert jobs.run(job, waits=waits, env=settings).value in expected


def test_shards_that_wait_for_each_other_still_end(jobs):
    def job(folder):
        def work(batch, rank):
            harness.gather(folder / "all", 3, 60)
            return {"met": [harness.tally(folder / "all", 0)]}

        options = {"batched": True, "with_rank": True, "remove_columns": ["x"], "num_proc": 3}
        return list(harness.numbers(folder).map(work, **options)["met"])

    ended = jobs.run(job, env={"HFPATCH_WORKER_LIMIT": "2", "HFPATCH_STALL_SECONDS": "1"})
    assert ended.value == [3] * 3 and "HFPATCH_WORKER_LIMIT holds back" in ended.output
