"""Steps whose rows depend on what no fingerprint holds: files, clocks, draws, hash seeds and tokenizers.

The rows themselves differ in every run, so each step gives a fact about them that stock repeats.
"""

import os
import random
import secrets
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import numpy

from differential import probe

SOURCES = {
    "a relative name": lambda: Path("lang.txt").read_text(),
    "the home folder": lambda: Path("~/lang.txt").expanduser().read_text(),
    "the temporary folder": lambda: Path(tempfile.gettempdir(), "lang.txt").read_text(),
    "numpy's generator": lambda: numpy.random.default_rng().random(),
    "Python's generator": lambda: random.Random().random(),
    "a uuid": lambda: uuid.uuid4(),
    "a secret": lambda: secrets.token_hex(),
    "the clock": lambda: time.time_ns(),
    "the pid": lambda: os.getpid(),
}

# Each is the end of a script that runs twice on one cache, with another RUN. Its hash seeds are
# random, as in most jobs, and each set is so large that two runs all but never hold it in one order.
RERUNS = {
    "a set and a file": """
open(path := f"{folder}/n.txt", "w").write(str(RUN))
number = lambda: int(numpy.fromregex(path, "([0-9]+)", [("n", int)])["n"][0])
read = lambda row: {"y": 0 if row["x"] in {MANY} else number()}
print(data.map(read)["y"][0])
""",
    "a set and a vocabulary": """
STOP = frozenset("abcdefghijklmnop")
class Encoder:
    def __init__(self):
        self.vocab = {}
    def __call__(self, row):
        vocab = self.vocab
        return {"y": row["x"] in STOP or vocab.setdefault(row["x"], len(vocab)) > 0}
data.map(encoder := Encoder())
print(len(encoder.vocab))
""",
    "a set and an edited helper": """
from edited import value
print(data.map(lambda row: {"y": 0 if row["x"] in {MANY} else value()})["y"][0])
""",
    "the order of a set": """
LABELS = frozenset("klmnopqrstuvwxyz")
print([list(LABELS)[n] for n in data.map(lambda row: {"y": list(LABELS).index(row["x"])})["y"]])
""",
    "a tokenizer and an edited helper": """
import tokenizers, transformers
from edited import value
backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0}, unk_token="?"))
backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend)
encode = lambda row: tokenizer("a " * 20, truncation=True, max_length=4 * value())
encode(None)
print(len(data.map(encode)[0]["input_ids"]))
""",
}
_START = """
import datasets, numpy, os, sys
folder, RUN = sys.argv[1], int(sys.argv[2])
if RUN == 1:
    datasets.Dataset.from_dict({"x": list("xyz")}).save_to_disk(f"{folder}/rows")
data = datasets.load_from_disk(f"{folder}/rows")
"""


def _place(name):
    (folder := Path(os.environ["PROBE"], f"{name}-{probe.steps}")).mkdir(exist_ok=True)
    return folder


def rows_of_ranks(source):
    """How many different rows the ranks get, when each has a node of its own and they finish in turn."""
    datasets, rank, ranks = sys.modules["datasets"], int(os.environ["RANK"]), int(os.environ["PROBE_SIZE"])
    shared, node, home = _place("shared"), _place(f"node{rank}"), os.getcwd()
    (node / "lang.txt").write_text(f"language {rank}")
    if rank == 0:
        datasets.Dataset.from_dict({"x": [0]}).save_to_disk(str(shared / "rows"))
    probe.meet(f"saved-{probe.steps}", ranks, 30)

    def in_turn():
        probe.meet(f"inside-{probe.steps}", ranks, 1)
        probe.wait_until(lambda: len(list(shared.glob("row-*"))) >= rank, 1)

    probe.ACTIONS["in turn"], read = in_turn, SOURCES[source]
    before, outside = tempfile.tempdir, probe.OUTSIDE  # Stock would hash all of the module.
    os.environ["HOME"] = tempfile.tempdir = str(node)
    os.chdir(node)
    try:
        mapped = datasets.load_from_disk(str(shared / "rows")).map(
            lambda row: outside.info(["in turn"]) or {"y": str(read())}
        )
    finally:
        os.chdir(home)
        os.environ["HOME"], tempfile.tempdir = home, before
    (shared / f"row-{rank}").write_text(mapped[0]["y"])
    probe.meet(f"written-{probe.steps}", ranks, 30)
    return len({path.read_text() for path in shared.glob("row-*")})


def rerun(name):
    """What the script prints in each of its two runs. Only the first rank runs it."""
    if os.environ["RANK"] != "0":
        return None
    folder, printed = _place("rerun"), []
    script = _START + RERUNS[name].replace("MANY", ", ".join(map(repr, "abcdefghijklmnop")))
    (folder / "job.py").write_text("import hfpatch" * ("hfpatch" in sys.modules) + script)
    environment = {**os.environ, "PYTHONHASHSEED": "random"}
    for run in "12":
        (folder / "edited.py").write_text(f"def value(): return {run}")
        command = [sys.executable, "-B", folder / "job.py", folder, run]
        printed.append(subprocess.check_output(command, env=environment, text=True))
    return printed
