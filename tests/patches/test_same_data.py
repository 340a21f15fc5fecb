"""Whatever the options, hfpatch gives stock's rows, fingerprints, cache names and cache bytes."""

import asyncio
import hashlib
import os
import shutil
import threading

import pytest
from hypothesis import HealthCheck, Phase, example, given, seed, settings
from hypothesis import strategies as st
from jobs import release

from hfpatch._commands.scenarios import harness

pytestmark = pytest.mark.slow

FUNCTIONS = ["pack", "count", "reopen", "nothing", "filter"]
FUNCTIONS += ["async"] * (release() >= (3, 3))
FUNCTIONS += ["thread"] * (release() >= (2, 10))  # Before, stock hashed it in the worker, thread id and all.

CASES = st.fixed_dictionaries(
    {
        "rows": st.integers(12, 300),
        "ranks": st.integers(1, 3),
        "num_proc": st.integers(2, 7),
        "batch_size": st.integers(1, 40),
        "function": st.sampled_from(FUNCTIONS),
        "format": st.sampled_from([None, "numpy", "pandas"]),
        **dict.fromkeys(
            ["with_indices", "with_rank", "drop_last_batch", "keep_in_memory", "shuffled", "on_disk", "dict"],
            st.booleans(),
        ),
    }
)

PLAIN = {
    **{"rows": 240, "num_proc": 12, "batch_size": 9, "function": "pack", "format": None, "on_disk": True},
    "ranks": 3,
    **dict.fromkeys(
        ["with_indices", "with_rank", "drop_last_batch", "keep_in_memory", "shuffled", "dict"], False
    ),
}


def serve(folder, method):
    """Answer each case that appears in `folder` twice: on one stock rank, and on its patched ranks."""
    import json

    import datasets
    import multiprocess

    import hfpatch

    (folder / "resource").write_text("0123456789")

    class Function:
        def __init__(self, kind, path):
            self.kind, self.path, self.calls = kind, path, 0

        def __call__(self, batch, *extras):
            self.calls += 1
            values = [int(x) for x in batch["x"]]
            if self.kind == "pack":
                return {"block": [values[start : start + 4] for start in range(0, len(values), 5)]}
            note = [self.calls, extras]
            note += [self.file.read(1)] if hasattr(self, "file") else []
            note += [self.thread.is_alive()] if hasattr(self, "thread") else []
            return None if self.kind == "nothing" else {"note": [repr(note)] * len(values)}

    class Reopening(Function):
        def __setstate__(self, state):
            vars(self).update(state)
            if self.kind == "reopen":  # Forks of one open file would share its position.
                self.file = open(self.path, "rb", buffering=0)  # noqa: SIM115
            if self.kind == "thread":  # A fork would not have the thread.
                self.thread = threading.Thread(target=threading.Event().wait, daemon=True)
                self.thread.start()

    async def awaited(batch, *extras):
        await asyncio.sleep(0)
        return {"note": [repr(extras)] * len(batch["x"])}

    def outcomes(case, ranks):
        shutil.rmtree(folder / "data", ignore_errors=True)
        rows = range(case["rows"])
        data = datasets.Dataset.from_dict(
            {"x": list(rows), "text": [None if x % 5 else "é" * x for x in rows]}
        )
        if case["on_disk"]:
            data.save_to_disk(str(folder / "data"))
            data = datasets.load_from_disk(str(folder / "data"))
        results = harness.ranks(ranks, lambda _: outcome(case, data))
        files = sorted((folder / "data").iterdir()) if case["on_disk"] and "parts" in results[0] else []
        return results, [
            [f.name, f.stat().st_mode, hashlib.sha256(f.read_bytes()).hexdigest()] for f in files
        ]

    def outcome(case, data):
        multiprocess.set_start_method(method, force=True)
        data = data.shuffle(seed=1) if case["shuffled"] else data
        data.set_format(case["format"] if case["function"] != "filter" else None)
        data = datasets.DatasetDict(a=data, b=data.select(range(9))) if case["dict"] else data
        options = {name: case[name] for name in ("num_proc", "batch_size", "keep_in_memory", "with_indices")}
        kind = Reopening if case["function"] in ("reopen", "thread") else Function
        try:
            if case["function"] == "filter":
                result = data.filter(lambda row, *index: row["x"] % 3 == len(index), **options)
            else:
                result = data.map(
                    awaited
                    if case["function"] == "async"
                    else kind(case["function"], str(folder / "resource")),
                    batched=True,
                    remove_columns=["x", "text"] if case["function"] == "pack" else None,
                    **{name: case[name] for name in ("with_rank", "drop_last_batch")},
                    **options,
                )
        except Exception as error:  # Stock refuses some of these mixtures.
            return {"error": [type(error).__name__, str(error)]}
        parts = result.values() if case["dict"] else [result]
        return {
            "parts": [
                [p.with_format(None)[:], p._fingerprint, str(p.format), str(p.features)] for p in parts
            ],
        }

    while harness.wait_until((folder / "case").exists, 120):
        case = json.loads((folder / "case").read_text())
        os.remove(folder / "case")
        hfpatch.deactivate()
        stock = outcomes(case, 1)
        hfpatch.activate()
        (folder / "draft").write_text(json.dumps([stock, outcomes(case, case["ranks"])]))
        os.rename(folder / "draft", folder / "answer")


@pytest.mark.parametrize(
    ("method", "examples"),
    [("fork", 8), *(pytest.param(*way, marks=pytest.mark.long) for way in (("fork", 30), ("spawn", 2)))],
)
def test_results_equal_stocks(jobs, method, examples):
    import json

    server = jobs.start(serve, method=method, env={"HFPATCH_MAX_WORKERS": "2"})
    compared = []

    @seed(2026)
    @settings(
        max_examples=examples,
        deadline=None,
        database=None,
        phases=[Phase.explicit, Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @example(PLAIN if method == "fork" else {**PLAIN, "function": "count", "on_disk": False})
    @example({**PLAIN, "function": "reopen", "with_rank": True})
    @given(CASES)
    def check(case):
        if method == "spawn":  # Each process takes a second to start.
            case = {
                **case,
                "num_proc": min(3, case["num_proc"]),
                "dict": False,
                "ranks": min(2, case["ranks"]),
            }
        (jobs.folder / "next").write_text(json.dumps(case))
        os.rename(jobs.folder / "next", jobs.folder / "case")
        assert harness.wait_until((jobs.folder / "answer").exists, 120), server.output()
        stock, patched = json.loads((jobs.folder / "answer").read_text())
        os.remove(jobs.folder / "answer")
        assert patched == [stock[0] * case["ranks"], stock[1]]
        compared.append("parts" in stock[0][0])

    check()
    assert sum(compared) > len(compared) / 2
