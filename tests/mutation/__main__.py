"""Runs cosmic-ray's mutants against the tests of their module, in a copy of the checkout.

cd tests && python -m mutation [MODULE ...]

It needs `cosmic-ray` and `datasets==3.2.0`. It fails if a mutant survives that `harmless.txt` does not list.
"""

import argparse
import collections
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import pytest
from cosmic_ray.ast import ast_nodes, get_ast
from cosmic_ray.mutating import mutate_code
from cosmic_ray.plugins import get_operator

from mutation.targets import TESTS

ROOT = Path(__file__).resolve().parents[2]

# Those that change a decision. The others change sums and constants, most of which are tuning.
OPERATORS = ["AddNot", "ZeroIterationForLoop", "ReplaceAndWithOr", "ReplaceOrWithAnd"]
OPERATORS += ["ReplaceTrueWithFalse", "ReplaceFalseWithTrue", "ReplaceBreakWithContinue"]
OPERATORS += ["ReplaceContinueWithBreak"]
OPERATORS += [f"ReplaceComparisonOperator_{pair}" for pair in ("Lt_Gt", "Gt_Lt", "Eq_NotEq", "NotEq_Eq")]


def mutants(source):
    """Each as its line's number, that line, and the whole source."""
    nodes = list(ast_nodes(get_ast(source)))
    for operator in (get_operator(f"core/{name}")() for name in OPERATORS):
        for occurrence in range(sum(len(list(operator.mutation_positions(node))) for node in nodes)):
            mutated = mutate_code(source, operator, occurrence)
            pairs = enumerate(zip(source.splitlines(), mutated.splitlines()), 1)
            number, line = next((number, new) for number, (old, new) in pairs if old != new)
            yield number, " ".join(line.split()), mutated


def write(file, source):
    file.write_text(source)
    for compiled in file.parent.glob(f"__pycache__/{file.stem}.*"):  # Its time and size may not have changed.
        compiled.unlink()


def run(copy, tests, seconds):
    """In a fork, which has pytest imported already. The test that failed last runs first."""
    if not (pid := os.fork()):
        os.chdir(copy)
        output = os.open("output", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.dup2(output, 1), os.dup2(output, 2)
        sys.path[0] = str(copy)
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        signal.signal(signal.SIGALRM, signal.default_int_handler)  # So that fixtures end their jobs.
        signal.alarm(seconds)
        os._exit(pytest.main(["-x", "--failed-first", "--tb=no", "-m", "not long", *tests]))
    return os.waitpid(pid, 0)[1]


def survivors(copy, module, only):
    file, tests = copy / "hfpatch" / module, TESTS[module]
    source, began = file.read_text(), time.monotonic()
    assert run(copy, tests, 600) == 0, (copy / "output").read_text()
    seconds = int(20 + 3 * (time.monotonic() - began))
    for _, line, mutated in sorted(mutants(source)):
        name = f"{file.name}: {line}"
        if only is None or name in only:
            write(file, mutated)
            began, status = time.monotonic(), run(copy, tests, seconds)
            totals[
                "survived" if not status else "hung" if time.monotonic() - began > seconds else "failed"
            ] += 1
            if not status:
                yield name
    write(file, source)


parser = argparse.ArgumentParser()
parser.add_argument("modules", nargs="*", help="names of files, such as clean.py; all by default")
parser.add_argument("--only", type=Path, help="the output of an earlier run, whose survivors are tried again")
options = parser.parse_args()
again = options.only and options.only.read_text().splitlines()
harmless = Path(__file__).with_name("harmless.txt").read_text().splitlines()
totals = collections.Counter()
with tempfile.TemporaryDirectory() as folder:
    checkout = shutil.copytree(ROOT, Path(folder, "checkout"), ignore=shutil.ignore_patterns(".venv", ".tox"))
    for target in TESTS:
        if not options.modules or Path(target).name in options.modules:
            for survivor in survivors(checkout, target, again):
                if survivor not in harmless:
                    totals["not listed as harmless"] += 1
                    print(survivor, flush=True)
print(dict(totals))
sys.exit(totals["not listed as harmless"] > 0)
