"""Imports `datasets` once, and forks the ranks of each script that it is sent.

Each rank runs the script as its `__main__`. The stock server never imports hfpatch.
"""

import atexit
import contextlib
import gc
import hashlib
import json
import os
import re
import signal
import sys
import time
import traceback
from pathlib import Path


def serve():
    import datasets  # noqa: F401

    gc.freeze()  # Or each rank's first collection copies every page that the import has filled.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    for line in sys.stdin:
        print(json.dumps(run(**json.loads(line))), file=answers)


def run(script, ranks, folder, probe, seconds):
    pids = [start(script, rank, ranks, folder, probe) for rank in range(ranks)]
    deadline, seen = time.monotonic() + seconds, {}
    for rank, pid in enumerate(pids):
        while not (status := os.waitpid(pid, os.WNOHANG))[0]:
            if time.monotonic() > deadline:
                os.killpg(pid, signal.SIGKILL)
                seen["hang"] = True
            time.sleep(0.005)
        seen[f"rank {rank} exit status"] = status[1]
        record = Path(probe, f"seen-{rank}")
        for key, value in map(json.loads, record.read_text().splitlines() if record.exists() else ()):
            flatten(f"rank {rank} {key}", value, seen)
    deadline = time.monotonic() + 3  # Under spawn, a resource tracker leaves just after its rank.
    while (left := survivors(pids)) and time.monotonic() < deadline:
        time.sleep(0.02)
    for pid in left:
        os.kill(pid, signal.SIGKILL)
    return {**seen, "leftover processes": len(left), **files(folder)}


def start(script, rank, ranks, folder, probe):
    pid = os.fork()
    if pid:
        return pid
    code = 0
    try:
        os.setsid()
        os.chdir(folder)
        output = os.open(f"{probe}/output", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        for descriptor in (1, 2):
            os.dup2(output, descriptor)
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), LOCAL_WORLD_SIZE=str(ranks), HOME=folder)
        os.environ.update(PROBE=probe, PROBE_SIZE=str(ranks))
        main = vars(sys.modules["__main__"])
        main["__file__"] = sys.argv[0] = script
        sys.path.insert(0, os.path.dirname(script))
        sys.dont_write_bytecode = True  # The edited module has the same size, and may have the same time.
        exec(compile(Path(script).read_text(encoding="utf-8"), script, "exec"), main)
    except SystemExit as ending:
        code = ending.code
    except BaseException:
        traceback.print_exc()
        code = 1
    finally:
        atexit._run_exitfuncs()
        os._exit(code)


def survivors(sessions):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            fields = stat.read_text().rpartition(")")[2].split()
            if int(fields[3]) in sessions and fields[0] != "Z":
                found.append(int(stat.parent.name))
    return found


def flatten(key, value, into):
    if isinstance(value, dict):
        for name, part in value.items():
            flatten(f"{key} {name}", part, into)
    else:
        into[key] = value


def contents(path):
    """A result that was found under its key is a link, with another fingerprint in its schema."""
    if path.stat().st_nlink == 1 or not path.name.startswith("cache-"):
        return path.read_bytes()
    return re.sub(rb'(?<="fingerprint": ")[0-9a-f]{16}', path.name[6:22].encode(), path.read_bytes(), count=1)


def files(folder):
    found = {}
    for parent, folders, names in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *names)):
            digest = hashlib.sha256(contents(path)).hexdigest()[:16] if path.is_file() else None
            found[f"file {path.relative_to(folder)}"] = [oct(path.lstat().st_mode), digest]
    return found
