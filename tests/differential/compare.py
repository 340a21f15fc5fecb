"""Runs a script both ways in one place, and sorts the differences into listed and unlisted."""

import dataclasses
import json
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from jobs import ROOT, release

from differential import generate, templates
from hfpatch._commands import runner
from hfpatch._table import PATCHES

ABSENT = "(absent)"
TEMPORARY = re.compile(r"(?<=[/ '])(tmp|\.hfpatch-[0-9a-f]{16})([0-9a-f]{12})?[a-z0-9_]{8}\b")  # random names
# Releases use the random generators and share out workers in their own ways.
_BY_CHANCE = re.compile(r"draw|random|shuffle|_split|stateful|objects|by_rank|by_part|by_variable|drop_last")
STOCK_RUNS = 6  # of a script that differs, to learn what stock itself repeats


def _failed(seen):
    return any(
        key.endswith(" error") or (key.endswith("exit status") and value == 256)
        for key, value in seen.items()
    )


def _step(key):
    """What is seen at the end counts as after every step."""
    return int(found[1]) if (found := re.search(r" step (\d+) ", key)) else 99


def _pool_breaks_at(stock):
    """The first step that fails on stock because its pool cannot unpickle a task or a result."""
    broken = (key for key, value in stock.items() if re.search("RemoteError|abruptly died", str(value)))
    return min(map(_step, broken), default=100)


def _cured_at(stock):
    """The first step at which stock meets a fault that a patch cures."""
    null = "cast.* to null|to\\s+null|can't be aligned|'null'|type null|type in this file is null"
    faults = f"{null}|daemonic processes|Not enough disk space"
    faults += "|Feature type .* not found|with a dataclass type|parse string: .yes"
    faults += "|keyword argument .(length|mangle_dupe)"
    faults += "|Offline mode is enabled|Tried to reach|Cannot reach"
    faults += (
        "|num_proc must be an integer > 0|Schema and number of arrays unequal|changed from string to number"
    )
    faults += "|No such file or directory: '[^']*missing/"
    if stock["resumes"]:
        faults += "|No such file or directory: ''"  # for a cache_file_name without a folder
    return min(
        (
            _step(key)
            for key, value in stock.items()
            if key.endswith((" message", " cause")) and re.search(faults, value, re.S)
        ),
        default=100,
    )


def _rows_doubled(stock, patched):
    """Stock has loaded a file of a folder twice."""
    key = next((key for key in stock if re.fullmatch(r"rank 0 step \d+ train rows", key)), None)
    return key is not None and stock[key].count("'é'") > patched.get(key, stock[key]).count("'é'") > 0


def _counts_fewer(key, one, other):
    """In a second run, `cleanup_cache_files` counts the files that the first has left."""
    counts = [str(each.get(key)) for each in (one, other)]
    is_count = key.startswith("again ") and key.endswith(" value") and all(map(str.isdigit, counts))
    return is_count and int(counts[0]) < int(counts[1])


def _has_more_files(key, stock, patched):
    is_extra = key.startswith("file ") and key.endswith(".arrow") and key not in stock
    return is_extra or _counts_fewer(key, stock, patched)


# The differences that these scripts can show, each under its heading in docs/differences.md.
LISTED = {
    "Environment": lambda key, stock, patched: (
        key.endswith("environment TOKENIZERS_PARALLELISM")
        and stock.get(key) == "false"
        and patched.get(key) in (None, "0")
    ),
    "The real error": lambda key, stock, patched: _step(key) >= _pool_breaks_at(stock),
    "Calls that fail on stock": lambda key, stock, patched: (
        _step(key) >= _cured_at(stock) or (_cured_at(stock) < 100 and _counts_fewer(key, stock, patched))
    ),
    "A file that is loaded twice": lambda key, stock, patched: (
        _rows_doubled(stock, patched)
        and (" train " in key or " test " in key or key.startswith("file cache/"))
    ),
    "Ranks that race": lambda key, stock, patched: (
        stock["diverged"] and key.endswith(".arrow") and stock.get(key, [0])[0] == patched.get(key, [1])[0]
    ),  # the mode
    "Records of sources": lambda key, stock, patched: key.endswith(".hfpatch-sources") and key not in stock,
    "Notes": lambda key, stock, patched: "/.hfpatch-notes" in key and key not in stock,
    "Entries": lambda key, stock, patched: key.endswith(".hfpatch-key") and key not in stock,
    "Temporary files": lambda key, stock, patched: key.endswith("tmpXXXXXXXX") and key not in patched,
    "Pieces": lambda key, stock, patched: (
        ".hfpatch-pieces" in key and stock["resumes"] and (_failed(stock) or stock["draws late"])
    ),
    "Empty folders": lambda key, stock, patched: key == "file missing" and "rank 1 exit status" in stock,
    "Time to an error": lambda key, stock, patched: (
        release() < (2, 10) and _failed(stock) and _has_more_files(key, stock, patched)
    ),
    "Files after an error": lambda key, stock, patched: (
        _failed(stock)
        and ((key.startswith("file ") and key not in patched) or _counts_fewer(key, patched, stock))
    ),
}


_OF_CORRECTIONS = ("A file that is loaded twice", "Ranks that race", "Records of sources", "Notes", "Entries")


def _rules_for_same_results():
    """Rows, fingerprints and bytes that stock gives are never excused.

    The steps after a call that only hfpatch can make have other inputs than stock's, so stock gives none.
    """

    def is_result(key, stock, patched):
        if key.startswith("file "):
            return key in stock and key in patched
        is_comparable = _step(key) < min(_cured_at(stock), _pool_breaks_at(stock))
        return is_comparable and key.endswith((" rows", " formatted", " fingerprint"))

    return {
        name: lambda *seen, rule=rule: not is_result(*seen) and rule(*seen)
        for name, rule in LISTED.items()
        if name not in _OF_CORRECTIONS
    }


@dataclass
class Result:
    seed: int
    script: str
    compared: int
    unstable: int
    listed: set
    unlisted: dict  # what was seen -> stock's value and hfpatch's
    output: str
    judged: int = 0  # values that were held to the newest release's

    def report(self):
        lines = [
            f"{key}:\n  stock   {a!s:.400}\n  hfpatch {b!s:.400}" for key, (a, b) in self.unlisted.items()
        ]
        main = self.script[self.script.index("def main") :].partition("\n\n")[0]
        said = [line for line in self.output.splitlines() if "hfpatch" in line]
        return "\n".join([f"=== seed {self.seed}: {len(lines)} differences", main, *lines[:6], *said[-8:]])


class _Hub(BaseHTTPRequestHandler):
    """Answers with the status that the path names. A 429 asks for a longer wait than is worth making."""

    def do_GET(self):
        self.send_response(int(self.path[1:4]))
        for header in (("Content-Length", "4"), ("ETag", '"1"'), ("Retry-After", "9999")):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(b"text" * (self.command == "GET"))

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


class Comparison:
    def __init__(self, newest=None, drifted=False, observing=False, source=None, same_results=False):
        """`newest` is a Python with the newest release, which judges the rows that only a cure gives.

        In a `drifted` environment stock cannot work. The patches for newer dependencies then stand in for it.
        With `observing`, hfpatch runs under HFPATCH_OBSERVE, and no difference is excused.
        With `same_results`, only that group of patches is on.
        `source` is a folder with another release of hfpatch, which is then the one on trial.
        """
        self._newest, self._drifted, self._observing = newest, drifted, observing
        self._source, self._same_results = source, same_results

    def __enter__(self):
        with ExitStack() as cleanup:
            self._home = Path(cleanup.enter_context(tempfile.TemporaryDirectory())).resolve()
            environ = runner.environment(self._home)
            environ.update(PYTHONHASHSEED="0", HF_HOME=str(self._home / "work/home"))
            hub = cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _Hub))
            threading.Thread(target=hub.serve_forever, daemon=True).start()
            cleanup.callback(hub.shutdown)
            environ.update(HF_ENDPOINT=f"http://127.0.0.1:{hub.server_port}")
            environ["PYTHONPATH"] += f":{ROOT / 'tests'}"
            if self._source:
                environ["PYTHONPATH"] = f"{self._source}:{environ['PYTHONPATH']}"
            self._servers = {}
            others = ",".join(name for name in PATCHES if not name.startswith("newer-"))
            self.journal = self._home / "journal"
            observing = {"HFPATCH_OBSERVE": "1", "HFPATCH_JOURNAL": str(self.journal)}
            only = {"HFPATCH_ONLY": "same-results"} if self._same_results else {}
            sides = {
                "stock": (sys.executable, self._drifted, {"HFPATCH_DISABLE": others}),
                "hfpatch": (sys.executable, True, observing if self._observing else only),
                **({"newest": (self._newest, False, {})} if self._newest else {}),
            }
            for side, (python, patched, variables) in sides.items():
                code = "import hfpatch; " if patched else ""
                code += "__import__('differential.server').server.serve()"
                options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True}
                server = subprocess.Popen(
                    [python, "-c", code], env={**environ, **variables}, cwd=self._home, **options
                )
                cleanup.callback(runner.end_all, server, self._home)
                self._servers[side] = server
            (self._home / "inputs").mkdir()
            assert self._run(generate.Script(templates.SET_UP, 1), "stock")["rank 0 exit status"] == 0, (
                self._output()
            )
            shutil.rmtree(self._home / "inputs")
            (self._home / "work").rename(self._home / "inputs")
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def _run(self, script, side):
        shutil.rmtree(self._home / "work", ignore_errors=True)
        shutil.copytree(self._home / "inputs", self._home / "work", symlinks=True)
        seen = self._run_once(script, side, is_second_run=False)
        if script.again and "hang" not in seen:
            second = self._run_once(script, side, is_second_run=True)
            seen = {key: value for key, value in seen.items() if not key.startswith("file ")}
            seen.update(
                {
                    f"again {key}" if key.startswith(("rank", "leftover")) else key: value
                    for key, value in second.items()
                }
            )
        facts = {"diverged": script.diverged}
        facts["draws late"] = any("drawing_late" in call for call in script.calls)
        return {**seen, **facts, "resumes": "ENABLE='map-resume" in script.text}

    def _run_once(self, script, side, is_second_run):
        work, probe, file = (self._home / name for name in ("work", "probe", "script.py"))
        shutil.rmtree(probe, ignore_errors=True)
        probe.mkdir()
        file.write_text(script.text, encoding="utf-8")
        file.with_name("helpers.py").write_text(script.helpers(is_second_run))
        server = self._servers[side]
        order = {"script": str(file), "ranks": script.ranks, "folder": str(work), "probe": str(probe)}
        order["seconds"] = 120 if "'spawn'" in script.text or "rerun(" in script.text else 40
        server.stdin.write(json.dumps(order).encode() + b"\n")
        server.stdin.flush()
        return json.loads(TEMPORARY.sub("tmpXXXXXXXX", server.stdout.readline().decode()))

    def _against_newest(self, script, stock, patched, unstable):
        """How many rows that only a cure gives were held to the newest release's, and which differ."""
        rows = [key for key in patched if re.fullmatch(r"rank 0 step \d+ (\w+ )?rows", key)]
        cured = [key for key in rows if self._drifted or stock.get(key) != patched[key]]
        cured = [
            key for key in cured if key not in unstable and not _BY_CHANCE.search(script.calls[_step(key)])
        ]
        if not self._newest or not cured:
            return 0, {}
        newest = self._run(dataclasses.replace(script, again=""), "newest")
        # After a step that only one of them can do, or that gives other rows, they have different inputs.
        errors = [key for key in {*newest, *patched} if re.fullmatch(r"rank \d step \d+ error", key)]
        others = [key for key in errors if (key in newest) != (key in patched)]
        others += [key for key in rows if newest.get(key) != patched[key]]
        parted = min(map(_step, others), default=100)
        judged = [key for key in cured if key in newest and _step(key) <= parted]
        wrong = [key for key in judged if newest[key] != patched[key]]
        return len(judged), {
            f"{key}, beside the newest release": (newest[key], patched[key]) for key in wrong
        }

    def _output(self):
        return (self._home / "probe/output").read_text(errors="replace")

    def check(self, seed, runs=STOCK_RUNS):
        script = generate.script(seed, release())
        stock = self._run(script, "stock")
        if "hang" in stock:  # This is no job that works on stock.
            return Result(seed, script.text, 0, 0, set(), {}, "")
        patched, output = self._run(script, "hfpatch"), self._output()
        keys = [key for key in {**stock, **patched} if not key.endswith(" cause")]  # It has tracebacks.
        different = [key for key in keys if stock.get(key, ABSENT) != patched.get(key, ABSENT)]
        rules = {} if self._observing else _rules_for_same_results() if self._same_results else LISTED
        listed = {key: name for key in different for name, rule in rules.items() if rule(key, stock, patched)}
        suspects = repeated = [key for key in different if key not in listed]
        for _ in range(runs - 1):
            if repeated:
                again = self._run(script, "stock")
                repeated = [key for key in repeated if again.get(key, ABSENT) == stock.get(key, ABSENT)]
            if repeated and self._observing:  # It has all of stock's races, and may have lost one.
                again = self._run(script, "hfpatch")
                repeated = [key for key in repeated if again.get(key, ABSENT) != stock.get(key, ABSENT)]
        # The formatted rows are a part of the rows, so they are no steadier.
        racing = {key.replace(" rows", " formatted") for key in set(suspects) - set(repeated)}
        repeated = [key for key in repeated if key not in racing]
        unstable = len(suspects) - len(repeated)
        unlisted = {key: (stock.get(key, ABSENT), patched.get(key, ABSENT)) for key in repeated}
        judged, wrong = self._against_newest(script, stock, patched, set(suspects) - set(repeated))
        names = set(listed.values())
        return Result(
            seed, script.text, len(keys) - unstable, unstable, names, {**unlisted, **wrong}, output, judged
        )
