"""A quick slice of the differential run. docs/architecture.md has the command for the long one."""

import sys

import pytest
from jobs import ROOT, earlier_release, needs, release

from differential import chance, generate
from differential.compare import LISTED, Comparison

pytestmark = [needs("datasets"), pytest.mark.slow]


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


def test_under_same_results_no_row_fingerprint_or_byte_differs():
    with Comparison(same_results=True) as comparison:
        results = [comparison.check(seed) for seed in forking(range(30, 35))]
    assert not [result.report() for result in results if result.unlisted]
    assert sum(result.compared > 50 for result in results) >= 3


def test_a_difference_is_noticed(monkeypatch):
    text = "import os, sys; os.mkdir('made', 0o700 if 'hfpatch' in sys.modules else 0o755)"
    monkeypatch.setattr(generate, "script", lambda *_: generate.Script(text, 1))
    with Comparison() as comparison:
        assert list(comparison.check(0).unlisted) == ["file made"]


@pytest.mark.long
@needs("datasets", 2, 10)
def test_the_steps_by_chance_find_the_wrong_rows_of_0_3_0_and_none_today(monkeypatch, tmp_path):
    steps = [f"chance.rows_of_ranks({source!r})" for source in chance.SOURCES]
    steps += [
        f"chance.rerun({name!r})" for name in chance.RERUNS if release("transformers") or "token" not in name
    ]
    lines = (f"probe.step({number}, lambda _: {step}, None, None)" for number, step in enumerate(steps))
    text = "\n".join(
        [
            "import numpy, random",
            "from differential import chance, probe",
            "random.seed(0), numpy.random.seed(0)",
            *lines,
        ]
    )
    monkeypatch.setattr(generate, "script", lambda *_: generate.Script(text, 2, calls=tuple(steps)))

    def faulted(**options):
        with Comparison(**options) as comparison:
            return {steps[int(key.split()[3])] for key in comparison.check(0, runs=1).unlisted}

    assert faulted() == set()
    harmless = {step for step in steps if "order of a set" in step or "a set and an edited" in step}
    harmless |= {step for step in steps if "token" in step and release() >= (4, 7)}
    assert faulted(source=earlier_release("0.3.0", tmp_path)) == set(steps) - harmless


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
