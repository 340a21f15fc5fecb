"""Each fault of the ledger shows on the releases that have it, and is cured if the ledger says so."""

import pytest
from jobs import needs

from corrections import both_ways, load, sweep
from hfpatch._engine import gates

pytestmark = pytest.mark.slow

MODULES = sorted({case.function.__module__ for case in load().values()})


@pytest.mark.brief
@needs("datasets")
@pytest.mark.parametrize("module", MODULES)
def test_the_faults_show_on_stock_and_not_with_hfpatch_and_are_foreseen(module):
    stock, patched = both_ways([name for name, case in load().items() if case.function.__module__ == module])
    if not stock:
        pytest.skip("none of these cases can run on this release")
    assert list(sweep.problems(gates.version("datasets"), stock, patched)) == []
    if not module.endswith("security"):  # Those are guards, and not corrections.
        assert list(sweep.problems_of_observing(stock, patched)) == []
