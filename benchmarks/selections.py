"""Measures fast-rows and fast-loads against stock and the floor, and checks that the results are equal.

    python benchmarks/selections.py [--rows N] [--repeats N] [--calls NAME ...] [--alone] PYTHON [PYTHON ...]

Each Python has hfpatch and one release of `datasets`. The last is taken for the newest.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BATCH = 1000
CALLS = [
    "map",
    "flatten_indices",
    "to_parquet",
    "save_to_disk",
    "batched reads",
    "numpy reads",
    "numpy blocks",
    "filter",
    "sort",
]
CALLS += ["single rows", "batches of 2", "huge rows", "contiguous map", "slow load"]
FLOORS = {
    **dict.fromkeys(("map", "flatten_indices", "save_to_disk"), "take and write"),
    "to_parquet": "take and write Parquet",
    "batched reads": "take and convert",
}


def make(folder, rows):
    """Two lists of about 100 tokens, a number and a text, as any release can read them."""
    import numpy
    import pyarrow

    chance, parts = numpy.random.default_rng(0), []
    for start in range(0, rows, BATCH):
        offsets = numpy.r_[0, chance.integers(20, 180, BATCH).cumsum()].astype("int32")
        columns = {
            "input_ids": pyarrow.ListArray.from_arrays(
                offsets, chance.integers(0, 50_000, offsets[-1], "int32")
            ),
            "attention_mask": pyarrow.ListArray.from_arrays(offsets, numpy.ones(offsets[-1], "int8")),
            "n": chance.integers(0, 10**6, BATCH),
            "text": [f"word {number} " * 20 for number in range(start, start + BATCH)],
        }
        parts.append(pyarrow.table(columns))
    with pyarrow.ipc.new_stream(str(folder / "rows.arrow"), parts[0].schema) as writer:
        writer.write_table(pyarrow.concat_tables(parts))
    huge = pyarrow.table({"n": range(200), "data": [bytes([number]) * 2**20 for number in range(200)]})
    with pyarrow.ipc.new_stream(str(folder / "huge.arrow"), huge.schema) as writer:
        writer.write_table(huge, 10)
    blocks = pyarrow.table({"input_ids": list(chance.integers(0, 50_000, (rows, 128), "int32"))})
    with pyarrow.ipc.new_stream(str(folder / "blocks.arrow"), blocks.schema) as writer:
        writer.write_table(blocks, BATCH)


def calls(folder, out):
    """By name, a function that does the work. It returns rows, or leaves files in `out`."""
    import datasets
    import pyarrow.parquet

    plain = datasets.Dataset.from_file(str(folder / "rows.arrow"))
    huge = datasets.Dataset.from_file(str(folder / "huge.arrow")).shuffle(seed=0, keep_in_memory=True)
    blocks = datasets.Dataset.from_file(str(folder / "blocks.arrow")).shuffle(seed=0, keep_in_memory=True)
    data = plain.shuffle(seed=0, keep_in_memory=True)
    to_file = {"cache_file_name": str(out / "result.arrow"), "new_fingerprint": "result"}

    def read(source, size, count):
        for start in range(0, count, size):
            last = source[start : start + size]
        return last

    def taken():
        """It holds the whole dataset in one piece, which hfpatch must not. Joining that is not timed."""
        whole, order = plain.data.table.combine_chunks(), data._indices.column(0).combine_chunks()
        return (whole.take(order[start : start + BATCH]) for start in range(0, len(order), BATCH))

    def floor(open_writer):
        batches = taken()

        def work():
            with open_writer(str(out / "floor"), plain.data.schema) as writer:
                for batch in batches:
                    writer.write_table(batch)

        return work

    def floor_of_reads():
        batches = taken()
        return lambda: sum(len(batch.to_pydict()) for batch in batches)

    def slow_load():
        """A pause of 0.1 s in each of 48 opens stands in for a slow mount."""
        plain.select(range(48)).save_to_disk(str(out / "shards"), num_shards=48)
        stock = datasets.table._memory_mapped_arrow_table_from_file
        datasets.table._memory_mapped_arrow_table_from_file = lambda name: time.sleep(0.1) or stock(name)
        return lambda: datasets.load_from_disk(str(out / "shards"))[:]

    def pieces(source):
        return source.select(range(20_000), keep_in_memory=True)

    ready = {
        "map": lambda: data.map(lambda batch: {"y": batch["n"]}, batched=True, **to_file) and None,
        "flatten_indices": lambda: data.flatten_indices(**to_file) and None,
        "to_parquet": lambda: data.to_parquet(str(out / "result.parquet")),
        "save_to_disk": lambda: data.save_to_disk(str(out)),
        "batched reads": lambda: read(data, BATCH, len(data)),
        "numpy reads": lambda: read(data.with_format("numpy"), BATCH, len(data)),
        "numpy blocks": lambda: read(blocks.with_format("numpy"), BATCH, len(blocks)),
        "filter": lambda: plain.filter(lambda row: row["n"] % 2, **to_file) and None,
        "sort": lambda: pieces(data).sort("n", indices_cache_file_name=str(out / "order"))[:100],
        "single rows": lambda: [data[number]["n"] for number in range(3000)],
        "batches of 2": lambda: read(data, 2, 4000),
        "huge rows": lambda: [hashlib.md5(read(huge, 20, 200)["data"][0]).hexdigest() for _ in range(5)],
        "contiguous map": lambda: (
            plain.map(lambda batch: {"y": batch["n"]}, batched=True, **to_file) and None
        ),
    }
    return {
        **{name: (lambda work=work: work) for name, work in ready.items()},
        "slow load": slow_load,
        "take and write": lambda: floor(pyarrow.ipc.new_stream),
        "take and write Parquet": lambda: floor(pyarrow.parquet.ParquetWriter),
        "take and convert": floor_of_reads,
    }


def measure(folder, names):
    """Each call runs in a fork, so that none inherits another's memory or hooks."""
    import multiprocessing

    import datasets

    def one(name, pipe):
        with tempfile.TemporaryDirectory(dir=folder) as out:
            work = calls(folder, Path(out))[name]()
            clock = time.perf_counter if name == "slow load" else time.process_time
            began = clock()
            result = work()
            seconds, digest = clock() - began, hashlib.sha256(repr(result).encode())
            for file in sorted([*Path(out).glob("*.arrow"), *Path(out).glob("*.parquet")]):
                digest.update(file.read_bytes())
            pipe.send([seconds, digest.hexdigest()])

    datasets.disable_progress_bar()
    results, context = {}, multiprocessing.get_context("fork")
    for name in names:
        ours, theirs = context.Pipe()
        (process := context.Process(target=one, args=(name, theirs))).start()
        theirs.close()
        results[name] = ours.recv()
        process.join()
    print(json.dumps([datasets.__version__, results]))


def run(python, folder, names, patched, disabled=""):
    code = f"import selections; selections.measure(selections.Path({folder!r}), {names!r})"
    code = f"import hfpatch; {code}" if patched else code
    environ = {name: value for name, value in os.environ.items() if not name.startswith("HFPATCH_")}
    environ["HFPATCH_DISABLE"] = disabled
    output = subprocess.check_output([python, "-c", code], cwd=Path(__file__).parent, env=environ, text=True)
    return json.loads(output.splitlines()[-1])


def least(runs, name):
    return min(results[name][0] for _, results in runs)


def main():
    from hfpatch._table import PATCHES

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pythons", nargs="+", metavar="PYTHON")
    parser.add_argument("--rows", type=int, default=100_000, help="a multiple of 1,000, from 20,000")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--calls", nargs="+", metavar="NAME", default=CALLS, choices=CALLS)
    parser.add_argument("--alone", action="store_true", help="turn all other patches off")
    options = parser.parse_args()
    disabled = ",".join(set(PATCHES) - {"fast-rows", "fast-loads"}) if options.alone else ""
    floors = sorted({FLOORS[name] for name in options.calls if name in FLOORS})
    measured = []
    with tempfile.TemporaryDirectory() as folder:
        make(Path(folder), options.rows)
        for python in options.pythons:
            stock, patched = [], []
            for _ in range(options.repeats):
                stock.append(run(python, folder, [*options.calls, *floors], patched=False))
                patched.append(run(python, folder, options.calls, patched=True, disabled=disabled))
            if differing := [
                name for name in options.calls if stock[0][1][name][1] != patched[0][1][name][1]
            ]:
                sys.exit(f"hfpatch's results differ from stock's on {stock[0][0]}: {differing}")
            measured.append((stock, patched))
    print(
        "| Call | datasets | Stock, s | Speed over stock | Over the newest | Time over the floor |\n"
        + "|---" * 6
        + "|"
    )
    for name in options.calls:
        for stock, patched in measured:
            ours = least(patched, name)
            over = [f"{least(runs, name) / ours:.2f}" for runs in (stock, measured[-1][0])]
            floor = f"{ours / least(stock, FLOORS[name]):.1f}" if name in FLOORS else ""
            print(f"| {name} | {stock[0][0]} | {least(stock, name):.2f} | {' | '.join(over)} | {floor} |")


if __name__ == "__main__":
    main()
