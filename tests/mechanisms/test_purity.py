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
