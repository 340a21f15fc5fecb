"""A function is pure only if all that it can use just computes."""

import pytest
from snapshotting import take

from hfpatch._patches.datasets.fingerprints import purity

pytest.importorskip("numpy")

SOURCE = """
    import dataclasses, json, math, numpy, os, pathlib, random, re, time
    from glob import glob
    from os import listdir
    from random import choice
    from datetime import datetime
    PATH, PATTERN, NATIVE = pathlib.Path("a"), re.compile("a"), iter("")
    @dataclasses.dataclass
    class Config:
        size: int = 1
    def imports(): import secrets
    def streams(): import pyarrow.parquet as pq
"""
PURE = ["json.loads(row)", "math.sqrt(row)", "numpy.mean(row)", "PATTERN.sub('', row)", "Config()"]
DRAWS = ["random.sample(row, 1)", "choice(row)", "numpy.random.rand()", "time.time()", "datetime.now()"]
READS = ["open(row)", "os.stat(row)", "listdir(row)", "glob(row)", "PATH.exists()", "numpy.loadtxt(row)"]


@pytest.mark.parametrize("use", [*PURE, *DRAWS, *READS, "NATIVE", "imports()", "streams()"])
def test_a_draw_the_clock_or_a_file_makes_it_impure(module, use):
    import secrets  # noqa: F401

    work = module(f"{SOURCE}\n    def work(row): return {use}").work
    assert purity.is_pure(take(work)) == (use in PURE)


KEEP = ["SEEN[row] = 1", "SEEN['n'] += 1", "SEEN['n'] = 1", "SEEN.setdefault(row, 0)", "given.add(row)"]
KEEP += [
    "given[row] = 1",
    "given.count += 1",
    "given.seen.append(row)",
    "global N; N = 1",
    "nonlocal n; n = 1",
]
KEEP += ["FILLED[row]", "SEEN.add_tokens(row)", "given['most'] = row", "given += row"]
KEEP += ["SEEN[n:row] = given", "del SEEN[n:row]", "SEEN[1:2] = given"]
KEEP += ["import heapq; heapq.heappush(given, row)", "import numpy; numpy.save(row, given)"]
LEAVE = [
    "row['y'] = SEEN[row]",
    "del row['x']",
    "out = []; out.append(n)",
    "m = 1; (lambda: m)()",
    "Holder()",
    "m = 0; m += given",
    "given = given + 1",
]


@pytest.mark.parametrize("statement", [*KEEP, *LEAVE])
def test_state_that_outlives_the_call_makes_it_impure(module, statement):
    source = f"""
        import collections
        SEEN, FILLED = {{}}, collections.defaultdict(int)
        class Holder:
            def __init__(self): self.value = 0
        def make(n=0):
            def work(row, *, given): {statement}
            return work
    """
    assert purity.is_pure(take(module(source).make())) == (statement in LEAVE)
