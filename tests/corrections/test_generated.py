"""A short generated run, which judges each result by its input and by stock."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from jobs import needs

from corrections.generated import calls, laws
from corrections.generated.compare import FAILURES, results, verdict
from hfpatch._commands import ledger


@needs("datasets")
def test_generated_columns_keep_their_values():
    seeds = range(60)
    with ThreadPoolExecutor(2) as pool:
        stock, patched = pool.submit(results, seeds, HFPATCH_DISABLE="all"), pool.submit(results, seeds)
    verdicts = dict(zip(seeds, map(verdict, seeds, stock.result(), patched.result())))
    assert {seed: judged for seed, judged in verdicts.items() if judged in FAILURES} == {}


@pytest.mark.slow
@needs("datasets")
def test_generated_calls_keep_the_laws():
    seeds = range(78)
    with ThreadPoolExecutor(2) as pool:
        runs = [
            pool.submit(results, seeds, module="calls", **way) for way in ({"HFPATCH_DISABLE": "all"}, {})
        ]
    verdicts = dict(zip(seeds, map(laws.verdict, seeds, *(run.result() for run in runs))))
    assert {seed: judged for seed, judged in verdicts.items() if judged in laws.BROKEN} == {}
    assert "stock's" in verdicts.values()


def test_the_ledger_has_the_faults_that_excuse_a_result_as_unfixed():
    unfixed = {entry.name for entry in ledger.entries() if entry.fixed is None and entry.patch}
    assert {name for names in calls.UNFIXED.values() for name in names} <= unfixed
