"""Provokes the faults of the ledger. A *case* shows one entry's fault in what it returns."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Callable

from hfpatch._commands import runner

CASES = {}


@dataclass(frozen=True)
class Case:
    entry: str
    function: Callable
    gives: object  # the right value, which the releases that have upstream's fix give too
    since: tuple  # the first release that has the calls that it makes
    needs: tuple  # the modules that it imports, if they are optional
    shows: Callable  # whether the dependencies that are installed let an affected release show the fault
    enable: str  # the opt-in patch that cures it


def case(entry, gives, since=(2, 0), needs=(), shows=lambda: True, enable=""):
    """The function is called in a process and a working folder of its own, and returns what JSON can hold."""

    def register(function):
        assert function.__name__ not in CASES
        CASES[function.__name__] = Case(entry, function, gives, since, needs, shows, enable)
        return function

    return register


def load():
    for file in sorted(Path(__file__).parent.glob("cases_*.py")):
        import_module(f"{__name__}.{file.stem}")
    return CASES


def results(names, python=sys.executable, **variables):
    """By case, what it gave and whether the fault can show. A case that cannot run there is left out."""
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder).resolve()
        environ = {**runner.environment(home), **variables}
        environ["PYTHONPATH"] = os.pathsep.join(map(str, list(Path(__file__).resolve().parents)[1:3]))
        # What the cases print goes to stderr, so that the sweep's own lines stand alone.
        command = [python, "-m", __name__, *names]
        job = subprocess.Popen(command, cwd=home, env=environ, stdout=sys.__stderr__, start_new_session=True)
        try:
            job.wait(600)
            return json.loads((home / "results").read_text())
        finally:
            runner.end_all(job, home)


def both_ways(names, python=sys.executable):
    """The `results` on stock, and with hfpatch."""
    patched = {}
    for enable in {CASES[name].enable for name in names}:
        own = [name for name in names if CASES[name].enable == enable]
        patched.update(results(own, python, HFPATCH_ENABLE=enable))
    return results(names, python, HFPATCH_DISABLE="all"), patched


def observed(names, python=sys.executable):
    return results(names, python, HFPATCH_OBSERVE="1", HFPATCH_JOURNAL="journal")


def is_right(name, result):
    """As text, so that 1 is not 1.0 or True, and NaN is NaN."""
    return json.dumps(result["gave"], sort_keys=True) == json.dumps(CASES[name].gives, sort_keys=True)
