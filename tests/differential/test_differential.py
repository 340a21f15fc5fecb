"""A quick slice of the differential run. docs/architecture.md has the command for the long one."""

import sys

import pytest
from jobs import ROOT, needs, release

from differential import generate
from differential.compare import LISTED, Comparison

pytestmark = needs("datasets")


def forking(seeds):
    return [seed for seed in seeds if "'spawn'" not in generate.script(seed, release()).text]


@pytest.mark.parametrize(
    "first", [pytest.param(0, marks=pytest.mark.brief), pytest.param(8, marks=pytest.mark.long)]
)
def test_generated_scripts_cannot_tell(first):
    with Comparison() as comparison:
        results = [comparison.check(seed) for seed in forking(range(first, first + 8))]
    assert not [result.report() for result in results if result.unlisted]
    assert sum(result.compared > 50 for result in results) >= 5  # The others may hang on stock.


def test_generated_scripts_see_no_difference_at_all_when_observed():
    with Comparison(observing=True) as comparison:
        results = [comparison.check(seed) for seed in forking(range(20, 25))]
        assert any('"event": "call"' in path.read_text() for path in comparison.journal.glob("*.jsonl"))
    assert not [result.report() for result in results if result.unlisted]
    assert sum(result.compared > 50 for result in results) >= 3


def test_a_difference_is_noticed(monkeypatch):
    text = "import os, sys; os.mkdir('made', 0o700 if 'hfpatch' in sys.modules else 0o755)"
    monkeypatch.setattr(generate, "script", lambda *_: generate.Script(text, 1))
    with Comparison() as comparison:
        assert list(comparison.check(0).unlisted) == ["file made"]


def test_every_excused_difference_is_in_the_manual():
    page = (ROOT / "docs/differences.md").read_text()
    assert [name for name in LISTED if f"| {name} |" not in page] == []


def test_rows_that_only_a_cure_gives_are_held_to_another_release(monkeypatch):
    """Here the installed release is its own judge, so the made-up cure is wrong."""
    rows = "datasets.Dataset.from_dict({'x': ['hfpatch' in sys.modules]})"
    text = (
        f"import sys, datasets; from differential import probe; probe.step(0, lambda _: {rows}, None, None)"
    )
    monkeypatch.setattr(generate, "script", lambda *_: generate.Script(text, 1, calls=(rows,)))
    with Comparison(newest=sys.executable) as comparison:
        assert "rank 0 step 0 rows, beside the newest release" in comparison.check(0).unlisted
