"""Faults of streams."""

from __future__ import annotations

import itertools
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, Callable

from hfpatch._commands.scenarios import harness
from hfpatch._commands.scenarios.harness import Result, Scenario

_ROWS = 2000


def _numbers(shards: int = 2) -> Any:
    import datasets

    return datasets.Dataset.from_dict({"x": list(range(_ROWS))}).to_iterable_dataset(shards)


def _each_once(rows: list[dict[str, int]], expected: int = _ROWS) -> Result:
    distinct = len({row["x"] for row in rows})
    if len(rows) > distinct:
        return False, f"{len(rows) - distinct} rows twice"
    return (True, "ok") if distinct == expected else (False, f"{expected - distinct} rows lost")


def _resumed(make: Callable[[], Any]) -> tuple[Any, Result]:
    before, after = make(), make()
    rows = list(itertools.islice(before, 130))
    after.load_state_dict(before.state_dict())
    return after, _each_once(rows + list(after))


def resumed_stream(folder: Path) -> Result:
    stream, result = _resumed(lambda: _numbers().map(dict))
    stream.set_epoch(1)
    return _each_once(list(stream)) if result[0] else result


def resumed_shuffle(folder: Path) -> Result:
    return _resumed(lambda: _numbers().shuffle(seed=0, buffer_size=100))[1]


def split_then_skip(folder: Path) -> Result:
    from datasets.distributed import split_dataset_by_node

    shares = [split_dataset_by_node(_numbers(), rank, 2).skip(2) for rank in range(2)]
    return _each_once([row for share in shares for row in share], _ROWS - 4)


_LEAVE = """
import hfpatch, datasets, sys
rows = iter(datasets.load_dataset("parquet", data_files=sys.argv[1], split="train", streaming=True))
next(rows)
open(sys.argv[2], "w").close()
sys.exit(7)
"""


def unfinished_parquet(folder: Path) -> Result:
    import pyarrow.parquet

    table = pyarrow.table({"x": [os.urandom(500).hex() for _ in range(50_000)]})
    pyarrow.parquet.write_table(table, folder / "rows.parquet", row_group_size=500)
    reader = subprocess.Popen([sys.executable, "-c", _LEAVE, folder / "rows.parquet", folder / "read"])
    harness.wait_until(lambda: (folder / "read").exists() or reader.poll() is not None, harness.LIMIT_SECONDS)
    harness.arm()
    code = reader.wait()
    return (True, "ok") if code == 7 else (False, f"exit {code}")


SCENARIOS = (
    Scenario("stream-resume", "resume a mapped stream", resumed_stream, since=(2, 20)),
    Scenario("stream-split", "split a stream, then skip", split_then_skip, since=(2, 21)),
    Scenario("stream-exit", "exit in a Parquet stream", unfinished_parquet, since=(3, 2), hangs=True),
    Scenario("stream-shuffle", "resume a shuffled stream", resumed_shuffle, since=(2, 20)),
)
